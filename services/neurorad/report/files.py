"""The files that a prediction leaves in a folder."""

import json
from os import PathLike
from pathlib import Path

from neurorad.core.errors import InputError
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import Result
from neurorad.core.study import Clinical
from neurorad.core.volume import Volume
from neurorad.report.study import TITLE, render_report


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
    report = Path(folder, "report.html")
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.with_name("result.json").write_text(json.dumps(result.to_dict(), indent=2) + "\n", "utf-8")
        result.mask.to_nifti().to_filename(report.with_name("mask.nii.gz"))
        report.write_text(page, "utf-8", errors="replace")  # a title made from a file name may not be UTF-8
    except OSError as error:
        raise InputError(f"The output folder cannot be written ({error.strerror}); choose another.") from None
    return report
