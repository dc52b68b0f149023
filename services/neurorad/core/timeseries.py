"""Volumes over time, as a BOLD run holds them."""

from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from neurorad.core.errors import LimitError
from neurorad.core.geometry import Geometry
from neurorad.core.limits import MAX_RUN_VOXELS
from neurorad.core.volume import nifti_image, require_shape

if TYPE_CHECKING:
    from nibabel.nifti1 import Nifti1Image


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """A 4-D image, in the axis order of the file that it came from. Timing that it lacks is None."""

    voxels: NDArray[Any]  # (time, slice, row, column)
    geometry: Geometry
    repetition_time_s: float | None = None
    slice_times_s: tuple[float, ...] | None = None  # of each slice, from the start of its volume

    def __post_init__(self) -> None:
        require_shape(self.voxels.shape[1:], self.geometry)

    def to_nifti(self) -> "Nifti1Image":
        image = nifti_image(self.voxels, self.geometry)
        image.header["pixdim"][4] = self.repetition_time_s or 0
        image.header.set_xyzt_units("mm", "sec")
        return image


def check_run_size(volumes: int, geometry: Geometry) -> None:
    if volumes * prod(geometry.shape) > MAX_RUN_VOXELS:
        raise LimitError(
            f"The time series is {geometry.size_text} x {volumes} voxels; the limit is {MAX_RUN_VOXELS:,}."
        )
