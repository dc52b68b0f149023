"""Radiomic features of any image and mask, without a model."""

from numbers import Integral

from neurorad.core.errors import InputError
from neurorad.core.study import ImageSource
from neurorad.core.volume import Mask
from neurorad.formats.images import read

MAX_BINS = 1024


def extract_features(
    image: ImageSource, mask: ImageSource, aggregation: str = "slices", bins: int = 32
) -> dict[str, float | None]:
    """Return the 110 radiomic features of the mask's non-zero voxels, by name.

    Each axial slice that holds lesion is measured on its own, with `bins` grey levels between its lowest
    and highest intensity. A feature is the mean over the slices that define it, and None if none does.
    Intensities and spacing are used as they are; the order and direction of the file's axes do not matter.
    """
    if aggregation != "slices":
        raise InputError(f"The aggregation {aggregation!r} is not available; use 'slices'.")
    if not isinstance(bins, Integral) or not 2 <= bins <= MAX_BINS:
        raise InputError(f"The number of bins is {bins!r}; give a whole number from 2 to {MAX_BINS:,}.")
    volume = read(image)
    volume.require_finite("image")
    volume = volume.axial()
    lesion = Mask.drawn(read(mask), volume.geometry)
    if not lesion.voxels.any():
        raise InputError("The mask is empty, so there is nothing to measure; mark the lesion with 1.")

    # Imported here so that neither `import` nor a refusal waits for numba.
    from neurorad.features.slices import slice_features

    return slice_features(volume.voxels, lesion.voxels, volume.geometry.spacing_mm[1:], bins)
