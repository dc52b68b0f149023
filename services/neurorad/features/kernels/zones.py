"""Runs (IBSI 3.7) and zones (IBSI 3.8) of one grey level, which share their eleven formulas."""

import numpy as np

from neurorad.features.kernels.jit import Floats, Integers, kernel
from neurorad.features.kernels.statistics import mean_of_defined

COUNT = 11


@kernel
def glrlm(grid: Integers, positions: Integers, steps: Integers, bins: int, out: Floats) -> None:
    """Write the run-length family, averaged over directions."""
    rows = np.zeros((len(steps), COUNT))
    starts = np.zeros(len(positions), np.int64)
    levels, lengths = np.zeros(len(positions), np.int64), np.zeros(len(positions), np.int64)
    for direction, step in enumerate(steps):
        runs = 0
        for position in positions:
            starts[runs] = position
            runs += grid[position - step] != grid[position]
        for run in range(runs):
            level, length = grid[starts[run]], 1
            while grid[starts[run] + length * step] == level:
                length += 1
            levels[run], lengths[run] = level, length
        _describe(levels[:runs], lengths[:runs], bins, rows[direction])
    mean_of_defined(rows, out)


@kernel
def glszm(grid: Integers, positions: Integers, steps: Integers, bins: int, out: Floats) -> None:
    """Write the size-zone family. This clears the region from `grid`."""
    levels, sizes = take_zones(grid, positions, steps)
    _describe(levels, sizes, bins, out)


@kernel
def take_zones(grid: Integers, positions: Integers, steps: Integers) -> tuple[Integers, Integers]:
    """Return the level and size of each connected zone, and clear the region from `grid`."""
    levels, sizes = np.zeros(len(positions), np.int64), np.zeros(len(positions), np.int64)
    queue = np.zeros(len(positions), np.int64)
    zones = 0
    for seed in positions:
        level = grid[seed]
        if level == 0:
            continue
        grid[seed] = 0
        queue[0] = seed
        done, size = 0, 1
        while done < size:
            position = queue[done]
            done += 1
            for step in steps:
                for neighbour in (position - step, position + step):
                    if grid[neighbour] == level:
                        grid[neighbour] = 0
                        queue[size] = neighbour
                        size += 1
        levels[zones], sizes[zones] = level, size
        zones += 1
    return levels[:zones], sizes[:zones]


@kernel
def _describe(levels: Integers, sizes: Integers, bins: int, out: Floats) -> None:
    total = len(sizes)
    pixels = largest = 0
    for size in sizes:
        pixels += size
        largest = size if size > largest else largest
    by_size = np.zeros(largest + 1)
    by_level, small, large = np.zeros(bins + 1), np.zeros(bins + 1), np.zeros(bins + 1)
    for index, size in enumerate(sizes):
        level = levels[index]
        by_size[size] += 1
        by_level[level] += 1
        small[level] += 1 / (size * size)
        large[level] += size * size

    for slot in range(COUNT):
        out[slot] = 0
    for level in range(1, bins + 1):
        square = level * level
        out[0] += small[level]
        out[1] += large[level]
        out[2] += by_level[level] / square
        out[3] += by_level[level] * square
        out[4] += small[level] / square
        out[5] += small[level] * square
        out[6] += large[level] / square
        out[7] += large[level] * square
        out[8] += by_level[level] * by_level[level]
    for count in by_size:
        out[9] += count * count
    for slot in range(10):
        out[slot] /= total
    out[10] = total / pixels
