"""Finding the head, and the intensities of air and brain."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core.errors import InputError
from neurorad.core.resample import Axis, resample
from neurorad.core.scan import Head

_CELL_MM = 4.0  # coarse enough to average noise away, and to cost the same for every matrix size
_TISSUE_FRACTION = 0.35  # of the way from air to typical tissue
_CORE_DEPTH = 0.35  # of the head's greatest depth; scalp and orbits lie shallower
IN_PLANE = np.array([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], np.bool_)  # neighbours within a slice


@dataclass(frozen=True, eq=False)
class Outline:
    """The head on a coarse grid."""

    inside: NDArray[np.bool_]
    axes: list[Axis]
    air: float
    brain: float  # the median of the tissue deep in the head, so much the same with or without a skull

    @classmethod
    def find(cls, levels: NDArray[np.float32], axes: list[Axis]) -> Self:
        cells = [axis.respaced(_CELL_MM) if axis.step_mm < _CELL_MM else axis for axis in axes]
        coarse = resample(levels, axes, cells)
        air = float(np.percentile(coarse, 5))
        threshold = float(coarse.mean(dtype=np.float64))
        if threshold <= air or threshold >= coarse.max():
            raise InputError("The FLAIR shows no head against its background; check that it is a brain scan.")
        for _ in range(3):
            threshold = air + _TISSUE_FRACTION * (float(np.median(coarse[coarse > threshold])) - air)
        tissue = coarse > threshold
        inside = _solid(tissue)
        steps_mm = [cell.step_mm for cell in cells]
        depth_mm = ndimage.distance_transform_edt(np.pad(inside, 1), steps_mm)[1:-1, 1:-1, 1:-1]
        core = tissue & (depth_mm > _CORE_DEPTH * depth_mm[tissue].max())
        return cls(inside, cells, air, float(np.median(coarse[core])))

    @property
    def head(self) -> Head:
        spans = []
        for axis, indices in zip(self.axes, np.nonzero(self.inside), strict=True):
            at_mm = axis.positions_mm[indices]
            spans.append((at_mm.min() - axis.step_mm / 2, at_mm.max() + axis.step_mm / 2, at_mm.mean()))
        low, high, centre = ((float(z), float(y), float(x)) for z, y, x in zip(*spans, strict=True))
        return Head(low, high, centre)

    @property
    def hull(self) -> NDArray[np.bool_]:
        """Cells with head on both sides in their row, which takes in cavities that are open to the air."""
        from_right, from_left = (np.logical_or.accumulate(self.inside[..., ::way], axis=2) for way in (1, -1))
        return np.asarray(from_right & from_left[..., ::-1])


def _solid(tissue: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the large connected parts of `tissue`, with the holes of each slice filled."""
    labels, _ = ndimage.label(ndimage.binary_fill_holes(tissue, IN_PLANE))
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    # A blank slice can cut the head in two, so more than the largest part is kept.
    return np.asarray(sizes > 0.1 * sizes.max())[labels]
