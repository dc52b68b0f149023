"""`neurorad stats`."""

from pathlib import Path
from typing import Annotated

import typer

Columns = list[str] | None

_SHOWN = 40  # rows of a table in the terminal


def stats(
    cohort: Annotated[Path, typer.Option(help="CSV or xlsx with one row for each patient.")],
    outcome: Annotated[str, typer.Option(help="The column that divides the patients into two groups.")],
    out: Annotated[Path, typer.Option(help="Folder for the page and the tables.")],
    event: Annotated[str | None, typer.Option(help="The outcome's event, unless that is 1 or yes.")] = None,
    skip: Annotated[Columns, typer.Option(help="Column to leave out; repeatable.")] = None,
    categorical: Annotated[Columns, typer.Option(help="Column whose numbers are codes; repeatable.")] = None,
    predictor: Annotated[
        Columns, typer.Option(help="Column for the odds ratios, in place of those with p < 0.05; repeatable.")
    ] = None,
    features: Annotated[
        list[Path] | None, typer.Option(help="Table of features or RadScores by id, to compare; repeatable.")
    ] = None,
    adjust: Annotated[
        Columns, typer.Option(help="Covariate to hold equal, such as mean_fd; repeatable.")
    ] = None,
) -> None:
    """Compare two groups of a cohort in every column, and fit multivariable odds ratios."""
    from neurorad.cli.output import make_folder
    from neurorad.cohort_statistics import Choices, cohort_statistics
    from neurorad.report.statistics import write_statistics

    choices = Choices(outcome, event, skip or (), categorical or (), predictor or (), adjust or ())
    tables, notes = cohort_statistics(cohort, choices, features or ())
    make_folder(out)
    page = write_statistics(out, tables, notes, [cohort, *(features or ())])
    for table in tables:
        print(table.title)
        lines = [list(row) for row in table.rows[:1]] + [list(row.values()) for row in table.rows[:_SHOWN]]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("  " + "  ".join(map(str.ljust, line, widths)).rstrip())
        more = [f"{len(table.rows) - _SHOWN} more rows are on the page."] if table.rows[_SHOWN:] else []
        print(*more, *table.warnings, "", sep="\n")
    print(*notes, f"The page is {page}, and the tables are beside it.", sep="\n")
