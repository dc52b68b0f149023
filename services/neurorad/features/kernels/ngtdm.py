"""Neighbourhood grey tone difference (IBSI 3.10)."""

import numpy as np

from neurorad.features.kernels.jit import Floats, Integers, kernel

COUNT = 5


@kernel
def ngtdm(grid: Integers, positions: Integers, steps: Integers, bins: int, out: Floats) -> None:
    """Write the tone-difference family, over the pixels that have a neighbour in the region.

    Where IBSI puts 1e6 or 0 for a division by zero, the value is undefined here.
    """
    counts, differences = np.zeros(bins + 1), np.zeros(bins + 1)
    total = 0.0
    for position in positions:
        around = neighbours = 0
        for step in steps:
            before, after = grid[position - step], grid[position + step]
            around += before + after
            neighbours += (before > 0) + (after > 0)
        if neighbours:
            level = grid[position]
            counts[level] += 1
            differences[level] += abs(level - around / neighbours)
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
