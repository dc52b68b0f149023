"""The slices that the network is shown, the same in training and in service."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neurorad.core.manifest import SegmenterSettings
from neurorad.core.resample import Axis, axes_of, resample
from neurorad.core.scan import Scan

MAX_INTENSITY = 4.0  # times typical brain; only fat and artefacts are brighter


@dataclass(frozen=True)
class View:
    """A grid round the head with the network's pixel size. Thick slices are kept as they were scanned."""

    native: list[Axis]
    axes: list[Axis]

    @classmethod
    def of(cls, scan: Scan, settings: SegmenterSettings) -> Self:
        native = axes_of(scan.image.geometry)
        low, high = scan.head.low_mm, scan.head.high_mm
        slices = native[0]
        if slices.step_mm < settings.min_slice_mm:
            slices = Axis.covering(low[0], high[0], settings.min_slice_mm)
        plane = (Axis.covering(low[i], high[i], settings.pixel_mm, settings.size_multiple) for i in (1, 2))
        return cls(native, [slices, *plane])

    def image(self, scan: Scan) -> NDArray[np.float32]:
        return np.clip(self.from_native(scan.image.voxels), 0, MAX_INTENSITY)

    def from_native(self, voxels: NDArray[Any]) -> NDArray[np.float32]:
        return resample(voxels, self.native, self.axes)

    def to_native(self, voxels: NDArray[np.float32]) -> NDArray[np.float32]:
        return resample(voxels, self.axes, self.native)


def channel_offsets(step_mm: float, settings: SegmenterSettings) -> NDArray[np.intp]:
    """Return which slices are a slice's input channels, counted from it."""
    reach = max(1, round(settings.context_mm / step_mm))
    return np.array([-reach, 0, reach] if settings.context_mm else [0], np.intp)
