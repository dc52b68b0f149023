"""Runs (IBSI 3.7) and zones (IBSI 3.8) of one grey level, which share their eleven formulas.

`sizes` is laid out as the grid. It holds a run's or zone's size at its first voxel, and 0 at its others.
"""

import numpy as np

from neurorad.core.jit import Floats, Indices, Integers, Levels, kernel

COUNT = 11


@kernel
def glrlm(
    grid: Levels, links: Indices, step: int, listed: Indices, histogram: Integers, sizes: Indices, out: Floats
) -> None:
    """Write the run-length family of one direction. `sizes` must be 1 in the region, and is left so.

    `listed` is `links`, or any more of the region's voxels.
    """
    ahead = sizes[step:]
    for link in links[::-1]:
        sizes[link] = ahead[link] + 1
        ahead[link] = 0
    _describe(grid, listed, histogram, sizes, out)
    for link in links:
        sizes[link] = ahead[link] = 1


@kernel
def glszm(
    grid: Levels, positions: Indices, parents: Indices, histogram: Integers, sizes: Indices, out: Floats
) -> None:
    """Write the size-zone family. `sizes` must be 1 in the region, and is overwritten."""
    for position in positions:
        first = parents[position] = parents[parents[position]]  # a parent comes earlier, so it is settled
        sizes[position] = 0
        sizes[first] += 1
    _describe(grid, positions, histogram, sizes, out)


@kernel
def _describe(grid: Levels, listed: Indices, histogram: Integers, sizes: Indices, out: Floats) -> None:
    """Voxels of `histogram` that belong to no group starting in `listed` are groups of one."""
    starts = np.empty(len(listed), np.uint32)
    found, largest = np.uint64(0), np.uint32(1)
    for position in listed:
        size = sizes[position]
        starts[found] = position
        found += np.uint64(size > 0)
        largest = size if size > largest else largest

    by_size = np.zeros(largest + 1, np.int64)
    levels = len(histogram)
    small, large = np.zeros(levels), np.zeros(levels, np.int64)
    groups, covered = np.zeros(levels, np.int64), np.zeros(levels, np.int64)
    for start in starts[:found]:
        level, size = grid[start], sizes[start]
        area = np.int64(size) * np.int64(size)
        by_size[size] += 1
        small[level] += 1 / area
        groups[level] += 1
        covered[level] += size
        large[level] += area

    for slot in range(COUNT):
        out[slot] = 0
    total = voxels = 0.0
    for level in range(1, levels):
        alone = histogram[level] - covered[level]
        by_size[1] += alone
        count, short, long = (
            float(groups[level] + alone),
            small[level] + alone,
            float(large[level] + alone),
        )
        total += count
        voxels += histogram[level]
        square = level * level
        out[0] += short
        out[1] += long
        out[2] += count / square
        out[3] += count * square
        out[4] += short / square
        out[5] += short * square
        out[6] += long / square
        out[7] += long * square
        out[8] += count * count
    squared_counts = np.int64(0)
    for at_size in by_size:
        squared_counts += at_size * at_size
    out[9] = squared_counts
    for slot in range(10):
        out[slot] /= total
    out[10] = total / voxels
