"""From the caller's files to the scan that every later stage works on."""

from neurorad.core.bundle import Bundle
from neurorad.core.errors import InputError, LimitError
from neurorad.core.limits import MAX_FIELD_OF_VIEW_MM
from neurorad.core.resample import Axis, axes_of
from neurorad.core.scan import Scan
from neurorad.core.study import ImageSource, Study
from neurorad.core.volume import Mask, Volume
from neurorad.formats.images import read
from neurorad.preprocessing.head import Outline
from neurorad.preprocessing.levels import grey_levels

_MIN_WIDTH_MM = 60.0


def preprocess(bundle: Bundle, study: Study) -> Scan:
    """Read and prepare a study. Every bundle of this format version asks for the same preparation."""
    return read_scan(study)


def read_scan(study: Study) -> Scan:
    flair = _read("FLAIR", study.flair)
    return prepare(flair, None if study.mask is None else _read("mask", study.mask))


def prepare(flair: Volume, labels: Volume | None = None) -> Scan:
    """Return `flair` in axial order with air at 0 and typical brain at 1, and `labels` as its mask."""
    flair.require_finite("FLAIR")
    axial = flair.axial()
    axes = axes_of(axial.geometry)
    _check_size(axes)
    mask = None if labels is None else Mask.drawn(labels, axial.geometry)

    voxels = grey_levels(axial.voxels)
    outline = Outline.find(voxels, axes)
    voxels -= outline.air
    voxels /= outline.brain - outline.air
    concerns = (
        ()
        if outline.reaches_vertex
        else ("The scan ends below the top of the head, so lesions may be missing; send the whole series.",)
    )
    return Scan(Volume(voxels, axial.geometry), outline.head, flair.geometry, mask, concerns)


def _read(name: str, source: ImageSource) -> Volume:
    try:
        return read(source)
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error


def _check_size(axes: list[Axis]) -> None:
    height, length, width = (axis.count * axis.step_mm for axis in axes)
    size = f"The FLAIR's header gives a field of view of {width:.4g} x {length:.4g} x {height:.4g} mm"
    if max(height, length, width) > MAX_FIELD_OF_VIEW_MM:
        raise LimitError(f"{size}, past the limit of {MAX_FIELD_OF_VIEW_MM:g} mm; check its voxel size.")
    if min(length, width) < _MIN_WIDTH_MM:
        raise InputError(
            f"{size}, too small for a head; check its voxel size and that no slices are missing."
        )
