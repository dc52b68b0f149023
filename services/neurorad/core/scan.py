"""What preprocessing hands to the later stages."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurorad.core.geometry import Geometry, Triple
from neurorad.core.volume import Mask, Volume


@dataclass(frozen=True)
class Head:
    """Where the head is, in millimetres from the first voxel along (slice, row, column)."""

    low_mm: Triple
    high_mm: Triple
    centre_mm: Triple


@dataclass(frozen=True, eq=False)
class Scan:
    """A checked FLAIR in axial order at its own resolution. It holds no identifier."""

    levels: Volume  # uint16 where that loses nothing, which halves what is sent and held; or float32
    head: Head
    source: Geometry  # the input's own grid, which the mask returns to
    mask: Mask | None = None  # supplied by the user, on the grid of `levels`
    concerns: tuple[str, ...] = ()  # failed quality checks; each withholds the risk
    notes: tuple[str, ...] = ()  # how the input was read, such as which series; these withhold nothing
    air: float = 0.0  # among the levels
    brain: float = 1.0

    @cached_property
    def image(self) -> Volume:
        """The scan in float32, with air at 0 and typical brain at 1."""
        voxels = np.subtract(self.levels.voxels, np.float32(self.air), dtype=np.float32)
        voxels /= np.float32(self.brain - self.air)
        return Volume(voxels, self.levels.geometry, self.levels.nominal, self.levels.pictures)
