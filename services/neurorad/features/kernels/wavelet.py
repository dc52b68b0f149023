"""One level of the undecimated wavelet transform in a slice, at the region's pixels only."""

import numpy as np

from neurorad.core.jit import Floats, Integers, Levels, kernel
from neurorad.features.kernels.statistics import bin_evenly, binned_median, entropy, limits, moments

BANDS = 4
PER_BAND = 8


@kernel
def wavelet_bands(image: Floats, positions: Integers, width: int, filters: Floats) -> Floats:
    """Return bands LL, LH, HL and HH at `positions`, aligned as `pywt.swt2` aligns them.

    The first letter is the filter along a row. `filters` holds the low and the high pass, and the flat
    `image` of `width` columns must reach half their length beyond every position.
    """
    low_pass, high_pass, taps = filters[0], filters[1], filters.shape[1]
    bands = np.empty((BANDS, len(positions)))
    low, high = np.zeros(width), np.zeros(width)
    start = 0
    while start < len(positions):
        # Pixels next to each other in a row share the filtering of their columns.
        length = 1
        while start + length < len(positions) and positions[start + length] == positions[start] + length:
            length += 1
        corner = positions[start] + taps // 2 * (width + 1) - (taps - 1)
        for column in range(length + taps - 1):
            smooth = detail = 0.0
            for tap in range(taps):
                value = image[np.uint64(corner + column - tap * width)]
                smooth += low_pass[tap] * value
                detail += high_pass[tap] * value
            low[column], high[column] = smooth, detail
        for pixel in range(length):
            ll = lh = hl = hh = 0.0
            for tap in range(taps):
                at = np.uint64(pixel + taps - 1 - tap)
                ll += low_pass[tap] * low[at]
                lh += low_pass[tap] * high[at]
                hl += high_pass[tap] * low[at]
                hh += high_pass[tap] * high[at]
            index = np.uint64(start + pixel)
            bands[0, index], bands[1, index], bands[2, index], bands[3, index] = ll, lh, hl, hh
        start += length
    return bands


@kernel
def band_statistics(values: Floats, bins: int, noise: float, levels: Levels, out: Floats) -> None:
    """Write the statistics of one band. This overwrites `values` and `levels`."""
    low, high = limits(values)
    histogram, flat = bin_evenly(
        values, low, high, bins, 2 * noise, levels
    )  # two low passes double an intensity
    out[0], out[1], out[2], out[3], out[5], out[6] = moments(values, flat)
    out[4] = binned_median(values, levels, histogram)
    out[7] = entropy(histogram, float(len(values)))
