"""Other ways of storing the same scan, made with nibabel and not with our geometry code."""

from itertools import permutations, product

import nibabel as nib
import numpy as np

import neurorad

ORIENTATIONS = [np.column_stack(pair) for pair in product(permutations(range(3)), product((1, -1), repeat=3))]


def rescaled(image, factor, offset=0.0):
    return nib.Nifti1Image((image.get_fdata() * factor + offset).astype(np.float32), image.affine)


def in_ras(image):
    return np.asarray(nib.as_closest_canonical(image).dataobj)


def dice(first, second):
    first, second = in_ras(first) > 0, in_ras(second) > 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def without_top(scan, mm):
    """Return a prepared scan's image without the slices within `mm` of the top of the head."""
    kept = np.ceil((scan.head.high_mm[0] - mm) / scan.image.geometry.spacing_mm[0])
    return neurorad.read(scan.image.to_nifti().slicer[:, :, : int(kept)])


def thickened(image, labels=False):
    """Return the means of each five slices, or for `labels` their majority."""
    slabs = image.shape[2] // 5
    voxels = image.get_fdata()[:, :, : 5 * slabs].reshape(*image.shape[:2], slabs, 5).mean(axis=3)
    affine = image.affine @ nib.affines.from_matvec(np.diag([1, 1, 5]), [0, 0, 2])
    return nib.Nifti1Image((voxels > 0.5).astype(np.uint8) if labels else voxels, affine)
