"""A cohort table: one row a patient, with image paths and clinical columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

from neurorad.core.clinical import NOT_MEASURED
from neurorad.core.errors import InputError
from neurorad.formats.tables import Rows, readings

_SYNONYMS = {"image": "flair"}


@dataclass(frozen=True)
class Case:
    """One patient. The files need not exist: a case whose image is missing fails later, alone."""

    id: str
    site: str | None
    flair: Path | None
    mask: Path | None
    values: Mapping[str, str]  # every other column as text, "" where blank

    def require(self, column: Literal["flair", "mask"]) -> Path:
        if (path := self.flair if column == "flair" else self.mask) is None:
            raise InputError(f"The {column} cell is blank.")
        return path


@dataclass(frozen=True)
class Cohort:
    columns: tuple[str, ...]  # all of them, `id` included, casefolded and in the table's order
    cases: tuple[Case, ...]


def read_cohort(path: str | PathLike[str], needs: Iterable[str] = ()) -> Cohort:
    """Read a CSV or xlsx cohort. Image paths are relative to the table, and messages name rows, not ids."""
    path = Path(path)
    rows, header_index = _find_table(path)
    header = _names(rows[header_index])
    columns = [name for name in header if name]
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise InputError(f"The table has more than one {repeated[0][:40]!r} column; keep or rename one.")
    if absent := [name for name in needs if name.casefold() not in columns]:
        raise InputError(
            f"The table has no column {absent[0]!r}; its columns are {', '.join(columns)[:300]}."
        )

    cases = {
        number: _case(number, header, row, path.absolute().parent)
        for number, row in enumerate(rows[header_index + 1 :], header_index + 2)
        if any(row) and _names(row) != header  # joined tables repeat their header
    }
    if not cases:
        raise InputError("The table has a header but no rows below it.")
    _require_distinct_ids(cases)
    return Cohort(tuple(columns), tuple(cases.values()))


def _find_table(path: Path) -> tuple[Rows, int]:
    """Return the first reading with an `id` cell, and the fullest row with one: titles may stand above it."""
    for rows in readings(path):
        headers = [index for index, row in enumerate(rows) if "id" in _names(row)]
        if headers:
            return rows, max(headers, key=lambda index: sum(map(bool, rows[index])))
    raise InputError("The table has no column named id; give each patient an id in a column of that name.")


def _names(row: list[str]) -> list[str]:
    names = [" ".join(cell.casefold().split()) for cell in row]
    while names and not names[-1]:
        names.pop()
    return [_SYNONYMS.get(name, name) for name in names]


def _case(number: int, header: list[str], row: list[str], folder: Path) -> Case:
    if any(row[len(header) :]):
        raise InputError(
            f"Row {number} of the table has more cells than the header; name every column, and put "
            "values that hold a comma in quotation marks."
        )
    cells = {name: cell for name, cell in zip(header, row + [""] * len(header), strict=False) if name}
    if not (identifier := cells.pop("id")):
        raise InputError(f"Row {number} of the table has no id; fill it in or delete the row.")
    site, flair, mask = (cells.pop(name, "") for name in ("site", "flair", "mask"))
    return Case(identifier, site or None, _image_path(flair, folder), _image_path(mask, folder), cells)


def _image_path(cell: str, folder: Path) -> Path | None:
    if cell.casefold() in NOT_MEASURED:
        return None
    return folder / cell.strip('"').replace("\\", "/")  # Explorer's "Copy as path" adds the quotes


def _require_distinct_ids(cases: Mapping[int, Case]) -> None:
    numbers = defaultdict(list)
    for number, case in cases.items():
        numbers[case.id].append(str(number))
    if repeats := [" and ".join(rows[:5]) for rows in numbers.values() if len(rows) > 1]:
        listed = ", ".join(f"rows {rows}" for rows in repeats[:10]) + (" and more" if repeats[10:] else "")
        raise InputError(f"The table repeats an id in {listed}; give each patient one row.")
