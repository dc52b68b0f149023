"""What a caller sends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

from neurorad.core.layout import UNSTATED, Layout
from neurorad.core.timeseries import TimeSeries
from neurorad.core.volume import Mask, Volume

if TYPE_CHECKING:
    from nibabel.spatialimages import SpatialImage

# A file, a folder, a zip, a list of files, or an image in memory.
ImageSource: TypeAlias = (
    "str | PathLike[str] | Sequence[str | PathLike[str]] | SpatialImage | Volume | Mask | TimeSeries"
)

# A number in the bundle's unit, text such as "126 mg/dL", or None for a value that was not measured.
Clinical: TypeAlias = Mapping[str, float | str | None]


@dataclass(frozen=True, eq=False)
class Study:
    """The images of one request, not yet read."""

    flair: ImageSource
    mask: "ImageSource | None" = None
    layout: Layout = UNSTATED  # of whichever images are pictures
