"""MNI space: the 3 mm grid that maps lie on, and the template that defines it.

The template is ICBM 152 nonlinear symmetric 2009a (Fonov et al., 2011), without its skull, as nilearn ships
it. Its files are read directly, because importing nilearn takes seconds.
"""

from functools import cache
from importlib.metadata import distribution
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from neurorad.core.geometry import Geometry
from neurorad.core.resample import Axis, resample
from neurorad.core.volume import NIFTI_AXES, Volume

# The grid of SPM, DPABI and C-PAC: 61 x 73 x 61 in a NIfTI file, with columns from right to left.
GRID = Geometry((61, 73, 61), np.array([[0, 0, -3.0, 90], [0, 3, 0, -126], [3, 0, 0, -72], [0, 0, 0, 1]]))

Layer = Literal["t1", "gm", "wm", "brain"]


def template(layer: Layer) -> Volume:
    """Return the T1, or the share of grey matter, white matter or brain, from 0 to 1 at 1 mm."""
    stored = _stored("t1" if layer == "brain" else layer)
    scale = np.float32(stored.voxels.max())
    voxels = (stored.voxels > 0).astype(np.float32) if layer == "brain" else stored.voxels / scale
    return Volume(voxels, stored.geometry)


@cache
def _stored(layer: Layer) -> Volume:
    from nibabel.nifti1 import Nifti1Image

    name = f"nilearn/datasets/data/mni_icbm152_{layer}_tal_nlin_sym_09a_converted.nii.gz"
    image = Nifti1Image.from_filename(str(distribution("nilearn").locate_file(name)))
    voxels = np.asarray(image.dataobj).T
    return Volume(voxels, Geometry(voxels.shape, np.asarray(image.affine)[:, NIFTI_AXES]))


def averaged(layer: Layer, grid: Geometry) -> NDArray[np.float32]:
    """Return the template's mean in each voxel of a grid whose slices, rows and columns run along z, y, x."""
    source = template(layer)
    voxels, own = source.geometry.reorder(source.voxels, grid), source.geometry.aligned_with(grid)
    starts_mm = np.linalg.solve(own.affine, grid.affine[:, 3])
    new = [Axis(*axis) for axis in zip(grid.shape, grid.spacing_mm, starts_mm[:3].tolist(), strict=True)]
    return resample(voxels, [Axis(count, 1.0) for count in own.shape], new)


@cache
def on_grid(layer: Layer) -> NDArray[np.float32]:
    """Return a layer of the template on `GRID`. The array is shared, so it is read-only."""
    voxels = averaged(layer, GRID)
    voxels.flags.writeable = False
    return voxels


def brain_mask() -> NDArray[np.bool_]:
    """Return the voxels of `GRID` that are mostly brain, ventricles included."""
    return on_grid("brain") > 0.5
