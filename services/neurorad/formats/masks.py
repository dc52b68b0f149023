"""Reading the label image that goes with a scan."""

from neurorad.core.errors import InputError
from neurorad.core.layout import UNSTATED, Layout, SliceOrder
from neurorad.core.study import ImageSource
from neurorad.core.volume import Volume
from neurorad.formats.images import Purpose, load


def read_labels(
    source: ImageSource, scan: Volume, layout: Layout = UNSTATED, frame_of_reference: str = ""
) -> Volume:
    """Return a mask's labels, placed so that `Mask.drawn` can put them on `scan`.

    Pictures have no place of their own, so they take the scan's axial slices one for one.
    """
    reading = load(source, Purpose(mask_of=scan.geometry))
    if frame_of_reference and reading.frame_of_reference not in ("", frame_of_reference):
        raise InputError(
            "The mask has another DICOM frame of reference than the scan, so it was drawn on another "
            "examination; give this scan's mask."
        )
    labels = reading.volume(Layout(slice_order=layout.slice_order))
    if not labels.nominal:
        return labels
    if not (layout.slice_order or scan.nominal):
        raise InputError(f"Pictures do not say which way their slices run; give {' or '.join(SliceOrder)}.")
    grid = scan.geometry.axial()
    if labels.geometry.shape != grid.shape:
        raise InputError(
            f"The pictures are {labels.geometry.size_text} but the scan's axial slices are {grid.size_text}; "
            "give one picture of the same size for every slice, blank ones too."
        )
    return Volume(labels.axial().voxels, grid)
