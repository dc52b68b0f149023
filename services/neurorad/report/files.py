"""The files that a prediction leaves in a folder."""

import json
import os
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import numpy as np

from neurorad.core.errors import InputError
from neurorad.core.manifest import Pipeline
from neurorad.core.maps import MapKind
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import AnyResult, NetworkResult
from neurorad.core.study import Clinical
from neurorad.core.volume import Volume
from neurorad.formats.tables import write_table
from neurorad.report.study import render_report

_JSON, _MASK, _REPORT, _MOTION = "result.json", "mask.nii.gz", "report.html", "motion.csv"
_MOTION_COLUMNS = (
    "x_mm",
    "y_mm",
    "z_mm",
    "pitch_rad",
    "roll_rad",
    "yaw_rad",
    "fd_power_mm",
    "fd_jenkinson_mm",
)
_DATA = {
    Pipeline.LESIONS: (_MASK,),
    Pipeline.NETWORKS: (*(f"{name}.nii.gz" for name in (*MapKind, "mean_bold", "regions")), _MOTION),
}


def check_folder(folder: Path, inputs: Iterable[Path] = (), pipeline: Pipeline = Pipeline.LESIONS) -> None:
    """Refuse a folder in which a result would replace an input, or a mask or map that is no result."""
    given = [path for path in inputs if os.path.exists(path)]  # noqa: PTH110  (Path.exists can raise)
    for file in (folder / name for name in _DATA[pipeline]):
        if file.exists() and (any(map(file.samefile, given)) or not (folder / _JSON).exists()):
            raise InputError(
                f"The output folder has a {file.name} that would be lost; choose another folder."
            )


def mark_stale(folder: Path) -> None:
    """Say in place of an earlier result that its case has since failed. The mask, perhaps edited, stays."""
    if (folder / _JSON).is_file():
        (folder / _JSON).write_text(json.dumps({"status": "failed"}) + "\n", "utf-8")
        (folder / _REPORT).unlink(missing_ok=True)


def write_result(
    folder: str | PathLike[str],
    result: AnyResult,
    image: Volume | None = None,
    model: ModelInfo | None = None,
    title: str = "",
    synthetic: bool = False,
    clinical: Clinical | None = None,
) -> Path:
    """Write result.json, report.html and the mask or maps, over earlier ones; return the report's path."""
    page = render_report(result, image, model, title, synthetic, clinical)
    report = Path(folder, _REPORT)
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(result, NetworkResult):
            _write_maps(report.parent, result)
        else:
            result.mask.to_nifti().to_filename(report.with_name(_MASK))
        report.with_name(_JSON).write_text(json.dumps(result.to_dict(), indent=2) + "\n", "utf-8")
        report.write_text(page, "utf-8", errors="replace")  # a title made from a file name may not be UTF-8
    except OSError as error:
        raise InputError(f"The output folder cannot be written ({error.strerror}); choose another.") from None
    return report


def _write_maps(folder: Path, result: NetworkResult) -> None:
    if (folder / _JSON).exists():  # an earlier result may have had maps that this one lacks
        for name in _DATA[Pipeline.NETWORKS]:
            (folder / name).unlink(missing_ok=True)
    for name, image in result.images.items():
        image.to_nifti().to_filename(folder / f"{name}.nii.gz")
    if motion := result.maps.motion:
        rows = np.column_stack([motion.parameters, motion.power_mm, motion.jenkinson_mm]).tolist()
        write_table(folder / _MOTION, (dict(zip(_MOTION_COLUMNS, row, strict=True)) for row in rows))
