"""Reading an image between its voxels. Points are (n, 3) RAS millimetres, and outside the image is NaN."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core.geometry import Geometry
from neurorad.core.jit import entry_point, kernel
from neurorad.core.resample import axes_of, resample
from neurorad.core.volume import Volume

Floats = NDArray[np.float32]
Matrix = NDArray[np.floating]  # 4 x 4, from one space's millimetres to another's

FWHM_PER_SIGMA = 2.3548200450309493


def positions(grid: Geometry) -> Floats:
    """Return the centre of each voxel as (slice, row, column, 3)."""
    return moved(grid.affine, np.moveaxis(np.indices(grid.shape, np.float32), 0, -1))


def moved(matrix: Matrix, points: Floats) -> Floats:
    flat = points.reshape(-1, 3) @ matrix[:3, :3].T.astype(np.float32) + matrix[:3, 3].astype(np.float32)
    return np.asarray(flat).reshape(points.shape)


def blurred(image: Volume, sigma_mm: float) -> Volume:
    sigmas = sigma_mm / np.array(image.geometry.spacing_mm)
    voxels = ndimage.gaussian_filter(image.voxels, sigmas, output=np.float32, mode="nearest", truncate=3)
    return Volume(voxels, image.geometry)


def coarser(image: Volume, step_mm: float) -> Volume:
    """Return the image averaged to `step_mm` along each axis that is finer than that."""
    old = axes_of(image.geometry)
    new = [axis.respaced(step_mm) if axis.step_mm < 0.9 * step_mm else axis for axis in old]
    to_old = np.diag([*(b.step_mm / a.step_mm for a, b in zip(old, new, strict=True)), 1])
    to_old[:3, 3] = [b.start_mm / a.step_mm for a, b in zip(old, new, strict=True)]
    voxels = resample(image.voxels, old, new)
    return Volume(voxels, Geometry(voxels.shape, image.geometry.affine @ to_old))


def sample(image: Volume, points: Floats, matrix: Matrix | None = None) -> Floats:
    """Return the image at `matrix` times the points, by linear interpolation."""
    return sample_channels(image.voxels[..., None], image.geometry, points, matrix)[..., 0]


def sample_channels(voxels: Floats, grid: Geometry, points: Floats, matrix: Matrix | None = None) -> Floats:
    """As `sample`, for voxels of (slice, row, column, channel)."""
    flat = np.ascontiguousarray(points, np.float32).reshape(-1, 3)
    values = np.empty((len(flat), voxels.shape[3]), np.float32)
    _linear(np.ascontiguousarray(voxels, np.float32), _to_index(grid, matrix), flat, values)
    return values.reshape(*points.shape[:-1], -1)


def sample_spline(coefficients: Volume, points: Floats, matrix: Matrix | None = None) -> Floats:
    """Return a cubic B-spline, mirrored at its edges, at `matrix` times the points."""
    values = np.empty(len(points), np.float32)
    padded = np.pad(coefficients.voxels.astype(np.float32, copy=False), 2, "reflect")
    flat = np.ascontiguousarray(points, np.float32)
    _cubic(np.ascontiguousarray(padded), _to_index(coefficients.geometry, matrix), flat, values)
    return values


def _to_index(grid: Geometry, matrix: Matrix | None) -> Matrix:
    return np.ascontiguousarray(np.linalg.solve(grid.affine, np.eye(4) if matrix is None else matrix))


@kernel
def _index(matrix: Matrix, points: Floats, point: int, axis: int) -> float:
    along: float = matrix[axis, 3]
    for other in range(3):
        along += matrix[axis, other] * points[point, other]
    return along


@kernel
def _inside(at: float, count: int) -> bool:
    return -0.5 <= at < count - 0.5


@kernel
def _neighbours(at: float, count: int) -> tuple[int, int, float]:
    at = max(at, 0.0)
    low = int(at)
    return low, min(low + 1, count - 1), at - low


@entry_point
def _linear(voxels: Floats, matrix: Matrix, points: Floats, values: Floats) -> None:
    slices, rows, columns, channels = voxels.shape
    for point in range(len(points)):
        z, y, x = (
            _index(matrix, points, point, 0),
            _index(matrix, points, point, 1),
            _index(matrix, points, point, 2),
        )
        if not (_inside(z, slices) and _inside(y, rows) and _inside(x, columns)):
            for channel in range(channels):
                values[point, channel] = np.nan
            continue
        z0, z1, w = _neighbours(z, slices)
        y0, y1, v = _neighbours(y, rows)
        x0, x1, u = _neighbours(x, columns)
        for channel in range(channels):
            a = voxels[z0, y0, x0, channel] * (1 - u) + voxels[z0, y0, x1, channel] * u
            b = voxels[z0, y1, x0, channel] * (1 - u) + voxels[z0, y1, x1, channel] * u
            c = voxels[z1, y0, x0, channel] * (1 - u) + voxels[z1, y0, x1, channel] * u
            d = voxels[z1, y1, x0, channel] * (1 - u) + voxels[z1, y1, x1, channel] * u
            values[point, channel] = (a * (1 - v) + b * v) * (1 - w) + (c * (1 - v) + d * v) * w


@kernel
def _taps(at: float) -> tuple[int, tuple[float, float, float, float]]:
    """Return the first of four taps, in an array padded by two, and their weights."""
    first = int(at + 1)
    t = at + 1 - first
    s = 1 - t
    return first, (s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6)


@entry_point
def _cubic(padded: Floats, matrix: Matrix, points: Floats, values: Floats) -> None:
    slices, rows, columns = padded.shape
    for point in range(len(points)):
        z, y, x = (
            _index(matrix, points, point, 0),
            _index(matrix, points, point, 1),
            _index(matrix, points, point, 2),
        )
        if not (_inside(z, slices - 4) and _inside(y, rows - 4) and _inside(x, columns - 4)):
            values[point] = np.nan
            continue
        (z0, w), (y0, v), (x0, u) = _taps(z), _taps(y), _taps(x)
        total = 0.0
        for i in range(4):
            for j in range(4):
                line = 0.0
                for k in range(4):
                    line += u[k] * padded[np.uint64(z0 + i), np.uint64(y0 + j), np.uint64(x0 + k)]
                total += w[i] * v[j] * line
        values[point] = total
