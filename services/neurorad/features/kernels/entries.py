"""The compiled functions that Python calls: one call for each patient. They check no index."""

import numpy as np

from neurorad.features.kernels import firstorder, glcm, ngtdm, shape, zones
from neurorad.features.kernels.jit import Floats, Integers, entry_point
from neurorad.features.kernels.statistics import bin_evenly, limits, mean_of_defined
from neurorad.features.kernels.wavelet import BANDS, PER_BAND, band_statistics, wavelet_bands

_SHAPE = firstorder.COUNT
_GLCM = _SHAPE + shape.COUNT
_GLRLM = _GLCM + glcm.COUNT
_GLSZM = _GLRLM + zones.COUNT
_NGTDM = _GLSZM + zones.COUNT
_WAVELET = _NGTDM + ngtdm.COUNT
_COUNT = _WAVELET + BANDS * PER_BAND


@entry_point
def mean_over_slices(
    image: Floats,
    lesion: Integers,
    bounds: Integers,
    width: int,
    steps: Integers,
    spacing_mm: tuple[float, float],
    bins: int,
    filters: Floats,
    precision: float,
) -> Floats:
    """Return the radiomic features, each averaged over the slices that define it.

    `image` is (slice, pixel), with `width` pixels a row. Slice k's lesion is at the pixels
    `lesion[bounds[k]:bounds[k + 1]]`, of which there is at least one. Intensities that differ by less than
    `precision` times their size count as equal.
    """
    rows = np.zeros((len(image), _COUNT))
    grid = np.zeros(image.shape[1], np.int64)
    for index in range(len(image)):
        pixels, out = image[index], rows[index]
        positions = lesion[bounds[index] : bounds[index + 1]]
        values, levels = np.zeros(len(positions)), np.zeros(len(positions), np.int64)
        for pixel, position in enumerate(positions):
            values[pixel] = pixels[position]
        low, high = limits(values)
        noise = precision * (high if high > -low else -low)

        histogram, _ = bin_evenly(values, bins, noise, levels)
        firstorder.first_order(values, histogram, noise, out)
        shape.shape(grid, positions, steps, width, spacing_mm[0], spacing_mm[1], out[_SHAPE:])
        for pixel, position in enumerate(positions):
            grid[position] = levels[pixel]
        glcm.glcm(grid, positions, steps, bins, out[_GLCM:])
        zones.glrlm(grid, positions, steps, bins, out[_GLRLM:])
        ngtdm.ngtdm(grid, positions, steps, bins, out[_NGTDM:])
        zones.glszm(grid, positions, steps, bins, out[_GLSZM:])  # last, as it clears the grid

        bands = wavelet_bands(pixels, positions, width, filters)
        for band in range(BANDS):
            band_statistics(bands[band], bins, noise, levels, out[_WAVELET + band * PER_BAND :])
    means = np.zeros(_COUNT)
    mean_of_defined(rows, means)
    return means


@entry_point
def count_zones(grid: Integers, positions: Integers, steps: Integers) -> int:
    """Return the number of connected zones, and clear them from `grid`."""
    return len(zones.take_zones(grid, positions, steps)[0])
