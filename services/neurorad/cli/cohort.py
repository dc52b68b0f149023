"""`neurorad cohort`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from neurorad.core.errors import InputError


def cohort(
    folder: Annotated[Path, typer.Argument(help="Scans: DICOM, pictures, NIfTI or NRRD; BIDS or DPABI too.")],
    table: Annotated[Path, typer.Option(help="CSV or xlsx with one row for each patient.")],
    out: Annotated[Path, typer.Option(help="The cohort to write, as CSV.")],
    id_column: Annotated[str, typer.Option(help="The table's column of patient ids.")] = "id",
) -> None:
    """Match the scans in a folder to a spreadsheet's rows, and list what did not match."""
    from neurorad.cli.output import make_folder
    from neurorad.formats.cohort import read_cohort
    from neurorad.formats.matching import match_scans
    from neurorad.formats.tables import write_table

    sheet = read_cohort(table, id_column=id_column)
    if out.resolve() == table.resolve():
        raise InputError("--out would overwrite the table; choose another file.")
    matches = match_scans(folder, [case.id for case in sheet.cases])
    if not any(matches.paths.values()):
        raise InputError(
            f"None of the folder's {len(matches.strays)} scans matches an id of the table; name each "
            "patient's folder or files by their id."
        )
    make_folder(out.parent)

    # A request takes a run or its finished maps, and only the run shows how the head moved.
    doubled = [
        path
        for found in matches.paths.values()
        if "bold" in found
        for column in ("alff", "reho")
        for path in found.pop(column, [])
    ]
    rows, unsettled = [], []
    filled: tuple[Iterable[str], ...] = (*matches.paths.values(), *(case.images for case in sheet.cases))
    images = sorted({column for paths in filled for column in paths})
    for case in sheet.cases:
        row: dict[str, object] = {"id": case.id, **({"site": case.site} if "site" in sheet.columns else {})}
        row |= dict.fromkeys(images) | dict(case.values)
        stated = {column: [path] for column, path in case.images.items()}
        for column, paths in (matches.paths[case.id] | stated).items():
            if len(paths) > 1:
                unsettled.append(f"{case.id}, {column}: {', '.join(map(str, paths))}")
            elif not row.get(column):
                row[column] = Path(os.path.relpath(paths[0].resolve(), out.parent.resolve())).as_posix()
        rows.append(row)
    try:
        write_table(out, rows)
    except OSError as error:
        raise InputError(f"The cohort cannot be written ({error.strerror}); choose another file.") from None

    counts = ", ".join(f"{sum(bool(row[column]) for row in rows)} {column}" for column in images)
    print(f"Wrote {out}: {len(rows)} patients; {counts}.")
    _list("Rows without a scan", [id_ for id_, paths in matches.paths.items() if not paths])
    _list("Scans that match no row, or more than one", matches.strays)
    _list("Taken for the FLAIR, though no name or header says so", matches.assumed)
    _list("Masks left out, because the FLAIR is from another visit", matches.other_visits)
    _list("Maps left out, because their run is there too; to use them, give their folder alone", doubled)
    _list("Left blank, because several scans fit", unsettled)
    _list("Folders that could not be read", [f"{path}: {cause}" for path, cause in matches.unreadable])


def _list(heading: str, entries: Sequence[object]) -> None:
    if entries:
        print(f"{heading} ({len(entries)}):", *entries, sep="\n  ")
