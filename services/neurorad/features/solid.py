"""The shape of a region in three dimensions (IBSI 3.1), from its marching-cubes mesh."""

from math import pi, prod

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull, distance
from skimage.measure import marching_cubes

from neurorad.core.geometry import Triple
from neurorad.features.region import bordered, count_lesions


def solid_shape(inside: NDArray[np.bool_], spacing_mm: Triple) -> NDArray[np.float64]:
    """Return the values of `names.SHAPE_3D` for a mask that is not empty. One voxel has NaN for its axes."""
    vertices, faces, _, _ = marching_cubes(bordered(inside, 1, 1), 0.5, method="lorensen")
    vertices_mm = vertices.astype(np.float64) * spacing_mm
    a, b, c = vertices_mm[faces.T]
    normals = np.cross(b - a, c - a)
    volume = abs((a * normals).sum()) / 6
    area = np.linalg.norm(normals, axis=1).sum() / 2
    hull = ConvexHull(vertices_mm)
    compactness = 36 * pi * volume**2 / area**3
    major, minor, least = _axes_mm(inside, spacing_mm)
    return np.array(
        [
            volume,
            np.count_nonzero(inside) * prod(spacing_mm),
            area,
            area / volume,
            compactness,
            compactness ** (1 / 3),
            area / hull.area,
            volume / np.ptp(vertices_mm, axis=0).prod(),
            volume / hull.volume,
            major,
            minor,
            least,
            minor / major,
            least / major,
            distance.pdist(vertices_mm[hull.vertices]).max(),
            count_lesions(inside),
        ]
    )


def _axes_mm(inside: NDArray[np.bool_], spacing_mm: Triple) -> NDArray[np.float64]:
    """Return the lengths of the ellipsoid with the voxel centres' sample covariance, the longest first."""
    centres_mm = np.argwhere(inside) * spacing_mm
    if len(centres_mm) == 1:
        return np.full(3, np.nan)
    variances = np.linalg.eigvalsh(np.cov(centres_mm.T))[::-1]
    # A plane has no thickness, whatever the rounding.
    return 4 * np.sqrt(np.where(variances > 1e-13 * variances[0], variances, 0))
