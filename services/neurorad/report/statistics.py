"""The page and the files of `neurorad stats`."""

from collections.abc import Sequence
from pathlib import Path

from neurorad.core.errors import InputError
from neurorad.evaluation.group_tables import GroupTable
from neurorad.formats.tables import write_table
from neurorad.report.page import render

_PAGE = "statistics.html"
_FILES = [f"table-{name}{kind}.csv" for name in ("groups", "odds", "features") for kind in ("", "-values")]


def write_statistics(
    folder: Path, tables: Sequence[GroupTable], notes: Sequence[str], inputs: Sequence[Path]
) -> Path:
    """Write the page, and each table as printed and at full precision, in place of an earlier run's."""
    if {path.resolve() for path in inputs} & {(folder / name).resolve() for name in _FILES}:
        raise InputError("--out would overwrite a table that was read; choose another folder.")
    page = render("statistics.html", title="Cohort statistics", tables=tables, notes=notes)
    try:
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
        for table in tables:
            write_table(folder / f"table-{table.name}.csv", table.rows)
            write_table(folder / f"table-{table.name}-values.csv", table.values)
        (folder / _PAGE).write_text(page, "utf-8")
    except OSError as error:
        raise InputError(
            f"The output folder cannot be written ({error.strerror}); close its tables or choose another."
        ) from None
    return folder / _PAGE
