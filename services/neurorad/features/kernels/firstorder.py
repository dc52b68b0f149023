"""Statistics of the intensities and of their histogram (IBSI 3.3 and 3.4)."""

from math import sqrt

from neurorad.core.jit import Floats, kernel
from neurorad.features.kernels.statistics import entropy, limits, moments, percentile

COUNT = 20


@kernel
def first_order(values: Floats, histogram: Floats, noise: float, is_sorted: bool, out: Floats) -> None:
    """Write the first-order family. Values within `noise` count as equal. It reorders unsorted `values`."""
    count = float(len(values))
    low, high = (values[0], values[-1]) if is_sorted else limits(values)
    mean, variance, skewness, kurtosis, deviation, energy = moments(values, high - low <= noise)
    median = percentile(values, 50.0, is_sorted)
    p10, p90 = percentile(values, 10.0, is_sorted), percentile(values, 90.0, is_sorted)
    p25, p75 = percentile(values, 25.0, is_sorted), percentile(values, 75.0, is_sorted)

    from_median = robust_total = robust_count = robust_deviation = 0.0
    for value in values:
        robust = (value >= p10 - noise) & (value <= p90 + noise)
        robust_total += robust * (value - median)
        robust_count += robust
        from_median += abs(value - median)
    robust_mean = median + robust_total / robust_count
    for value in values:
        robust_deviation += ((value >= p10 - noise) & (value <= p90 + noise)) * abs(value - robust_mean)
    squared_counts = 0.0
    for at_level in histogram:
        squared_counts += at_level * at_level

    out[0] = mean
    out[1] = variance
    out[2] = skewness
    out[3] = kurtosis
    out[4] = median
    out[5] = low
    out[6] = p10
    out[7] = p90
    out[8] = high
    out[9] = p75 - p25
    out[10] = high - low
    out[11] = deviation
    out[12] = robust_deviation / robust_count
    out[13] = from_median / count
    out[14] = sqrt(variance) / mean
    out[15] = (p75 - p25) / (p75 + p25)
    out[16] = energy
    out[17] = sqrt(energy / count)
    out[18] = entropy(histogram, count)
    out[19] = squared_counts / (count * count)
