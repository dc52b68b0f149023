"""`neurorad train`."""

from pathlib import Path
from typing import Annotated

import typer

from neurorad.core.errors import UnavailableError


def train(
    recipe: Annotated[str, typer.Argument(help="A shipped recipe's name, or a YAML file.")],
    cohort: Annotated[list[Path], typer.Option(help="CSV or xlsx of patients; repeat it to join cohorts.")],
    out: Annotated[Path, typer.Option(help="Folder for the bundle, report, predictions and metrics.")],
    outcome: Annotated[str | None, typer.Option(help="Outcome column, in place of the recipe's.")] = None,
    clinical: Annotated[
        list[str] | None, typer.Option(help="Clinical column, in place of the recipe's; repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="Seed of the split and the fitting.")] = 0,
    skip_test: Annotated[
        bool, typer.Option("--skip-test", help="Leave test patients unread while you try settings.")
    ] = False,
) -> None:
    """Train a model bundle from a recipe and a cohort."""
    import logging

    from neurorad.cli.output import make_folder, print_fields
    from neurorad.training.recipe import load_recipe

    settings = load_recipe(recipe).with_columns(outcome, clinical)
    try:
        from neurorad.training import run
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f'Training needs {error.name}; install the train extra: pip install ".[train]"'
        ) from None

    make_folder(out)
    log = logging.getLogger("neurorad.training")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    bundle, patients = run.train(settings, cohort, out, seed, skip_test)
    print_fields(
        (f"{figure.metric}; {figure.patients}", f"{figure.value:.3f}")
        for figure in bundle.manifest.performance
    )
    print_fields(
        (f"Left out {patient.case.id}", patient.left_out) for patient in patients if patient.left_out
    )
    print(f"The bundle is {bundle.folder} and its report is {out / 'report.html'}.")
