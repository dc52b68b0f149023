"""Finding the brain in an image, wherever the header puts it and however the head is tilted.

For each of many rotations, masked correlation by FFT (Padfield, 2012) scores every shift at once.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from neurorad.core.geometry import Geometry
from neurorad.core.progress import checkpoint
from neurorad.core.volume import Volume
from neurorad.preprocessing.registration.linear import rigid
from neurorad.preprocessing.registration.sampling import Floats, Matrix, moved, positions, sample

_STEP_MM = 9.0
_REACH = 12  # steps from the brain's centre that hold it at any angle
_CENTRE_MM = np.array([0.0, -18.0, 10.0])  # of the template's brain
_PITCHES, _ROLLS, _YAWS = range(-60, 61, 20), range(-40, 41, 20), range(-40, 41, 20)
_MIN_OVERLAP = 0.3


def likely_poses(pattern: Volume, image: Volume, shape: NDArray[np.float64], count: int) -> list[Matrix]:
    """Return the transforms from MNI space that best lay `pattern` on `image`, the best first.

    The pattern is NaN where it says nothing. `shape` (3 x 3) scales it to the person before it is turned.
    """
    scene_grid = _upright_grid(image.geometry)
    size = [fft.next_fast_len(max(n + _REACH, 2 * _REACH + 1), real=True) for n in scene_grid.shape]
    scene = _spectra(sample(image, positions(scene_grid)), size)
    offsets = np.moveaxis(np.indices([2 * _REACH + 1] * 3, np.float32) - _REACH, 0, -1) * _STEP_MM
    found = []
    for angles in product(_PITCHES, _ROLLS, _YAWS):
        checkpoint()
        pose = rigid(np.radians([0, 0, 0, *angles]))
        pose[:3, :3] = pose[:3, :3] @ shape
        pose[:3, 3] = -pose[:3, :3] @ _CENTRE_MM
        scores = _correlation(scene, sample(pattern, offsets, np.linalg.inv(pose)), size)
        centre = (np.array(np.unravel_index(scores.argmax(), scores.shape)) + _REACH + _REACH // 2) % size
        pose[:3, 3] += (scene_grid.affine @ [*(centre - _REACH // 2), 1])[:3]
        found.append((float(scores.max()), pose))
    return [pose for _, pose in sorted(found, key=lambda one: -one[0])[:count]]


def distinct(poses: list[Matrix]) -> list[Matrix]:
    """Return the poses without those that put the brain within 4 mm of where an earlier one does."""
    corners = np.array([(*corner, 1) for corner in product((-50, 50), repeat=3)]).T
    kept: list[Matrix] = []
    for pose in poses:
        if all(np.abs((pose - other) @ corners).max() > 4 for other in kept):
            kept.append(pose)
    return kept


def _upright_grid(grid: Geometry) -> Geometry:
    corners = moved(grid.affine, np.array(list(product(*((0, n - 1) for n in grid.shape))), np.float32))
    affine = np.diag([_STEP_MM] * 3 + [1])
    affine[:3, 3] = corners.min(axis=0)
    x, y, z = (np.ptp(corners, axis=0) // _STEP_MM + 1).astype(int).tolist()
    return Geometry((x, y, z), affine)


def _spectra(values: Floats, size: list[int]) -> list[NDArray[np.complexfloating]]:
    """Return the transforms of where the values are known, of the values, and of their squares."""
    known = np.isfinite(values)
    scaled = np.where(known, values / (np.abs(values[known]).max(initial=0) or 1), 0)
    return [fft.rfftn(layer.astype(np.float32), size) for layer in (known, scaled, scaled**2)]


def _correlation(scene: list[NDArray[np.complexfloating]], pattern: Floats, size: list[int]) -> Floats:
    own = [spectrum.conj() for spectrum in _spectra(pattern, size)]
    count, a, aa, b, bb, ab = (
        fft.irfftn(scene[i] * own[j], size) for i, j in ((0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 1))
    )
    overlap = count / np.isfinite(pattern).sum()
    count = np.maximum(count, 1)
    # The floor keeps empty air from correlating with anything.
    spread = np.sqrt(
        np.maximum(aa - a * a / count, 1e-3 * count) * np.maximum(bb - b * b / count, 1e-3 * count)
    )
    # A small part of the pattern fits anywhere, so a larger overlap is worth a little more.
    return np.where(overlap > _MIN_OVERLAP, (ab - a * b / count) / spread * np.abs(overlap) ** 0.25, -1)
