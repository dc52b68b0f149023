"""Intensities with the converter's scale factor and offset taken out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError

_SAMPLE_SIZE = 200_000
_MAX_LEVELS = 2**20  # whole numbers up to here are exact in float32, with room to see that they are whole


def grey_levels(voxels: NDArray[Any]) -> NDArray[np.float32]:
    """Return intensities counted upwards from the darkest voxel, in the scan's own smallest step.

    Scanners store whole numbers, and converters rescale them with rounding errors. Recovering the whole
    numbers makes every later result identical, bit for bit, for any positive scale factor and offset.
    Intensities that lie on no such ladder are only stretched to a fixed range.
    """
    low, high = float(voxels.min()), float(voxels.max())
    if low == high:
        raise InputError("Every voxel of the FLAIR has the same value, so it shows no head.")
    step = _step(np.unique(np.append(_sample(voxels).astype(np.float64), [low, high])))
    levels = np.empty(voxels.shape, np.float32)
    for level, plane in zip(levels, voxels, strict=True):
        level[...] = (plane.astype(np.float64) - low) / step
    whole = np.rint(levels)
    return _darken_fill(whole if np.abs(levels - whole).max() < 0.1 else levels)


def compact(levels: NDArray[np.float32]) -> NDArray[Any]:
    """Return the levels as uint16 if that holds them exactly."""
    small = levels.astype(np.uint16)
    return small if np.array_equal(small, levels) else levels


def _sample(voxels: NDArray[Any]) -> NDArray[Any]:
    # An odd stride visits every column of the usual even-sized matrices.
    return voxels.ravel()[:: voxels.size // _SAMPLE_SIZE | 1]


def _step(distinct: NDArray[np.float64]) -> float:
    span, gaps = float(distinct[-1] - distinct[0]), np.diff(distinct)
    rough = gaps[gaps < 1.5 * gaps.min()].mean()
    return span / min(float(np.rint(gaps / rough).sum()), _MAX_LEVELS)


def _darken_fill(levels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Make the background as dark as CSF where only the brain was z-scored and the rest left at 0."""
    sample = _sample(levels)
    fill = levels.flat[0]
    rest = sample[sample != fill]
    if 0 < rest.size < 0.75 * sample.size and np.mean(rest < fill) > 0.2:
        levels[levels == fill] = np.percentile(rest, 0.1)
    return levels
