"""Moving a lesion and its surroundings to the one grid that a bundle's features are computed on."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, prod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurorad.core.errors import LimitError
from neurorad.core.geometry import Triple
from neurorad.core.limits import MAX_VOXELS
from neurorad.core.resample import Axis, axes_of, resample
from neurorad.core.scan import Scan
from neurorad.core.volume import Mask
from neurorad.features.region import Box

# A voxel that is exactly half lesion is lesion, however its float32 weights were rounded.
HALF = 0.5 - 1e-4


@dataclass(frozen=True, eq=False)
class Patch:
    """The part of the feature grid that holds the lesion."""

    image: NDArray[np.float32]  # (slice, row, column)
    mask: NDArray[np.bool_]
    axes: Sequence[Axis]


def lesion_patch(scan: Scan, mask: Mask, box: Box, spacing_mm: Triple, margin: int) -> Patch:
    """Return the lesion in `box`, and `margin` pixels round it, on the feature grid.

    The grid is centred on the scan in plane. Its slices are laid off from the top of the head, so that blank
    slices change nothing; thin slices are grouped from the lowest one, as a thick reformat groups them.
    The values are those of resampling the whole scan.
    Slices thicker than the grid's are repeated, since blending them would invent tissue. If no voxel of
    the grid is half lesion, each lesion voxel marks the nearest one instead, so the mask is never empty.
    """
    native = axes_of(scan.image.geometry)
    thin = native[0].step_mm <= spacing_mm[0] / 2
    boundary_mm = -native[0].step_mm / 2 if thin else scan.head.high_mm[0]
    grid = [_slices_through(boundary_mm, native[0], spacing_mm[0])]
    grid += [native[axis].respaced(spacing_mm[axis]) for axis in (1, 2)]
    spans = list(map(_reached, box, native, grid, (0, margin, margin)))
    for axis in (1, 2):
        if spans[axis].start == 0 or spans[axis].stop == grid[axis].count:
            spans[axis] = slice(0, grid[axis].count)  # the wavelet wraps round to the far edge
    new = list(map(_part, grid, spans))
    if prod(axis.count for axis in new) > MAX_VOXELS:
        raise LimitError(f"The lesion spans over {MAX_VOXELS:,} voxels of the model's feature grid.")

    source = tuple(map(_reached, spans, grid, native))
    old = list(map(_part, native, source))
    voxels, inside = scan.image.voxels[source], mask.voxels[source]
    if native[0].step_mm > grid[0].step_mm:
        nearest = _nearest(old[0], new[0].positions_mm)
        voxels, inside, old[0] = voxels[nearest], inside[nearest], new[0]

    lesion = resample(inside, old, new) >= HALF
    if not lesion.any():
        found = zip(new, native, box, np.nonzero(mask.voxels[box]), strict=True)
        lesion[tuple(_nearest(to, of.positions_mm[span][index]) for to, of, span, index in found)] = True
    return Patch(resample(voxels, old, new), lesion, new)


def _slices_through(boundary_mm: float, native: Axis, step_mm: float) -> Axis:
    """Return slices with a boundary at `boundary_mm`: all whose middle is inside the scan, or else one."""
    foot_mm, middle_mm = native.start_mm - native.step_mm / 2, boundary_mm + step_mm / 2
    first = floor((foot_mm - middle_mm) / step_mm + 1e-6) + 1
    last = floor((foot_mm + native.count * native.step_mm - middle_mm) / step_mm - 1e-6)
    if last < first:
        return native.respaced(step_mm)
    return Axis(last - first + 1, step_mm, middle_mm + first * step_mm)


def _nearest(axis: Axis, positions_mm: ArrayLike) -> NDArray[np.intp]:
    """Return the index of the nearest sample; the higher one for a position half-way between two."""
    indices = np.floor((np.asarray(positions_mm) - axis.start_mm) / axis.step_mm + 0.5 + 1e-6)
    return np.asarray(np.clip(indices, 0, axis.count - 1), np.intp)


def _reached(span: slice, of: Axis, on: Axis, margin: int = 0) -> slice:
    """Return the samples `on` one axis that mix with a `span` `of` another, and a `margin` of more."""
    reach_mm = max(of.step_mm, on.step_mm) + margin * on.step_mm
    positions_mm = of.positions_mm[span]
    first, last = _nearest(on, [positions_mm[0] - reach_mm, positions_mm[-1] + reach_mm]).tolist()
    return slice(first, last + 1)


def _part(axis: Axis, span: slice) -> Axis:
    return Axis(span.stop - span.start, axis.step_mm, axis.start_mm + span.start * axis.step_mm)
