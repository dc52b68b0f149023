"""Rigid and affine registration by Gauss-Newton steps.

The fixed image is a set of points and a linear model of the intensities there, so one fit serves two images
of the same contrast or of different ones, under a bias field. It maximises the share of the moving image's
variance that the model explains: the correlation ratio (Roche et al., 1998), with partial volumes.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neurorad.core.geometry import Geometry
from neurorad.core.progress import checkpoint
from neurorad.core.volume import Volume
from neurorad.preprocessing.registration.sampling import Floats, Matrix, sample_channels

RADIUS_MM = 70.0  # of a brain; it turns angles into distances
_MIN_INSIDE = 0.25


@dataclass(frozen=True, eq=False)
class Fixed:
    points: Floats  # (point, 3)
    model: Floats  # (point, term)


@dataclass(frozen=True, eq=False)
class Moving:
    channels: Floats  # (slice, row, column, 4): the image, and its gradient along x, y and z
    geometry: Geometry

    @classmethod
    def of(cls, image: Volume) -> Self:
        voxels = image.voxels / np.float32(image.voxels.std() or 1)
        per_mm = np.linalg.inv(image.geometry.affine[:3, :3]).astype(np.float32)
        gradient = np.stack(np.gradient(voxels), axis=-1) @ per_mm
        return cls(np.concatenate([voxels[..., None], gradient], axis=-1), image.geometry)


@dataclass(frozen=True, eq=False)
class Fit:
    matrix: Matrix  # from the fixed points to the moving image
    explained: float  # 0 if the images hardly overlap


def rigid(parameters: NDArray[np.float64]) -> Matrix:
    """Return SPM's matrix for three shifts in mm, then pitch, roll and yaw in radians."""
    matrix = np.eye(4)
    matrix[:3, 3] = parameters[:3]
    for (a, b), angle in zip(((1, 2), (0, 2), (0, 1)), parameters[3:], strict=True):
        turn = np.eye(4)
        turn[[a, a, b, b], [a, b, a, b]] = np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle)
        matrix = matrix @ turn
    return matrix


def rigid_parameters(matrix: Matrix) -> NDArray[np.float64]:
    """Undo `rigid`."""
    pitch, yaw = np.arctan2(matrix[1, 2], matrix[2, 2]), np.arctan2(matrix[0, 1], matrix[0, 0])
    return np.array([*matrix[:3, 3], pitch, np.arcsin(np.clip(matrix[0, 2], -1, 1)), yaw])


def rigid_slopes(points: Floats, gradient: Floats) -> Floats:
    """Return how the intensity at each point changes with each parameter of `rigid`."""
    return np.hstack([gradient, np.cross(points, gradient) * np.array([-1, 1, -1], np.float32)])


def about(centre_mm: NDArray[np.floating], matrix: Matrix) -> Matrix:
    """Return the matrix that does about a centre what `matrix` does about the origin."""
    shifted = matrix.copy()
    shifted[:3, 3] += centre_mm - matrix[:3, :3] @ centre_mm
    return shifted


def polynomial(points: Floats, degree: int) -> Floats:
    """Return the terms of a smooth field over points near the origin, the constant first."""
    axes = np.vstack([np.ones(len(points), np.float32), points.T / np.float32(RADIUS_MM)])
    return np.array([reduce(np.multiply, terms) for terms in combinations_with_replacement(axes, degree)]).T


def least_squares(model: Floats, values: Floats) -> Floats:
    """Return coefficients by the normal equations, which is quick for many points and few terms."""
    products = (model.T @ model).astype(np.float64)
    return np.asarray(np.linalg.lstsq(products, model.T @ values, rcond=1e-6)[0], np.float32)


def robust_weights(residuals: Floats) -> Floats:
    """Return the square roots of Cauchy's weights."""
    return np.asarray(1 / np.sqrt(1 + (residuals / (3.5 * np.median(np.abs(residuals)) + 1e-12)) ** 2))


def register(
    fixed: Fixed, moving: Moving, start: Matrix, steps: int, affine: bool = False, robust: bool = False
) -> Fit:
    """Return the best transform near `start`. `robust` discounts what the model cannot show, as dropout."""
    centre = fixed.points.mean(axis=0)
    offsets = (fixed.points - centre) / np.float32(RADIUS_MM)
    matrix, explained, gain = start, 0.0, 1.0
    last: Floats = np.zeros(12 if affine else 6, np.float32)
    for _ in range(steps):
        checkpoint()
        found = sample_channels(moving.channels, moving.geometry, fixed.points, matrix)
        inside = np.isfinite(found[:, 0])
        found, model, at = found[inside], fixed.model[inside], offsets[inside]
        if inside.mean() < _MIN_INSIDE or found[:, 0].std() < 1e-3:
            return Fit(start, 0.0)
        gradient = found[:, 1:] @ matrix[:3, :3].astype(np.float32)
        if affine:
            slopes = np.hstack([gradient, (gradient[:, :, None] * at[:, None]).reshape(-1, 9)])
        else:
            slopes = rigid_slopes(at, gradient)
        both = np.hstack([found[:, :1], slopes])
        both -= both.mean(axis=0)
        if robust:
            weights = robust_weights(both[:, 0] - model @ least_squares(model, both[:, 0]))[:, None]
            both, model = both * weights, model * weights
        left = both - model @ least_squares(model, both)
        variance = both[:, 0] @ both[:, 0]
        explained = 1 - float(left[:, 0] @ left[:, 0] / variance)
        step = -least_squares(
            left[:, 1:] - np.outer(left[:, 0], both[:, 0] @ both[:, 1:] / variance), left[:, 0]
        )
        # Detail that the model lacks makes Gauss-Newton steps too short, so steps that agree are lengthened.
        agree = step @ last > 0.5 * np.linalg.norm(step) * np.linalg.norm(last)
        gain, last = min(1.6 * gain, 8.0) if agree else 1.0, step
        matrix = matrix @ about(centre, _matrix_of(step * min(gain, 8 / (np.abs(step).max() + 1e-9))))
        if np.abs(step).max() < 0.004:
            break
    return Fit(matrix, explained)


def _matrix_of(step_mm: Floats) -> Matrix:
    if len(step_mm) == 6:
        return rigid(np.r_[step_mm[:3], step_mm[3:] / RADIUS_MM].astype(np.float64))
    matrix = np.eye(4)
    matrix[:3] += np.c_[step_mm[3:].reshape(3, 3) / RADIUS_MM, step_mm[:3]]
    return matrix
