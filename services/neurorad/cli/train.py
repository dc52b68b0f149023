"""`neurorad train`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurorad.core.errors import UnavailableError

if TYPE_CHECKING:
    from neurorad.core.manifest import Figure
    from neurorad.training.patients import Patient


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
    multitask: Annotated[
        bool, typer.Option("--multitask", help="Also fit the multi-task network; slow without a GPU.")
    ] = False,
    train_segmenter: Annotated[
        bool, typer.Option("--train-segmenter", help="Train a segmenter on the cohort's masks, from scratch.")
    ] = False,
    fine_tune: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Train one from this model's weights, such as flair-lesions."),
    ] = None,
) -> None:
    """Train a model bundle from a recipe and a cohort."""
    from neurorad.training.recipe import load_recipe

    settings = load_recipe(recipe).with_columns(outcome, clinical)
    if multitask:
        settings = settings.with_multitask()
    if train_segmenter or fine_tune:
        settings = settings.training_segmenter(fine_tune)
    with needing_the_train_extra():
        from neurorad.training import run

    bundle, patients = run.train(settings, cohort, out, seed, skip_test)
    print_findings(bundle.manifest.performance, patients)
    print(f"The bundle is {bundle.folder} and its report is {out / 'report.html'}.")


@contextmanager
def needing_the_train_extra() -> Iterator[None]:
    """Surround the import of what does the work, whose progress then goes to standard error."""
    import logging

    try:
        yield
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f'This needs {error.name}; install the train extra: pip install ".[train]"'
        ) from None
    log = logging.getLogger("neurorad.training")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())


def print_findings(figures: "Sequence[Figure]", patients: "Sequence[Patient]") -> None:
    from neurorad.cli.output import print_fields
    from neurorad.evaluation.sections import with_interval

    print_fields((f"{figure.metric}; {figure.patients}", with_interval(figure)) for figure in figures)
    for reason, count in Counter(patient.exit for patient in patients if patient.exit).items():
        print(f"Left out {count} of {len(patients)}. {reason}; predictions.csv says who.")
