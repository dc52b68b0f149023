"""What a DICOM file's header says about its frames. No pixel is read here."""

from dataclasses import dataclass, field
from enum import StrEnum
from io import SEEK_END
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset

from neurorad.core.errors import InputError
from neurorad.formats.dicom.pixels import Encoding, StoredPixels
from neurorad.formats.dicom.quiet import DAMAGED, quiet_pydicom
from neurorad.formats.files import Opener

_PIXEL_DATA = 0x7FE00010
_FLOAT_PIXEL_DATA = (0x7FE00008, 0x7FE00009)
_TRAILING_GROUPS = (0x7FE1, 0xFFFA, 0xFFFC)  # vendors' raw data, signatures and padding
_UNDEFINED_LENGTH = 0xFFFFFFFF
_MAX_ELEMENT_BYTES = 2**28
_MR_IMAGES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)


class NotASlice(StrEnum):
    """An object that is passed over, as a message names it when there is nothing else."""

    SEGMENTATION = "a DICOM SEG, which this version does not read"
    LOCALIZER = "a localizer"
    PICTURE = "colour images or screenshots"
    NO_PIXELS = "DICOM objects without pixels"


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice: a classic file, or a frame of an enhanced one. Directions are DICOM's LPS."""

    series: tuple[str, str] = field(repr=False)  # series UID and patient id, only to tell series apart
    pixels: StoredPixels
    index: int  # among the file's frames
    position_mm: NDArray[np.float64]  # of the first pixel's centre
    orientation: NDArray[np.float64]  # unit vectors along a row, then down a column
    spacing_mm: NDArray[np.float64]  # between rows, then between columns
    slope: float
    intercept: float


def read_frames(opener: Opener) -> list[Frame] | NotASlice:
    """Return the slices in one file, or why it has none."""
    with quiet_pydicom(), opener() as stream:
        syntax = _read_syntax(stream)
        header, span = _read_header(stream, syntax)
        sop_class, image_type = header.get("SOPClassUID"), header.get("ImageType") or ()
        if span is None:
            return NotASlice.NO_PIXELS
        if sop_class == uid.SegmentationStorage or header.get("Modality") == "SEG":
            return NotASlice.SEGMENTATION
        if "LOCALIZER" in image_type:
            return NotASlice.LOCALIZER
        if "MOSAIC" in image_type:
            raise InputError("The series is a Siemens mosaic, as fMRI and diffusion are; give a 3-D series.")
        placed = "ImagePositionPatient" in header or "PerFrameFunctionalGroupsSequence" in header
        if header.SamplesPerPixel == 3 or not (placed or sop_class in _MR_IMAGES):
            return NotASlice.PICTURE
        return _frames(header, StoredPixels(opener, *span, _encoding(header, syntax)))


def _read_syntax(stream: IO[bytes]) -> uid.UID | None:
    if stream.read(132)[128:] != b"DICM":
        stream.seek(0)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)  # type: ignore[arg-type]
    syntax: uid.UID | None = meta.get("TransferSyntaxUID")
    if syntax and (not syntax.is_transfer_syntax or syntax.is_deflated):
        raise InputError("A DICOM file has a deflated or private encoding; export the series uncompressed.")
    return syntax


def _read_header(stream: IO[bytes], syntax: uid.UID | None) -> tuple[Dataset, tuple[int, int] | None]:
    """Return the header, and the offset and length of the pixel data, if any."""
    stopped_at = []

    def stop(tag: int, vr: str | None, length: int) -> bool:
        if 0 < int(tag) < _FLOAT_PIXEL_DATA[0]:  # a run of zeros would parse as endless empty elements
            if _MAX_ELEMENT_BYTES < length < _UNDEFINED_LENGTH:
                raise InputError(DAMAGED)
            return False
        stopped_at.append((int(tag), 8 if vr is None else 12, length))
        return True

    implicit, little = (syntax.is_implicit_VR, syntax.is_little_endian) if syntax else (True, True)
    header = read_dataset(stream, implicit, little, stop_when=stop)  # type: ignore[arg-type]
    if not stopped_at:
        _require_whole(header, stream)
        return header, None
    tag, tag_bytes, length = stopped_at[-1]
    if tag == _PIXEL_DATA:
        return header, (stream.tell() + tag_bytes, length)
    if tag in _FLOAT_PIXEL_DATA:
        raise InputError("A DICOM file holds floating-point pixels, as a parametric map does; give the scan.")
    if tag >> 16 in _TRAILING_GROUPS:
        return header, None
    raise InputError(DAMAGED)  # a wrong length has led the parser astray


def _require_whole(header: Dataset, stream: IO[bytes]) -> None:
    """Tell a slice that was cut off before its pixels from an object that never had any."""
    last = header.get_item(max(header.keys())) if header else None
    if last is None or (
        isinstance(last, RawDataElement)
        and last.length != _UNDEFINED_LENGTH
        and last.value_tell + last.length != stream.seek(0, SEEK_END)
    ):
        raise InputError(DAMAGED)


def _encoding(header: Dataset, syntax: uid.UID | None) -> Encoding:
    if header.PhotometricInterpretation != "MONOCHROME2" or "ModalityLUTSequence" in header:
        raise InputError("The series stores inverted or looked-up grey values; export the scanner's images.")
    if header.BitsAllocated not in (8, 16, 32) or min(header.Rows, header.Columns) < 1:
        raise InputError(DAMAGED)
    return Encoding(
        syntax=str(syntax or uid.ImplicitVRLittleEndian),
        shape=(int(header.get("NumberOfFrames") or 1), int(header.Rows), int(header.Columns)),
        bits_allocated=int(header.BitsAllocated),
        bits_stored=int(header.BitsStored),
        signed=bool(header.PixelRepresentation),
    )


def _frames(header: Dataset, pixels: StoredPixels) -> list[Frame]:
    series = str(header.get("SeriesInstanceUID")), str(header.get("PatientID"))
    shared = header.get("SharedFunctionalGroupsSequence") or ()
    per_frame = header.get("PerFrameFunctionalGroupsSequence") or [header]
    if len(per_frame) != pixels.encoding.shape[0]:
        raise InputError("A multi-frame DICOM file does not place each of its frames; export it again.")

    def group(own: Dataset, sequence: str) -> Dataset:
        """Find an enhanced file's functional group; a classic file keeps the same tags at the top."""
        if own is header:
            return header
        return next((item for groups in (own, *shared) for item in groups.get(sequence) or ()), header)

    frames = []
    for index, own in enumerate(per_frame):
        position = _numbers(group(own, "PlanePositionSequence"), "ImagePositionPatient", 3)
        axes = _numbers(group(own, "PlaneOrientationSequence"), "ImageOrientationPatient", 6).reshape(2, 3)
        spacing = _numbers(group(own, "PixelMeasuresSequence"), "PixelSpacing", 2)
        rescale = group(own, "PixelValueTransformationSequence")
        (slope,) = _numbers(rescale, "RescaleSlope", 1, default=1)
        (intercept,) = _numbers(rescale, "RescaleIntercept", 1, default=0)
        lengths = np.linalg.norm(axes, axis=1, keepdims=True)
        if np.abs(lengths - 1).max() > 0.01 or spacing.min() <= 0 or slope == 0:
            raise InputError(
                "A DICOM file has an impossible orientation, spacing or rescale; export it again."
            )
        frames.append(Frame(series, pixels, index, position, axes / lengths, spacing, slope, intercept))
    return frames


def _numbers(dataset: Dataset, keyword: str, count: int, default: Any = None) -> NDArray[np.float64]:
    value = dataset.get(keyword)
    numbers = np.array(default if value in (None, "") else value, np.float64, ndmin=1)
    if numbers.shape != (count,) or not np.abs(numbers).max() < 1e30:
        raise InputError(f"A DICOM file has no usable {keyword}; export the scanner's original series.")
    return numbers
