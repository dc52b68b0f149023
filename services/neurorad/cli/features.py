"""`neurorad features`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from neurorad.core.errors import InputError


def features(
    image: Annotated[Path | None, typer.Argument(help="NIfTI file, or DICOM folder or zip.")] = None,
    mask: Annotated[Path | None, typer.Argument(help="Label image on the same grid.")] = None,
    cohort: Annotated[
        Path | None, typer.Option(help="CSV or xlsx with id, flair (or image) and mask; prints CSV.")
    ] = None,
    aggregation: Annotated[str, typer.Option(help="How slices are combined.")] = "slices",
    bins: Annotated[int, typer.Option(help="Number of grey levels.")] = 32,
    json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Compute 110 radiomic features of an image inside a mask."""
    from neurorad.cli.output import print_fields, print_json
    from neurorad.radiomics import extract_features

    if image and mask and not cohort:
        values = extract_features(image, mask, aggregation, bins)
        if json:
            print_json(values)
        else:
            print_fields(
                (name, "undefined" if value is None else f"{value:.6g}") for name, value in values.items()
            )
    elif cohort and not image:
        _cohort(cohort, aggregation, bins, json)
    else:
        raise InputError("Give an image and a mask, or --cohort.")


def _cohort(table: Path, aggregation: str, bins: int, json: bool) -> None:
    from neurorad.cli.batch import exit_if_any_failed, run_cases
    from neurorad.cli.output import print_json
    from neurorad.formats.cohort import Case, read_cohort
    from neurorad.formats.tables import write_table
    from neurorad.radiomics import extract_features

    def work(case: Case) -> dict[str, float | None]:
        return extract_features(case.require("flair"), case.require("mask"), aggregation, bins)

    outcomes = run_cases(read_cohort(table, needs=("flair", "mask")).cases, work, "Measuring")
    rows = [{"id": one.id, "error": one.error or None, **(one.answer or {})} for one in outcomes]
    if json:
        print_json(rows)
    else:
        write_table(sys.stdout, rows)
    exit_if_any_failed(outcomes)
