"""Neighbourhood grey tone difference (IBSI 3.10)."""

import numpy as np

from neurorad.features.kernels.jit import Floats, Indices, Integers, Levels, kernel

COUNT = 5

# Added to each level, so that one sum gives the neighbours' number in its high half and levels in its low.
_ONE_VOXEL = 2**16


@kernel
def ngtdm(
    grid: Levels, positions: Indices, steps: Integers, bins: int, triples: Indices, out: Floats
) -> None:
    """Write the tone-difference family, over the pixels that have a neighbour in the region.

    Where IBSI puts 1e6 or 0 for a division by zero, the value is undefined here. `triples` is room
    the size of the grid.
    """
    # Each cell's sum with the two beside it in its row. This loop is vectorised, so empty cells cost little.
    for cell in range(len(grid) - 2):
        before, own, after = grid[cell], grid[cell + 1], grid[cell + 2]
        triples[cell + 1] = before + own + after + ((before > 0) + (own > 0) + (after > 0)) * _ONE_VOXEL

    counts, differences = np.zeros(bins + 1), np.zeros(bins + 1)
    total = 0.0
    for position in positions:
        level = grid[position]
        packed = np.int64(triples[position]) - level - _ONE_VOXEL
        for direction in range(2, len(steps), 3):  # the steps that stay in the column
            step = steps[direction]
            packed += np.int64(triples[np.uint64(position - step)] + triples[np.uint64(position + step)])
        if packed:
            counts[level] += 1
            differences[level] += abs(level - (packed & (_ONE_VOXEL - 1)) / (packed // _ONE_VOXEL))
            total += 1

    # Counts stand in for probabilities until the end, so that a denominator of zero is exactly zero.
    present = difference = weighted = spread = imbalance = complexity = strength = 0.0
    for i in range(1, bins + 1):
        if counts[i] == 0:
            continue
        present += 1
        difference += differences[i]
        weighted += counts[i] * differences[i]
        for j in range(1, i):
            if counts[j] > 0:
                gap, both = i - j, counts[i] + counts[j]
                spread += 2 * counts[i] * counts[j] * gap * gap
                imbalance += 2 * abs(i * counts[i] - j * counts[j])
                complexity += 2 * gap * (counts[i] * differences[i] + counts[j] * differences[j]) / both
                strength += 2 * both * gap * gap

    out[0] = total / weighted
    out[1] = spread * difference / (present * (present - 1) * total * total * total)
    out[2] = weighted / imbalance
    out[3] = complexity / total
    out[4] = strength / (total * difference)
