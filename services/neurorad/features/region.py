"""Finding a mask's voxels, and laying them out as the kernels need."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from neurorad.features.kernels.entries import count_zones

Box = tuple[slice, slice, slice]


def bounding_box(mask: NDArray[np.bool_]) -> Box | None:
    """Return the smallest box that holds a 3-D mask; None if it is empty."""
    in_slice = mask.any(axis=(1, 2))
    if not in_slice.any():
        return None
    slices = _span(in_slice)
    shadow = np.logical_or.reduce(mask[slices])
    return slices, _span(shadow.any(axis=1)), _span(shadow.any(axis=0))


def neighbour_steps(shape: Sequence[int]) -> NDArray[np.int64]:
    """Return the flat index step of each direction in a C-ordered array with no side under 3."""
    strides = np.cumprod([1, *shape[:0:-1]], dtype=np.int64)[::-1]
    steps = np.array(list(product((-1, 0, 1), repeat=len(shape))), np.int64) @ strides
    return steps[len(steps) // 2 + 1 :]


def count_lesions(mask: NDArray[np.bool_]) -> int:
    """Return the number of pieces that share no face, edge or corner."""
    padded = np.ascontiguousarray(np.pad(mask, 1))
    positions = np.flatnonzero(padded)
    # Filled by index: the pages of a large box that hold no lesion are then never touched.
    grid = np.zeros(padded.size, np.int64)
    grid[positions] = 1
    return count_zones(grid, positions, neighbour_steps(padded.shape))


def _span(occupied: NDArray[np.bool_] | np.bool_) -> slice:
    indices = np.flatnonzero(occupied)
    return slice(int(indices[0]), int(indices[-1]) + 1)
