"""Finished maps from DPABI, C-PAC or the like."""

import numpy as np

from neurorad.core import mni
from neurorad.core.errors import InputError
from neurorad.core.maps import MapKind
from neurorad.core.volume import Volume
from neurorad.preprocessing.registration import space

_MAX_NEGATIVE = 0.05  # sinc interpolation leaves a few; a z-map has half
_TAIL = 0.1  # of the median; smoothing spreads fainter values past a map's mask


def supplied_map(image: Volume, kind: MapKind) -> Volume:
    """Return a map on the grid, over its mean in its own mask. Zeros and NaN are outside that mask."""
    name = f"The {kind} map"
    values = np.nan_to_num(image.voxels.astype(np.float32), nan=0, posinf=0, neginf=0)
    held = values[values != 0]
    if held.size == 0 or held.min() == held.max():
        raise InputError(f"{name} is empty or holds one value, as a mask does; give the map itself.")
    if np.mean(held < -_TAIL * np.percentile(np.abs(held), 75)) > _MAX_NEGATIVE:
        raise InputError(
            f"{name} holds negative values, as a z-map does; give the raw or the mean-divided map "
            f"(DPABI's {kind}Map or m{kind}Map)."
        )
    if image.nominal or not space.is_upright(image.geometry):
        raise _not_in_mni(name, "its grid is tilted or has no position")

    share = space.sample(Volume(values > 0, image.geometry))
    voxels = space.sample(Volume(np.maximum(values, 0), image.geometry)) / np.maximum(share, 0.5)
    covered, brain = share >= 0.5, mni.brain_mask()
    if covered[~space.near_brain()].mean() > 0.1 and space.has_standard_box(image.geometry):
        covered &= brain  # made without a mask, so it has no outline to judge
    elif (covered & brain).any():
        covered &= brain | (voxels > _TAIL * np.median(voxels[covered & brain]))
    if fault := space.outline_fault(covered):
        raise _not_in_mni(name, fault)
    return space.over_its_mean(voxels, covered)


def _not_in_mni(name: str, fault: str) -> InputError:
    return InputError(
        f"{name} is not in MNI space: {fault}. Give the normalised map, or the raw T1 and BOLD."
    )
