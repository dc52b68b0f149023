"""Neighbourhood grey tone difference (IBSI 3.10)."""

import numpy as np

from neurorad.core.jit import Floats, Indices, Integers, Levels, kernel

COUNT = 5

# With this added to each level, one sum holds the neighbours' number in its high bits and their levels below.
_LEVEL_BITS = 16
_ONE_VOXEL = 2**_LEVEL_BITS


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
    row, layer = steps[2], steps[8] if len(steps) > 8 else 0
    for position in positions:
        level = grid[position]
        packed = _square(triples, np.int64(position), row) - level - _ONE_VOXEL
        if layer:
            packed += _square(triples, position - layer, row) + _square(triples, position + layer, row)
        if packed:
            counts[level] += 1
            differences[level] += abs(level - (packed & (_ONE_VOXEL - 1)) / (packed >> _LEVEL_BITS))
    total = 0.0
    for count in counts:
        total += count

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


@kernel
def _square(triples: Indices, centre: np.int64, row: int) -> np.int64:
    """Return the sum over the nine cells round `centre` in its slice."""
    above, below = triples[np.uint64(centre - row)], triples[np.uint64(centre + row)]
    return np.int64(above + triples[np.uint64(centre)] + below)
