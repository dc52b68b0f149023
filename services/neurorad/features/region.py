"""Finding a mask's voxels, and laying them out as the kernels need."""

from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from neurorad.core.geometry import TOUCHING
from neurorad.features.kernels.neighbours import count_zones

Box = tuple[slice, slice, slice]

# One of each opposite pair of (slice, row, column) offsets. The first four lie in a slice.
_DIRECTIONS = np.array(list(product((-1, 0, 1), repeat=3))[14:], np.int64)


@dataclass(frozen=True, eq=False)
class Region:
    """Some voxels of an image, kept small so that one lesion of many costs only its own size."""

    box: Box
    inside: NDArray[np.bool_]  # the shape of `box`

    @classmethod
    def of(cls, mask: NDArray[np.bool_]) -> Self:
        """Return a 3-D mask cut to its bounding box, which is one voxel if the mask is empty."""
        box = bounding_box(mask) or (slice(0, 1),) * 3
        return cls(box, mask[box])


class Layout(NamedTuple):
    """A region in parts, each on a flat grid with a border; see `features.kernels`."""

    positions: NDArray[np.uint32]
    bounds: NDArray[np.int64]  # part k is `positions[bounds[k]:bounds[k + 1]]`
    size: int
    steps: NDArray[np.int64]


def bounding_box(mask: NDArray[np.bool_]) -> Box | None:
    """Return the smallest box that holds a 3-D mask; None if it is empty."""
    in_slice = mask.any(axis=(1, 2))
    if not in_slice.any():
        return None
    slices = _span(in_slice)
    shadow = np.logical_or.reduce(mask[slices])
    return slices, _span(shadow.any(axis=1)), _span(shadow.any(axis=0))


def bordered(inside: NDArray[np.bool_], slices: int, pixels: int) -> NDArray[np.bool_]:
    """Return a C-ordered copy with empty `slices` above and below, and `pixels` (at least 1) round each."""
    depth, height, width = inside.shape
    padded = np.zeros((depth + 2 * slices, height + 2 * pixels, width + 2 * pixels), np.bool_)
    padded[slices : slices + depth, pixels:-pixels, pixels:-pixels] = inside
    return padded


def lay_out(inside: NDArray[np.bool_], *, by_slice: bool, across_slices: bool = False) -> Layout:
    """Return the voxels in C order: as one part, or as one for each slice that holds any."""
    padded = bordered(inside, 1, 1)
    _, height, width = padded.shape
    area = height * width
    steps = _DIRECTIONS[: 13 if across_slices else 4] @ (area, width, 1)
    indices = np.flatnonzero(padded)
    positions = indices.astype(np.uint32)
    if not by_slice:
        return Layout(positions, np.array([0, len(positions)], np.int64), padded.size, steps)
    edges = np.searchsorted(indices, area * np.arange(len(padded))).tolist()
    for index, (start, stop) in enumerate(pairwise(edges)):
        positions[start:stop] -= index * area
    return Layout(positions, np.array(sorted(set(edges)), np.int64), area, steps)


def count_lesions(mask: NDArray[np.bool_]) -> int:
    """Return the number of pieces that share no face, edge or corner."""
    positions, _, size, steps = lay_out(mask, by_slice=False, across_slices=True)
    # Filled by index: the pages of a large box that hold no lesion are then never touched.
    grid = np.zeros(size, np.uint16)
    grid[positions] = 1
    return count_zones(grid, positions, steps)


def lesions(region: Region) -> list[Region]:
    """Return each piece that shares no face, edge or corner with another, the largest first."""
    from scipy import ndimage

    labels, _ = ndimage.label(region.inside, TOUCHING)
    pieces = []
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        slices, rows, columns = (
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(region.box, box, strict=True)
        )
        pieces.append(Region((slices, rows, columns), labels[box] == label))
    return sorted(pieces, key=lambda piece: -np.count_nonzero(piece.inside))


def _span(occupied: NDArray[np.bool_] | np.bool_) -> slice:
    indices = np.flatnonzero(occupied)
    return slice(int(indices[0]), int(indices[-1]) + 1)
