"""Reading any valid image, without judging whether a model can use it."""

from neurorad.core.layout import Layout, Spacing
from neurorad.core.study import ImageSource
from neurorad.core.timeseries import TimeSeries
from neurorad.core.volume import Volume
from neurorad.formats.images import Purpose, load


def read(source: ImageSource, spacing: Spacing = None, slice_order: str | None = None) -> Volume | TimeSeries:
    """Return the image in `source`, in its own axis order, or raise InputError with the cause.

    `source` is a NIfTI or NRRD file; DICOM files or pictures of slices as a folder, a zip or a list; or an
    image in memory. From a DICOM study with several series, the FLAIR is read. Pictures need `spacing`
    (width, height and slice distance in mm) and `slice_order` ("foot-to-head" or "head-to-foot"); without
    both, their Volume is `nominal`.
    """
    layout = Layout.parse(spacing, slice_order)
    reading = load(source, Purpose(over_time=True))
    return reading.image if isinstance(reading.image, TimeSeries) else reading.volume(layout)
