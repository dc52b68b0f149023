"""Stacking DICOM frames into a volume. Order comes from position, never from names or instance numbers."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError, LimitError
from neurorad.core.geometry import Geometry
from neurorad.core.limits import MAX_VOXELS
from neurorad.core.volume import Volume
from neurorad.formats.dicom.headers import Frame, NotASlice, read_frames
from neurorad.formats.dicom.pixels import StoredPixels, decode
from neurorad.formats.files import Opener
from neurorad.formats.grids import square_grid

JITTER_MM = 0.1  # scanners round positions, some to one decimal
_ROUNDING = 1e-3  # of direction cosines, and relative of pixel spacing
_MAX_LOCALIZERS_A_PLANE = 12
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def read_series(openers: Iterable[Opener]) -> Volume:
    """Return the one 3-D series among DICOM files, with slices in order along their normal.

    Values keep their stored type, or are float64 if any slice has a rescale.
    """
    return stack(_only_series(openers))


def stack(frames: list[Frame]) -> Volume:
    """Return the frames of one series as a volume, or refuse them if they are not an even stack."""
    _require_one_plane(frames)
    slots = _slots(frames)
    geometry = _geometry(frames, slots)
    if len(frames) * geometry.shape[1] * geometry.shape[2] > MAX_VOXELS:
        raise LimitError(f"The series repeats its slices and holds more than {MAX_VOXELS:,} voxels in all.")
    return Volume(_voxels(frames, slots, geometry), geometry)


def _only_series(openers: Iterable[Opener]) -> list[Frame]:
    by_series: dict[object, list[Frame]] = defaultdict(list)
    passed_over = set()
    for opener in openers:
        if isinstance(frames := read_frames(opener), NotASlice):
            passed_over.add(frames)
        else:
            by_series[frames[0].series] += frames
    series = [kept for frames in by_series.values() if (kept := _without_localizers(frames))]
    if len(series) > 1:
        sizes = ", ".join(map(str, sorted(map(len, series), reverse=True)[:8])) + (
            ", ..." * (len(series) > 8)
        )
        raise InputError(f"The input holds {len(series)} DICOM series ({sizes} images); give only one.")
    if not series:
        found = NotASlice.LOCALIZER if by_series else min(passed_over, key=list(NotASlice).index)
        raise InputError(
            f"The input holds no 3-D series, only {found}; give a scan's slices or a NIfTI file."
        )
    return series[0]


def _without_localizers(frames: list[Frame]) -> list[Frame]:
    """Drop localizers that no tag marks: a few images across a stack, or a series in several planes."""
    axes = np.array([frame.orientation for frame in frames])
    normals = np.cross(axes[:, 0], axes[:, 1])
    commonest = np.linalg.eigh(normals.T @ normals).eigenvectors[:, -1]
    main = normals[np.abs(normals @ commonest).argmax()]
    kept = [frame for frame, normal in zip(frames, normals, strict=True) if abs(normal @ main) > 0.7]
    if len(frames) - len(kept) <= min(3, len(kept) / 3):
        return kept
    return [] if len(kept) <= _MAX_LOCALIZERS_A_PLANE else frames


def _require_one_plane(frames: list[Frame]) -> None:
    if np.ptp([frame.orientation for frame in frames], axis=0).max() > _ROUNDING:
        raise InputError("The series' slices are not parallel, so they form no volume; give one stack.")
    spacings = np.array([frame.spacing_mm for frame in frames])
    sizes = {frame.pixels.encoding.shape[1:] for frame in frames}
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
    along_row, down_column = np.median([frame.orientation for frame in frames], axis=0)
    row_mm, column_mm = np.median([frame.spacing_mm for frame in frames], axis=0)
    affine = np.eye(4)
    affine[:3] = np.column_stack([step_mm, down_column * row_mm, along_row * column_mm, origin_mm])
    _, rows, columns = frames[0].pixels.encoding.shape
    return square_grid((int(numbers[-1]) + 1, rows, columns), _LPS_TO_RAS @ affine)


def _voxels(frames: list[Frame], slots: NDArray[np.intp], geometry: Geometry) -> NDArray[np.generic]:
    by_file: dict[StoredPixels, list[tuple[Frame, int]]] = defaultdict(list)
    for frame, slot in zip(frames, slots.tolist(), strict=True):
        by_file[frame.pixels].append((frame, slot))
    rescaled = any((frame.slope, frame.intercept) != (1, 0) for frame in frames)
    dtype = np.float64 if rescaled else np.result_type(*{file.encoding.dtype for file in by_file})

    voxels = np.empty(geometry.shape, dtype)
    filled = set()
    for placed, stored in zip(by_file.values(), decode(list(by_file)), strict=True):
        for frame, slot in placed:
            values = stored[frame.index] * frame.slope + frame.intercept if rescaled else stored[frame.index]
            if slot in filled and not np.array_equal(voxels[slot], values):
                raise InputError(
                    f"The series has {len(frames)} images at {len(voxels)} positions, and those at one "
                    "position differ, as in a time series, several echoes or a repeat; give one volume."
                )
            voxels[slot] = values
            filled.add(slot)
    return voxels
