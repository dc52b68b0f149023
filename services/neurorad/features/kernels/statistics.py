"""Summaries of a list of numbers, which several families share."""

from math import log2, sqrt

import numpy as np

from neurorad.core.jit import Floats, Levels, kernel

# Integer intensities lie exactly on bin edges, where the rounding of a scale factor would pick their bin.
EDGE_NUDGE = 1e-4


@kernel
def limits(values: Floats) -> tuple[float, float]:
    """Return the lowest and the highest value."""
    low = high = values[0]
    for value in values:
        low = value if value < low else low
        high = value if value > high else high
    return low, high


@kernel
def moments(values: Floats, flat: bool) -> tuple[float, float, float, float, float, float]:
    """Return mean, variance, skewness, excess kurtosis, mean absolute deviation and energy.

    Skewness and kurtosis are 0 for `flat` values, as IBSI defines them.
    """
    count, first = len(values), values[0]
    total = energy = 0.0
    for value in values:
        total += value - first  # so that equal values have exactly their own mean
        energy += value * value
    mean = first + total / count
    m1 = m2 = m3 = m4 = 0.0
    for value in values:
        deviation = value - mean
        square = deviation * deviation
        m1 += abs(deviation)
        m2 += square
        m3 += square * deviation
        m4 += square * square
    variance = m2 / count
    skewness = 0.0 if flat else m3 / (m2 * sqrt(variance))
    kurtosis = 0.0 if flat else m4 / (m2 * variance) - 3
    return mean, variance, skewness, kurtosis, m1 / count, energy


@kernel
def discretise(values: Floats, low: float, width: float, bins: int, levels: Levels) -> Floats:
    """Write grey levels 1 to `bins` into `levels`, and return the count at each level.

    Bins of `width` start at `low`, which no value is below; the last is open above.
    """
    counts = np.zeros(bins + 1)
    scale = 1 / width
    for index in range(len(values)):
        position = (values[index] - low) * scale + EDGE_NUDGE
        levels[index] = int(position if position < bins else bins - 1) + 1
    for index in range(len(values)):
        counts[levels[index]] += 1
    return counts


@kernel
def bin_evenly(
    values: Floats, low: float, high: float, bins: int, noise: float, levels: Levels
) -> tuple[Floats, bool]:
    """Discretise between the lowest and highest value; return the counts and whether the values are flat.

    Flat values, all within `noise` of each other, take level 1: rounding is not texture.
    """
    flat = high - low <= noise
    return discretise(values, low, np.inf if flat else (high - low) / bins, bins, levels), flat


@kernel
def entropy(counts: Floats, total: float) -> float:
    """Return the entropy in bits of `counts`, which sum to `total`."""
    bits = 0.0
    for count in counts:
        if count > 0:
            bits -= count / total * log2(count / total)
    return bits


@kernel
def percentile(values: Floats, percent: float, is_sorted: bool) -> float:
    """Return a whole percentile, linear between ranks as NumPy's is. This reorders unsorted `values`."""
    rank, remainder = divmod(int(percent) * (len(values) - 1), 100)
    if is_sorted:
        return _between(values[rank], values[rank + (remainder > 0)], remainder)
    return _select(values, rank, remainder)


@kernel
def binned_median(values: Floats, levels: Levels, histogram: Floats) -> float:
    """Return the median, searching only the levels that hold the middle ranks. This overwrites `values`."""
    rank, remainder = divmod(50 * (len(values) - 1), 100)
    first = last = skipped = seen = 0
    for level in range(1, len(histogram)):
        if seen <= rank:
            first, skipped = level, seen
        if seen <= rank + 1:
            last = level
        seen += int(histogram[level])
    kept = np.uint64(0)
    for index in range(len(values)):
        values[kept] = values[index]
        kept += np.uint64((levels[index] >= first) & (levels[index] <= last))
    return _select(values[:kept], rank - skipped, remainder)


@kernel
def _select(values: Floats, rank: int, remainder: int) -> float:
    """Return the value `remainder` hundredths of the way from `rank` to the next."""
    start, stop = 0, len(values)
    above = np.inf  # the lowest value from `stop` on
    ties_left = False
    pivot = 0.0
    seed = 1
    # Quickselect. The partition has no branch, which makes it several times faster on noisy values.
    while stop - start > 1:
        if not ties_left:
            seed = (seed * 48271) & 0x7FFFFFFF
            pivot = values[start + ((seed * (stop - start)) >> 31)]
        span, lower = values[start:stop], np.uint64(0)
        for index in range(len(span)):
            value = span[index]
            span[index] = span[lower]
            span[lower] = value
            lower += np.uint64((not value > pivot) if ties_left else value < pivot)
        split = start + int(np.int64(lower))
        if ties_left and rank < split:
            if rank + 1 < split:
                return pivot
            for value in values[split:stop]:
                above = value if value < above else above
            break
        # Nothing was below the pivot, so the next pass must split off its equals to make progress.
        ties_left = split == start
        if rank < split:
            stop, above = split, pivot
        else:
            start = split
    return _between(values[rank], above, remainder)


@kernel
def _between(below: float, above: float, hundredths: int) -> float:
    return below + (above - below) * hundredths / 100 if hundredths else below
