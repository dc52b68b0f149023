"""What every image format's geometry must satisfy."""

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError
from neurorad.core.geometry import Geometry

# An affine of 0.5 mm voxels that was rounded to two decimals is out of square by up to a degree.
MAX_SHEAR_DEGREES = 2.0
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def square_grid(shape: tuple[int, int, int], affine: NDArray[np.float64]) -> Geometry:
    """Return the geometry, unless its axes are not at right angles, which the stages take them to be."""
    geometry = Geometry(shape, affine)
    directions = affine[:3, :3] / np.array(geometry.spacing_mm)
    cosine = np.abs(directions.T @ directions - np.eye(3)).max()
    if not (shear := np.degrees(np.arcsin(min(cosine, 1)))) <= MAX_SHEAR_DEGREES:
        raise InputError(
            f"The image is sheared, with axes {shear:.1f} degrees from a right angle; resample it to a "
            "rectangular grid."
        )
    return geometry
