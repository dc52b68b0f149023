"""Moving a lesion and its surroundings to the one grid that a bundle's features are computed on."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurorad.core.errors import LimitError
from neurorad.core.geometry import Triple
from neurorad.core.limits import MAX_VOXELS
from neurorad.core.resample import Axis, axes_of, resample
from neurorad.core.volume import Mask, Volume
from neurorad.features.region import Box

# A voxel that is exactly half lesion is lesion, however its float32 weights were rounded.
HALF = 0.5 - 1e-4


@dataclass(frozen=True, eq=False)
class Patch:
    """The part of the feature grid that holds the lesion."""

    image: NDArray[np.float32]  # (slice, row, column)
    mask: NDArray[np.bool_]
    axes: Sequence[Axis]
    first_slice: int  # of the whole grid
    grid_slices: int


def lesion_patch(image: Volume, mask: Mask, box: Box, spacing_mm: Triple, margin: int) -> Patch:
    """Return the lesion in `box`, and `margin` pixels round it, on a grid centred on the scan.

    The values are those of resampling the whole scan. Slices thicker than the grid's are repeated, since
    blending them would invent tissue. If no voxel of the grid is half lesion, each lesion voxel marks
    the nearest one instead, so the mask is never empty.
    """
    native = axes_of(image.geometry)
    grid = [axis.respaced(step_mm) for axis, step_mm in zip(native, spacing_mm, strict=True)]
    spans = list(map(_reached, box, native, grid, (0, margin, margin)))
    for axis in (1, 2):
        if spans[axis].start == 0 or spans[axis].stop == grid[axis].count:
            spans[axis] = slice(0, grid[axis].count)  # the wavelet wraps round to the far edge
    new = list(map(_part, grid, spans))
    if prod(axis.count for axis in new) > MAX_VOXELS:
        raise LimitError(f"The lesion spans over {MAX_VOXELS:,} voxels of the model's feature grid.")

    source = tuple(map(_reached, spans, grid, native))
    old = list(map(_part, native, source))
    voxels, inside = image.voxels[source], mask.voxels[source]
    if native[0].step_mm > grid[0].step_mm:
        nearest = _nearest(old[0], new[0].positions_mm)
        voxels, inside, old[0] = voxels[nearest], inside[nearest], new[0]

    lesion = resample(inside, old, new) >= HALF
    if not lesion.any():
        found = zip(new, native, box, np.nonzero(mask.voxels[box]), strict=True)
        lesion[tuple(_nearest(to, of.positions_mm[span][index]) for to, of, span, index in found)] = True
    return Patch(resample(voxels, old, new), lesion, new, spans[0].start, grid[0].count)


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
