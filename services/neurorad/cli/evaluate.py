"""`neurorad evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from neurorad.cli.train import needing_the_train_extra, print_findings


def evaluate(
    model: Annotated[str, typer.Argument(help="A bundle's name or folder, or the folder of a training run.")],
    cohort: Annotated[list[Path], typer.Option(help="CSV or xlsx of patients; repeat it to join cohorts.")],
    out: Annotated[Path, typer.Option(help="Folder for the report, predictions and metrics.")],
    outcome: Annotated[str | None, typer.Option(help="Outcome column, if not named as in training.")] = None,
) -> None:
    """Measure a model, unchanged, on another cohort."""
    from neurorad.model import load_model

    bundle = load_model(model).bundle
    with needing_the_train_extra():
        from neurorad.training import external

    outputs, patients = external.evaluate(bundle, cohort, out, outcome)
    print_findings(outputs.figures, patients)
    print(f"The report is {out / 'report.html'}.")
