"""PyWavelets' filters, and the piece of each slice that they read."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurorad.features.region import Box


@cache
def filters(name: str) -> NDArray[np.float64]:
    """Return the low and the high pass of a discrete wavelet."""
    import pywt

    wavelet = pywt.Wavelet(name)
    return np.array([wavelet.dec_lo, wavelet.dec_hi])


def margin_pixels(name: str) -> int:
    """Return how far beyond the lesion, in a slice, the image affects a feature."""
    return int(filters(name).shape[1]) // 2


def surroundings(image: NDArray[Any], box: Box, margin: int) -> NDArray[np.float64]:
    """Return a fresh C-ordered copy of `box`, with `margin` more pixels round each slice."""
    slices, rows, columns = box
    window = image[slices][:, _widened(rows, image.shape[1], margin)]
    return np.array(window[:, :, _widened(columns, image.shape[2], margin)], np.float64, order="C")


def _widened(span: slice, size: int, margin: int) -> slice | NDArray[np.intp]:
    """Return the indices of `span` and its margins, wrapping at the image's edges as PyWavelets does.

    PyWavelets needs an even size, so an odd one first gains a copy of its first line, as in PyRadiomics.
    """
    start, stop = span.start - margin, span.stop + margin
    if start >= 0 and stop <= size:
        return slice(start, stop)
    indices: NDArray[np.intp] = np.arange(start, stop) % (size + size % 2) % size
    return indices
