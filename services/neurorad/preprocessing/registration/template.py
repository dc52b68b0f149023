"""The template as registration uses it: on grids that leave a rim round the brain."""

from functools import cache

import numpy as np
from scipy import ndimage

from neurorad.core import mni
from neurorad.core.geometry import Geometry
from neurorad.core.volume import Volume
from neurorad.preprocessing.registration.sampling import Floats, coarser

STEP_MM = 2.0
GRID = Geometry((88, 104, 84), np.array([[0, 0, 2.0, -83], [0, 2, 0, -120], [2, 0, 0, -80], [0, 0, 0, 1]]))


@cache
def layer(name: mni.Layer, step_mm: float = STEP_MM) -> Volume:
    if step_mm == STEP_MM:
        return Volume(mni.averaged(name, GRID), GRID)
    return coarser(layer(name), step_mm)


@cache
def outside_mm(step_mm: float = STEP_MM) -> Floats:
    """Return each voxel's distance from the brain's edge, which is negative inside."""
    if step_mm != STEP_MM:
        return coarser(Volume(outside_mm(), GRID), step_mm).voxels
    brain = layer("brain").voxels > 0.5
    cells = np.asarray(ndimage.distance_transform_edt(~brain)) - ndimage.distance_transform_edt(brain)
    return np.asarray((cells - 0.5 * np.sign(cells)) * STEP_MM, np.float32)
