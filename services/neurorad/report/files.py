"""The files that a prediction leaves in a folder."""

import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from neurorad.core.errors import InputError
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import Result
from neurorad.core.study import Clinical
from neurorad.core.volume import Volume
from neurorad.report.study import TITLE, render_report

_JSON, _MASK, _REPORT = "result.json", "mask.nii.gz", "report.html"


def check_folder(folder: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse a folder in which a result would replace a mask that someone drew."""
    mask = folder / _MASK
    is_input = any(path and path.resolve() == mask.resolve() for path in inputs)
    if mask.exists() and (is_input or not (folder / _JSON).exists()):
        raise InputError(f"The output folder has a {_MASK} that would be lost; choose another folder.")


def mark_stale(folder: Path) -> None:
    """Say in place of an earlier result that its case has since failed. The mask, perhaps edited, stays."""
    if (folder / _JSON).is_file():
        (folder / _JSON).write_text(json.dumps({"status": "failed"}) + "\n", "utf-8")
        (folder / _REPORT).unlink(missing_ok=True)


def write_result(
    folder: str | PathLike[str],
    result: Result,
    image: Volume,
    model: ModelInfo | None = None,
    title: str = TITLE,
    synthetic: bool = False,
    clinical: Clinical | None = None,
) -> Path:
    """Write result.json, mask.nii.gz and report.html, over earlier ones, and return the report's path."""
    page = render_report(result, image, model, title, synthetic, clinical)
    report = Path(folder, _REPORT)
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.with_name(_JSON).write_text(json.dumps(result.to_dict(), indent=2) + "\n", "utf-8")
        result.mask.to_nifti().to_filename(report.with_name(_MASK))
        report.write_text(page, "utf-8", errors="replace")  # a title made from a file name may not be UTF-8
    except OSError as error:
        raise InputError(f"The output folder cannot be written ({error.strerror}); choose another.") from None
    return report
