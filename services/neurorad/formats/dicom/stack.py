"""Placing a series' frames on a grid. Order comes from position, never from names or instance numbers."""

from dataclasses import dataclass
from statistics import median_low
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError
from neurorad.core.geometry import Geometry
from neurorad.formats.dicom.headers import Frame
from neurorad.formats.dicom.study import Series
from neurorad.formats.grids import LPS_TO_RAS, square_grid

JITTER_MM = 0.1  # scanners round positions, some to one decimal
_ROUNDING = 1e-3  # of direction cosines, and relative of pixel spacing


@dataclass(frozen=True, eq=False)
class Stack:
    """A series' grid, and the frames that each of its slices comes from."""

    geometry: Geometry
    slices: list[list[Frame]]  # along the normal; several at one position are in order of time

    @classmethod
    def of(cls, series: Series) -> Self:
        """Place the frames from their headers, or refuse them if they are not an even stack."""
        if series.fault:
            raise InputError(series.fault)
        frames = series.frames
        require_one_plane(frames)
        slots = _slots(frames)
        geometry = _geometry(frames, slots)
        slices: list[list[Frame]] = [[] for _ in range(geometry.shape[0])]
        for frame, slot in zip(frames, slots.tolist(), strict=True):
            slices[slot].append(frame)
        return cls(geometry, [sorted(repeats, key=lambda frame: frame.moment) for repeats in slices])


def require_one_plane(frames: list[Frame]) -> None:
    if np.ptp([frame.orientation for frame in frames], axis=0).max() > _ROUNDING:
        raise InputError("The series' slices are not parallel, so they form no volume; give one stack.")
    spacings = np.array([frame.spacing_mm for frame in frames])
    sizes = {frame.shape for frame in frames}
    if len(sizes) > 1 or np.ptp(spacings, axis=0).max() > _ROUNDING * spacings.max():
        raise InputError("The series' slices differ in matrix or pixel size; give one stack.")


def _slots(frames: list[Frame]) -> NDArray[np.intp]:
    """Return each frame's slice number. Frames at one position share it."""
    heights_mm = np.array([frame.position_mm for frame in frames]) @ np.cross(*frames[0].orientation)
    order = np.argsort(heights_mm)
    steps_mm = np.diff(heights_mm[order])
    slots = np.zeros(len(frames), np.intp)
    slots[order[1:]] = np.cumsum(steps_mm > JITTER_MM)

    steps_mm = steps_mm[steps_mm > JITTER_MM]
    if not steps_mm.size:
        raise InputError("The series has a single slice; give the folder or zip that holds all of them.")
    usual_mm, widest = median_low(steps_mm), steps_mm.argmax()
    if steps_mm[widest] > 1.5 * usual_mm:
        raise InputError(
            f"The series has a gap of {steps_mm[widest]:.1f} mm after slice {widest + 1} where others are "
            f"{usual_mm:.1f} mm apart, so a slice is missing; send the whole series."
        )
    return slots


def _geometry(frames: list[Frame], slots: NDArray[np.intp]) -> Geometry:
    """Fit the affine of PS3.3 C.7.6.2.1.1 to all frames, so that neither jitter nor file order tilts it."""
    ordered = [frames[index] for index in np.argsort(slots)]
    numbers = np.sort(slots)
    positions_mm = np.array([frame.position_mm for frame in ordered])
    step_mm, origin_mm = np.polyfit(numbers, positions_mm, 1)
    if (off_mm := np.abs(positions_mm - origin_mm - np.outer(numbers, step_mm)).max()) > JITTER_MM:
        raise InputError(
            f"The series' slices are unevenly spaced or shifted, by up to {off_mm:.1f} mm; give one stack."
        )
    return grid_of(frames, int(numbers[-1]) + 1, origin_mm, step_mm)


def grid_of(
    frames: list[Frame], slices: int, origin_mm: NDArray[np.float64], step_mm: NDArray[np.float64]
) -> Geometry:
    """Return a grid of planes like those of `frames`, from a first position and a step in LPS."""
    along_row, down_column = np.median([frame.orientation for frame in frames], axis=0)
    row_mm, column_mm = np.median([frame.spacing_mm for frame in frames], axis=0)
    affine = np.eye(4)
    affine[:3] = np.column_stack([step_mm, down_column * row_mm, along_row * column_mm, origin_mm])
    return square_grid((slices, *frames[0].shape), LPS_TO_RAS @ affine)
