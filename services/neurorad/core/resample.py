"""Changing voxel size along the array's own axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neurorad.core.geometry import Geometry


@dataclass(frozen=True)
class Axis:
    """Evenly spaced samples, in millimetres from the first voxel of the scan."""

    count: int
    step_mm: float
    start_mm: float = 0.0

    @classmethod
    def covering(cls, low_mm: float, high_mm: float, step_mm: float, multiple: int = 1) -> Self:
        """Return samples centred on a span, as many as fill it, rounded up to a `multiple`."""
        count = multiple * ceil(max(1, round((high_mm - low_mm) / step_mm)) / multiple)
        return cls(count, step_mm, (low_mm + high_mm - (count - 1) * step_mm) / 2)

    def respaced(self, step_mm: float) -> Self:
        """Return samples over the same span at another step."""
        low_mm = self.start_mm - self.step_mm / 2
        return self.covering(low_mm, low_mm + self.count * self.step_mm, step_mm)

    @property
    def positions_mm(self) -> NDArray[np.float64]:
        return self.start_mm + self.step_mm * np.arange(self.count, dtype=np.float64)


def axes_of(geometry: Geometry) -> list[Axis]:
    """Return a scan's slice, row and column axes.

    Steps are snapped to 0.1 micrometre, so that the rounding of a header's numbers changes no result.
    The cut is at 0.37 because real spacings such as 0.46875 lie exactly on a half.
    """
    steps = (max(1, floor(step * 1e4 + 0.63)) / 1e4 for step in geometry.spacing_mm)
    return [Axis(count, step) for count, step in zip(geometry.shape, steps, strict=True)]


def resample(voxels: NDArray[Any], old: Sequence[Axis], new: Sequence[Axis]) -> NDArray[np.float32]:
    """Return `voxels` at new samples: linear where they get finer, averaged where they get coarser.

    A sample that reaches over the edge uses the part inside, and one wholly outside is 0.
    """
    # Shrinking axes go first, which keeps the arrays between the steps small.
    for axis in sorted(range(voxels.ndim), key=lambda axis: new[axis].count / old[axis].count):
        if old[axis] != new[axis]:
            voxels = _resample_axis(voxels, axis, old[axis], new[axis])
    return voxels.astype(np.float32, copy=False)


def _resample_axis(voxels: NDArray[Any], axis: int, old: Axis, new: Axis) -> NDArray[np.float32]:
    centres = ((new.positions_mm - old.start_mm) / old.step_mm)[:, None]
    half = max(1.0, new.step_mm / old.step_mm) / 2
    taps = np.floor(centres - half + 0.5).astype(np.intp) + np.arange(ceil(2 * half) + 1)
    overlap = np.minimum(taps + 0.5, centres + half) - np.maximum(taps - 0.5, centres - half)
    overlap[(overlap < 1e-9) | (taps < 0) | (taps >= old.count)] = 0
    weights = (overlap / np.maximum(overlap.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)
    along_axis = [-1 if other == axis else 1 for other in range(voxels.ndim)]
    result = np.zeros([*voxels.shape[:axis], new.count, *voxels.shape[axis + 1 :]], np.float32)
    for tap, weight in zip(taps.T, weights.T, strict=True):
        term = voxels.take(tap, axis, mode="clip").astype(np.float32, copy=False)
        term *= weight.reshape(along_axis)
        result += term
    return result
