"""The 110 radiomic features of each lesion slice on its own, averaged over slices."""

from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurorad.features.kernels.entries import mean_over_slices
from neurorad.features.names import RADIOMIC_NAMES
from neurorad.features.region import bounding_box, neighbour_steps

WAVELET = "coif1"


def slice_features(
    image: NDArray[Any], mask: NDArray[np.bool_], pixel_mm: tuple[float, float], bins: int
) -> dict[str, float | None]:
    """Return each feature's mean over the slices that define it; None if none does.

    `image` and `mask` are (slice, row, column), and `pixel_mm` is (row, column). Each slice has `bins`
    grey levels between its lesion's lowest and highest intensity.
    """
    if image.shape != mask.shape or bins < 1:  # the kernels would write out of bounds
        raise ValueError(f"Cannot measure a {mask.shape} mask on a {image.shape} image with {bins} bins.")
    box = bounding_box(mask)
    if box is None:
        return dict.fromkeys(RADIOMIC_NAMES)
    slices, rows, columns = box
    margin = margin_pixels()
    occupied = np.flatnonzero(mask[box].any(axis=(1, 2)))
    window = image[slices][:, _widened(rows, image.shape[1], margin)]
    window = window[:, :, _widened(columns, image.shape[2], margin)]
    inside = np.zeros((len(occupied), *window.shape[1:]), np.bool_)
    inside[:, margin:-margin, margin:-margin] = mask[box][occupied]
    area = inside[0].size
    lesion = np.flatnonzero(inside)

    # Fresh C-ordered arrays and plain numbers: numba compiles again for any other dtype, layout or flag.
    means = mean_over_slices(
        np.ascontiguousarray(window[occupied], np.float64).reshape(len(occupied), area),
        lesion % area,
        np.searchsorted(lesion, area * np.arange(len(occupied) + 1)),
        inside.shape[2],
        neighbour_steps(inside.shape[1:]),
        (float(pixel_mm[0]), float(pixel_mm[1])),
        int(bins),
        _filters(),
        1e-6 if image.dtype.kind == "f" and image.dtype.itemsize <= 4 else 1e-12,
    )
    named = zip(RADIOMIC_NAMES, means.tolist(), strict=True)
    return {name: value if isfinite(value) else None for name, value in named}


def margin_pixels() -> int:
    """Return how far beyond the lesion, in a slice, the image affects a feature."""
    return int(_filters().shape[1]) // 2


@cache
def _filters() -> NDArray[np.float64]:
    import pywt

    wavelet = pywt.Wavelet(WAVELET)
    return np.array([wavelet.dec_lo, wavelet.dec_hi])


def _widened(span: slice, size: int, margin: int) -> slice | NDArray[np.intp]:
    """Return the indices of `span` and its margins, wrapping at the image's edges as PyWavelets does.

    PyWavelets needs an even size, so an odd one first gains a copy of its first line, as in PyRadiomics.
    """
    start, stop = span.start - margin, span.stop + margin
    if start >= 0 and stop <= size:
        return slice(start, stop)
    indices: NDArray[np.intp] = np.arange(start, stop) % (size + size % 2) % size
    return indices
