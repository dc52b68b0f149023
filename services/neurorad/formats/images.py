"""Reading an image from whatever a caller has."""

import nibabel as nib
import numpy as np

from neurorad.core.geometry import Geometry
from neurorad.core.study import ImageSource
from neurorad.core.volume import NIFTI_AXES, Volume


def read(source: ImageSource) -> Volume:
    """Return the 3-D image in `source`, in its own axis order."""
    if isinstance(source, Volume):
        return source
    image = source if isinstance(source, nib.Nifti1Image) else nib.load(source)
    voxels = np.asanyarray(image.dataobj).T
    return Volume(voxels, Geometry(voxels.shape, image.affine[:, NIFTI_AXES]))
