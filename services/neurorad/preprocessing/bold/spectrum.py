"""ALFF and the band-pass filter, as DPABI 5.1 defines them. A series is (time, voxel)."""

from collections.abc import Iterator
from math import ceil, floor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from neurorad.core.errors import InputError
from neurorad.core.progress import checkpoint

Band = tuple[float, float]
_BLOCK_VALUES = 2**16


def blocks(series: NDArray[Any]) -> Iterator[tuple[slice, NDArray[np.float64]]]:
    """Yield some voxels at a time, with a copy of them as (voxel, time) that fits the processor's cache."""
    width = max(16, _BLOCK_VALUES // len(series))
    for start in range(0, series.shape[1], width):
        checkpoint()
        voxels = slice(start, start + width)
        yield voxels, series[:, voxels].T.astype(np.float64, order="C")


def band_bins(volumes: int, repetition_time_s: float, band_hz: Band) -> tuple[int, slice]:
    """Return the padded length, and the frequency bins in the band. Both limits are included."""
    padded = 1 << (volumes - 1).bit_length()
    low, high = (round(limit * padded * repetition_time_s, 9) for limit in band_hz)
    first, last = ceil(low), min(floor(high), padded // 2)
    if not 0 <= first <= last:
        raise InputError(
            f"{volumes} volumes at a TR of {repetition_time_s:g} s hold no frequency from {band_hz[0]:g} to "
            f"{band_hz[1]:g} Hz; check the TR and the band."
        )
    return padded, slice(first, last + 1)


def alff(
    series: NDArray[Any], repetition_time_s: float, band_hz: Band, fractional: bool
) -> NDArray[np.float64]:
    """Return the mean amplitude in the band after a fitted line is removed (Zang et al., 2007).

    `fractional` returns the band's share of all amplitudes (Zou et al., 2008), which is 0 without any.
    """
    volumes = len(series)
    padded, band = band_bins(volumes, repetition_time_s, band_hz)
    line = np.linalg.qr(np.vander(np.arange(volumes, dtype=np.float64), 2, increasing=True))[0]
    result = np.empty(series.shape[1])
    for voxels, block in blocks(series):
        block -= block[:, :1].copy()  # so that a constant voxel is exactly 0
        block -= block @ line @ line.T
        spectrum = fft.rfft(block, padded)
        in_band = np.abs(spectrum[:, band])
        if fractional:
            result[voxels] = in_band.sum(axis=1) / np.maximum(np.abs(spectrum[:, 1:]).sum(axis=1), 1e-300)
        else:
            result[voxels] = 2 * in_band.mean(axis=1) / volumes
    return result


def band_pass(series: NDArray[np.floating], repetition_time_s: float, band_hz: Band) -> None:
    """Remove the frequencies outside the band, in place. Each voxel keeps its mean."""
    padded, band = band_bins(len(series), repetition_time_s, band_hz)
    for voxels, block in blocks(series):
        mean = block.mean(axis=1, keepdims=True)
        spectrum = fft.rfft(block - mean, padded)
        spectrum[:, : band.start] = spectrum[:, band.stop :] = 0
        series[:, voxels] = (fft.irfft(spectrum, padded)[:, : len(series)] + mean).T
