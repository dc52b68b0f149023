"""Whether an image lies in MNI space. Headers say so wrongly in both directions, so the voxels decide."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core import mni
from neurorad.core.geometry import Geometry
from neurorad.core.volume import Volume

_MARGIN_MM = 9.0  # the masks of SPM, FSL, AFNI and fMRIPrep end within this of the template's
_SHIFT_MM = 6.0  # of two opposite ends in one direction
_MAX_SHORT_MM = (18.0, 12.0)  # in length and in width
_MAX_STRAY = 0.02
_MIN_COVERED = 0.4
# The low and high ends of x, y and z in the boxes that those programs write, with a voxel to spare.
_BOX_LOW_MM = np.array([[-101, -74], [-137, -108], [-82, -46]])
_BOX_HIGH_MM = np.array([[74, 101], [72, 101], [80, 120]])


def sample(image: Volume) -> NDArray[np.float32]:
    """Return an image in MNI space at the centres of the grid's voxels: linear, and 0 outside it."""
    to_index = np.round(np.linalg.solve(image.geometry.affine, mni.GRID.affine), 4)
    voxels = image.voxels.astype(np.float32)
    return ndimage.affine_transform(voxels, to_index, output_shape=mni.GRID.shape, order=1)


def over_its_mean(voxels: NDArray[np.floating], covered: NDArray[np.bool_]) -> Volume:
    """Return a map on the grid that is 1 on average where it is `covered`, and NaN elsewhere."""
    mean = voxels[covered].mean(dtype=np.float64)
    return Volume(np.where(covered, voxels / mean, np.nan).astype(np.float32), mni.GRID)


def bright_level(voxels: NDArray[np.floating]) -> float:
    """Return the intensity of an image's brighter tissue, or 1 if it is blank. A few spikes do not count."""
    some = voxels[::2, ::2, ::2]
    tissue = some[some > 0.1 * np.percentile(some, 99.5)]
    return float(np.percentile(tissue, 80)) if tissue.size else 1.0


def is_upright(geometry: Geometry) -> bool:
    """Whether the axes run along x, y and z, as those of every MNI grid do."""
    return bool((np.abs(geometry.affine[:3, :3] / geometry.spacing_mm).max(axis=0) > 1 - 1e-6).all())


def has_standard_box(geometry: Geometry) -> bool:
    """Whether the field of view is one that programs write MNI images in."""
    ends = (geometry.affine @ np.array([[0, 0, 0, 1], [*np.subtract(geometry.shape, 1), 1]]).T)[:3]
    low, high = ends.min(axis=1), ends.max(axis=1)
    fits = all(
        ((box[:, 0] <= end) & (end <= box[:, 1])).all()
        for box, end in ((_BOX_LOW_MM, low), (_BOX_HIGH_MM, high))
    )
    return is_upright(geometry) and fits and abs(low[0] + high[0]) <= max(geometry.spacing_mm) + 1


@cache
def near_brain() -> NDArray[np.bool_]:
    """Return the voxels of the grid that some program's brain mask may hold."""
    return np.asarray(ndimage.distance_transform_edt(~mni.brain_mask(), mni.GRID.spacing_mm)) <= _MARGIN_MM


def outline_fault(outline: NDArray[np.bool_]) -> str:
    """Return why a brain mask on the grid is not the template's brain, or nothing if it is.

    It may lack the top or the bottom, as many runs do, and lose some of the front and back to
    dropout, but has to reach both sides.
    """
    brain = mni.brain_mask()
    if (covered := outline[brain].mean()) < _MIN_COVERED:
        return f"it covers {covered:.0%} of the template's brain"
    if (stray := outline[~near_brain()].sum() / outline.sum()) > _MAX_STRAY:
        return f"{stray:.0%} of it lies outside the template's brain"
    low_mm, high_mm = misses_mm = _ends_mm(outline) - _ends_mm(brain)
    shifted = (low_mm * high_mm > 0) & (np.abs(misses_mm).min(axis=0) >= _SHIFT_MM)
    if (shifted | (low_mm - high_mm > _MAX_SHORT_MM)).any():
        return f"its edge lies {np.abs(misses_mm).max():.0f} mm from that of the template's brain"
    return ""


def _ends_mm(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    _, rows, columns = np.nonzero(mask)
    return np.asarray(mni.GRID.spacing_mm[0] * np.percentile([rows, columns], [0.5, 99.5], axis=1))
