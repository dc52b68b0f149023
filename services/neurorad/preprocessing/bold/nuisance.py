"""Removing drift, head motion and the signals of white matter, fluid and the whole brain."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage

from neurorad.core import mni
from neurorad.preprocessing.bold.spectrum import blocks


def design(
    volumes: int, motion: NDArray[np.float64] | None, signals: Sequence[NDArray[np.float64]]
) -> NDArray[np.float64]:
    """Return columns of a constant, a trend, Friston's 24 terms of the motion, and the signals."""
    columns = [np.ones(volumes), np.arange(volumes, dtype=np.float64), *signals]
    if motion is not None:
        before = np.vstack([np.zeros(6), motion[:-1]])
        columns += [motion, before, motion**2, before**2]
    return np.column_stack(columns)


def regress(series: NDArray[np.floating], columns: NDArray[np.float64]) -> None:
    """Replace a (time, voxel) series with its least-squares residuals. Columns may be redundant."""
    basis = linalg.orth(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300), rcond=1e-10)
    for voxels, block in blocks(series):
        series[:, voxels] = (block - block @ basis @ basis.T).T


@cache
def tissue_masks() -> dict[str, NDArray[np.bool_]]:
    """Return the voxels of the grid that hold next to no grey matter in the template."""
    grey, white = mni.on_grid("gm"), mni.on_grid("wm")
    deep = np.asarray(ndimage.distance_transform_edt(mni.brain_mask(), mni.GRID.spacing_mm)) > 25
    deep[: (12 + 72) // 3] = False  # below z = 12 mm, deep fluid is in cisterns, with their arteries
    return {"white matter": white > 0.95, "ventricles": deep & (grey + white < 0.15)}
