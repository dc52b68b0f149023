"""IBSI's interpolation (section 2.4): grids share their centre, and a mask is cut at a half.

Unlike a model's grid, it samples points and does not average, and only the region's surroundings are made.
"""

from math import ceil, floor, prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core.errors import LimitError
from neurorad.core.geometry import Triple
from neurorad.features.grid import HALF
from neurorad.features.region import Region
from neurorad.features.settings import Settings
from neurorad.features.wavelet import margin_pixels

MAX_RESAMPLED_VOXELS = 30_000_000

# A cubic spline feels a voxel 3.7 times less with each step, so not at all from this far.
_SPLINE_REACH = 28


def resampled(
    image: NDArray[Any], region: Region, spacing_mm: Triple, settings: Settings
) -> tuple[NDArray[Any], Region, Triple]:
    """Return the image round the region, the region and their spacing, on the grid of `settings`.

    The values are those of resampling the whole image, whose edge voxels continue outwards.
    """
    new_mm = _target(spacing_mm, settings)
    margin = margin_pixels(settings.wavelet)
    ratios = np.divide(new_mm, spacing_mm)
    ratios[np.abs(ratios - 1) < 1e-6] = 1  # a header's rounding must not blur an axis that is to stay
    firsts, shape = zip(*map(_samples, image.shape, ratios, region.box, (0, margin, margin)), strict=True)
    if prod(shape) > MAX_RESAMPLED_VOXELS:
        raise LimitError(
            f"At this spacing the region spans {prod(shape):,} voxels; the limit is "
            f"{MAX_RESAMPLED_VOXELS:,}, so give a coarser one."
        )

    def sample(voxels: NDArray[Any], corner: list[int], order: Literal[1, 3]) -> NDArray[Any]:
        offsets = np.subtract(firsts, corner)
        return ndimage.affine_transform(
            voxels, ratios, offsets, shape, output=np.float64, order=order, mode="nearest"
        )

    # The mask gains a border of 0, except at the image's edge, where it continues as the image does.
    border = [
        (int(span.start > 0), int(span.stop < size))
        for span, size in zip(region.box, image.shape, strict=True)
    ]
    corner = [span.start - before for span, (before, _) in zip(region.box, border, strict=True)]
    inside = sample(np.pad(region.inside, border).astype(np.uint8), corner, 1) >= HALF

    cubic = settings.interpolation == "cubic"
    reach = _SPLINE_REACH if cubic else 1
    source = tuple(
        slice(max(0, floor(first) - reach), ceil(first + count * ratio) + reach)
        for first, count, ratio in zip(firsts, shape, ratios, strict=True)
    )
    voxels = sample(image[source].astype(np.float64), [span.start for span in source], 3 if cubic else 1)
    if settings.round_intensities:
        voxels = np.rint(voxels)
    # The type tells how much of a difference is only rounding.
    return voxels.astype(np.float32) if image.dtype == np.float32 else voxels, Region.of(inside), new_mm


def _target(spacing_mm: Triple, settings: Settings) -> Triple:
    """One number is for all axes in 3-D. The other aggregations never look across slices, so keep them."""
    wanted = settings.spacing_mm or spacing_mm
    if isinstance(wanted, tuple):
        return wanted
    return wanted if settings.aggregation == "3d" else spacing_mm[0], wanted, wanted


def _samples(size: int, ratio: float, span: slice, margin: int) -> tuple[float, int]:
    """Return where the new samples round `span` begin, as an old index, and how many they are."""
    count = max(1, ceil(size / ratio * (1 - 1e-6)))
    origin = (size - 1 - (count - 1) * ratio) / 2
    first = floor((span.start - 1 - origin) / ratio) - margin
    last = ceil((span.stop - origin) / ratio) + margin
    if margin and (first < 0 or last >= count):
        return origin, count  # the wavelet wraps round to the far edge
    first, last = max(first, 0), min(last, count - 1)
    return origin + first * ratio, last - first + 1
