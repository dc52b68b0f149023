"""What preprocessing hands to the later stages."""

from dataclasses import dataclass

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

    image: Volume  # float32; air is 0 and typical brain is 1
    head: Head
    source: Geometry  # the input's own grid, which the mask returns to
    mask: Mask | None = None  # supplied by the user, on the grid of `image`
    concerns: tuple[str, ...] = ()  # failed quality checks; each withholds the risk
    notes: tuple[str, ...] = ()  # how the input was read, such as which series; these withhold nothing
