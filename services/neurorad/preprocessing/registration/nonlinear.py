"""A smooth warp by greedy steps up the local correlation of two images (Avants et al., 2008).

Each step is smoothed, kept below a voxel and composed with the warp so far, which keeps it from folding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from neurorad.core.geometry import Geometry
from neurorad.core.progress import checkpoint
from neurorad.core.volume import Volume
from neurorad.preprocessing.registration.sampling import (
    Floats,
    Matrix,
    moved,
    positions,
    sample,
    sample_channels,
)

_WINDOW = 5  # voxels a side
_STEP = 0.6  # voxels
_STEP_SIGMA, _WARP_SIGMA = 1.7, 0.7  # voxels


@dataclass(frozen=True, eq=False)
class Warp:
    """From MNI space to a person's T1: a displacement, then an affine transform."""

    displacement_mm: Floats  # (slice, row, column, 3)
    grid: Geometry
    matrix: Matrix

    def shifts_mm(self, points: Floats) -> Floats:
        return np.nan_to_num(sample_channels(self.displacement_mm, self.grid, points), copy=False)

    def __call__(self, points: Floats) -> Floats:
        return moved(self.matrix, points + self.shifts_mm(points))


def refine(warp: Warp, fixed: Volume, mask: NDArray[np.bool_], moving: Volume, steps: int) -> Warp:
    """Return `warp` improved on the grid of `fixed`, which counts only in `mask`. Both images are near 1."""
    grid, step_mm = fixed.geometry, fixed.geometry.spacing_mm[0]
    points = positions(grid)
    shifts = warp.shifts_mm(points)
    per_mm = np.linalg.inv(grid.affine[:3, :3]).astype(np.float32)
    weight = (mask & np.isfinite(sample(moving, points + shifts, warp.matrix))).astype(np.float32)
    share = weight / np.maximum(_window(weight), 1e-3)

    def local_mean(values: Floats) -> Floats:
        return np.asarray(_window(values * weight) * share)

    target = fixed.voxels - (target_mean := local_mean(fixed.voxels))
    target_variance = local_mean(fixed.voxels**2) - target_mean**2 + 1e-4
    for _ in range(steps):
        checkpoint()
        warped = sample(moving, points + shifts, warp.matrix)
        warped = np.where(np.isnan(warped), fixed.voxels, warped)
        mean = local_mean(warped)
        variance = local_mean(warped**2) - mean**2 + 1e-4
        covariance = np.maximum(local_mean(warped * fixed.voxels) - mean * target_mean, 0)
        pull = covariance / (variance * target_variance) * (target - covariance / variance * (warped - mean))
        step = _smooth(np.stack([pull * slope for slope in np.gradient(warped)], axis=-1), _STEP_SIGMA)
        step = (step.reshape(-1, 3) @ per_mm).reshape(step.shape)
        length = np.sqrt(np.einsum("...i,...i", step, step))
        typical = np.percentile(length[mask][::7], 98) + np.float32(1e-12)
        step *= (_STEP * step_mm / np.maximum(length, typical))[..., None]
        shifts = _smooth(step + Warp(shifts, grid, warp.matrix).shifts_mm(points + step), _WARP_SIGMA)
    return Warp(shifts, grid, warp.matrix)


def _window(values: Floats) -> Floats:
    return _along_axes(values, lambda apart: (apart <= _WINDOW // 2) / _WINDOW)


def _smooth(field: Floats, sigma: float) -> Floats:
    total = np.exp(-0.5 * (np.arange(-20, 21) / sigma) ** 2).sum()
    return _along_axes(field, lambda apart: (apart < 4 * sigma) * np.exp(-0.5 * (apart / sigma) ** 2) / total)


def _along_axes(values: Floats, weight_at: Callable[[NDArray[np.int64]], NDArray[np.float64]]) -> Floats:
    """Filter the first three axes. On grids this small, matrix products are five times as quick as SciPy."""
    shape = values.shape
    for axis, count in enumerate(shape[:3]):
        weights = weight_at(np.abs(np.subtract.outer(range(count), range(count)))).astype(np.float32)
        if axis == 2:
            channels = prod(shape[3:])
            values = values.reshape(-1, count * channels) @ np.kron(
                weights, np.eye(channels, dtype=np.float32)
            )
        else:
            values = weights @ values.reshape(prod(shape[:axis]), count, -1)
    return values.reshape(shape)
