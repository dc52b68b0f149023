"""Altered copies of a real T1 and BOLD run, with the truth that registration has to find.

Transforms and resampling here are SciPy's, not ours.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import neurorad
from neurorad.core import mni
from neurorad.core.geometry import Geometry

T1, BOLD = "raw-fmri/sub-02_T1w.nii.gz", "raw-fmri/sub-02_task-oneback_bold.nii.gz"


def transform(shift_mm=(0, 0, 0), degrees=(0, 0, 0), scale=1.0, centre_mm=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * scale
    matrix[:3, 3] = np.add(shift_mm, centre_mm) - matrix[:3, :3] @ centre_mm
    return matrix


def apply(matrix, points):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def places_mm(grid):
    return apply(grid.affine.astype(np.float32), np.moveaxis(np.indices(grid.shape, np.float32), 0, -1))


def brain_points():
    return places_mm(mni.GRID)[mni.brain_mask()][::20]


def centre_mm(volume):
    return apply(volume.geometry.affine, np.array(ndimage.center_of_mass(volume.voxels)))


def relabelled(image, matrix):
    """The same voxels, which the header moves by `matrix`."""
    return replace(image, geometry=Geometry(image.geometry.shape, matrix @ image.geometry.affine))


def resampled(volume, matrix, order=3):
    """The head moved by `matrix` within the same grid."""
    affine = volume.geometry.affine
    back = np.linalg.inv(matrix @ affine) @ affine
    return replace(
        volume,
        voxels=ndimage.affine_transform(volume.voxels.astype(np.float32), back, order=order, mode="nearest"),
    )


def shaded(volume):
    """Under a bias field that varies about threefold over the brain."""
    at = (places_mm(volume.geometry) - centre_mm(volume).astype(np.float32)) / 80
    field = 0.4 * at[..., 1] + 0.25 * at[..., 2] + 0.4 * np.minimum((at**2).sum(axis=-1), 2)
    return replace(volume, voxels=(volume.voxels * np.exp(field)).astype(np.float32))


def noisy(volume, share):
    """With Rician noise of a share of the brighter tissue."""
    noise = np.random.default_rng(0).normal(
        0, share * np.percentile(volume.voxels, 95), (2, *volume.voxels.shape)
    )
    return replace(volume, voxels=np.hypot(volume.voxels + noise[0], noise[1]).astype(np.float32))


def slab(image, first, stop):
    affine = image.geometry.affine.copy()
    affine[:, 3] = affine @ [first, 0, 0, 1]
    voxels = image.voxels[..., first:stop, :, :]
    return replace(image, voxels=voxels, geometry=Geometry(voxels.shape[-3:], affine))


def reordered(volume):
    """The same image, stored sagittally with one axis reversed."""
    return neurorad.read(volume.to_nifti().as_reoriented(np.array([[2, 1], [0, -1], [1, 1]])))


def synthetic_mni_run(volumes, seed=0):
    """Noise about 1000 in the template's brain, as (time, slice, row, column)."""
    brain = mni.brain_mask()
    voxels = np.zeros((volumes, *brain.shape), np.float32)
    voxels[:, brain] = 1000 + 10 * np.random.default_rng(seed).standard_normal(
        (volumes, brain.sum()), np.float32
    )
    return voxels
