"""What a DICOM file's header says about its frames. No pixel is read here."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from math import ceil, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset

from neurorad.core.errors import InputError
from neurorad.formats.dicom.parse import Groups, Parsed, frame_groups, hint, numbers
from neurorad.formats.dicom.pixels import Encoding, StoredPixels
from neurorad.formats.dicom.quiet import DAMAGED
from neurorad.formats.dicom.siemens import read_mosaic
from neurorad.formats.files import Opener

MR_IMAGES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)


class NotASlice(StrEnum):
    """An object that is passed over, as a message names it when there is nothing else."""

    LOCALIZER = "a localizer"
    PICTURE = "colour images or screenshots"
    HOLLOW = "MR images without pixels"
    NO_PIXELS = "DICOM objects without pixels, or with floating-point ones"


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice: a classic file, a frame of an enhanced one or a tile of a mosaic. Directions are LPS."""

    instance_uid: str = field(repr=False)
    pixels: StoredPixels
    index: int  # among the file's frames
    corner: tuple[int, int]  # first row and column in that frame; not 0 in a mosaic
    shape: tuple[int, int]  # rows, columns
    position_mm: NDArray[np.float64]  # of the first pixel's centre
    orientation: NDArray[np.float64]  # unit vectors along a row, then down a column
    spacing_mm: NDArray[np.float64]  # between rows, then between columns
    slope: float
    intercept: float
    echo_ms: float
    moment: tuple[float, ...]  # sorts the frames at one position by time

    def of(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Return this frame's part of its file's decoded pixels."""
        (top, left), (rows, columns) = self.corner, self.shape
        return stored[self.index, top : top + rows, left : left + columns]


def is_segmentation(header: Dataset) -> bool:
    return bool(header.get("SOPClassUID") == uid.SegmentationStorage or header.get("Modality") == "SEG")


def read_frames(parsed: Parsed, opener: Opener) -> list[Frame] | NotASlice:
    """Return the slices in one file, or why it has none."""
    header, syntax, span = parsed
    is_mr, image_type = header.get("SOPClassUID") in MR_IMAGES, header.get("ImageType") or ()
    if span is None:
        return NotASlice.HOLLOW if is_mr else NotASlice.NO_PIXELS
    if "LOCALIZER" in image_type:
        return NotASlice.LOCALIZER
    placed = "ImagePositionPatient" in header or "PerFrameFunctionalGroupsSequence" in header
    if header.SamplesPerPixel == 3 or not (placed or is_mr):
        return NotASlice.PICTURE

    pixels = StoredPixels(opener, *span, _encoding(header, syntax))
    groups = list(frame_groups(header))
    if len(groups) != pixels.encoding.shape[0]:
        raise InputError("A multi-frame DICOM file does not place each of its frames; export it again.")
    frames = [_frame(own, index, pixels) for index, own in enumerate(groups)]
    return _tiles(frames[0], header) if "MOSAIC" in image_type else frames


def _encoding(header: Dataset, syntax: uid.UID) -> Encoding:
    if header.PhotometricInterpretation != "MONOCHROME2" or "ModalityLUTSequence" in header:
        raise InputError("The series stores inverted or looked-up grey values; export the scanner's images.")
    bits, rows, columns = int(header.BitsAllocated), int(header.Rows), int(header.Columns)
    if min(rows, columns) < 1 or not (bits in (8, 16, 32) or (bits == 1 and is_segmentation(header))):
        raise InputError(DAMAGED)
    return Encoding(
        syntax=str(syntax),
        shape=(int(header.get("NumberOfFrames") or 1), rows, columns),
        bits_allocated=bits,
        bits_stored=int(header.BitsStored),
        signed=bool(header.PixelRepresentation),
    )


def _frame(groups: Groups, index: int, pixels: StoredPixels) -> Frame:
    header = groups.header
    axes = numbers(groups.find("PlaneOrientationSequence"), "ImageOrientationPatient", 6).reshape(2, 3)
    spacing = numbers(groups.find("PixelMeasuresSequence"), "PixelSpacing", 2)
    rescale = groups.find("PixelValueTransformationSequence")
    (slope,) = numbers(rescale, "RescaleSlope", 1, default=1)
    (intercept,) = numbers(rescale, "RescaleIntercept", 1, default=0)
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    if np.abs(lengths - 1).max() > 0.01 or spacing.min() <= 0 or slope == 0:
        raise InputError("A DICOM file has an impossible orientation, spacing or rescale; export it again.")
    return Frame(
        instance_uid=str(header.get("SOPInstanceUID")),
        pixels=pixels,
        index=index,
        corner=(0, 0),
        shape=pixels.encoding.shape[1:],
        position_mm=numbers(groups.find("PlanePositionSequence"), "ImagePositionPatient", 3),
        orientation=axes / lengths,
        spacing_mm=spacing,
        slope=slope,
        intercept=intercept,
        echo_ms=hint(groups.find("MREchoSequence"), "EffectiveEchoTime", "EchoTime"),
        moment=(
            hint(groups.find("FrameContentSequence"), "TemporalPositionIndex", "TemporalPositionIdentifier"),
            hint(header, "AcquisitionNumber"),
            hint(header, "InstanceNumber"),
            index,
        ),
    )


def _tiles(whole: Frame, header: Dataset) -> list[Frame]:
    """Cut a mosaic up. Its stated position is that of one large slice with the first tile's centre."""
    mosaic = read_mosaic(header)
    across = ceil(sqrt(mosaic.tiles))
    (rows, spare_rows), (columns, spare_columns) = (divmod(size, across) for size in whole.shape)
    if spare_rows or spare_columns:
        raise InputError(DAMAGED)
    margin_mm = np.subtract(whole.shape, (rows, columns)) / 2 * whole.spacing_mm
    first_mm = whole.position_mm + margin_mm @ whole.orientation[::-1]
    normal = np.cross(*whole.orientation)
    step_mm = np.sign(normal @ mosaic.normal) * normal * numbers(header, "SpacingBetweenSlices", 1)
    return [
        replace(
            whole,
            corner=(tile // across * rows, tile % across * columns),
            shape=(rows, columns),
            position_mm=first_mm + tile * step_mm,
        )
        for tile in range(mosaic.tiles)
    ]
