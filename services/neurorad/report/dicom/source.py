"""The scan that results refer to, with a header that is fit to copy."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from neurorad.core.geometry import Geometry
from neurorad.formats.dicom.parse import parse
from neurorad.formats.dicom.quiet import DAMAGED
from neurorad.formats.dicom.stack import Stack
from neurorad.formats.files import Opener, refusing

# A PACS files a result by these, so they are copied as they are, even past the standard's lengths.
_IDENTITY = ("PatientName", "PatientID", "StudyInstanceUID", "AccessionNumber", "StudyID")
_FORMS = {
    "PatientBirthDate": r"\d{8}",
    "PatientSex": "[MFO]",
    "PatientAge": r"\d{3}[DWMY]",
    "StudyDate": r"\d{8}",
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?",
}


class Plane(NamedTuple):
    sop_uid: str
    frame: int  # from 1


@dataclass(frozen=True, eq=False)
class Source:
    header: Dataset  # of one of its images
    geometry: Geometry | None = None  # None if its slices form no volume
    planes: tuple[Plane, ...] = ()  # where each slice of `geometry` comes from

    @classmethod
    def of(cls, stack: Stack) -> Self:
        frames = [repeats[0] for repeats in stack.slices]
        planes = tuple(Plane(frame.instance_uid, frame.index + 1) for frame in frames)
        return cls(read_header(frames[0].pixels.opener), stack.geometry, planes)

    @property
    def frame_of_reference(self) -> str:
        return text(self.header, "FrameOfReferenceUID")

    def study(self) -> Dataset:
        """Return the patient and study attributes. One that is absent or malformed is left empty."""
        study = Dataset()
        study.SpecificCharacterSet = "ISO_IR 192"
        for keyword in (*_IDENTITY, "ReferringPhysicianName"):
            setattr(study, keyword, text(self.header, keyword))
        for keyword in _FORMS:
            setattr(study, keyword, valid(self.header, keyword))
        for keyword in ("IssuerOfPatientID", "StudyDescription"):
            if value := text(self.header, keyword):
                setattr(study, keyword, value)
        study.StudyInstanceUID = study.StudyInstanceUID or self._invented("study")
        return study

    def image(self, sop_uid: str = "") -> Dataset:
        """Return what is needed to cite one of the images."""
        image = Dataset()
        image.StudyInstanceUID = text(self.header, "StudyInstanceUID") or self._invented("study")
        image.SeriesInstanceUID = text(self.header, "SeriesInstanceUID") or self._invented("series")
        image.FrameOfReferenceUID = self.frame_of_reference or self._invented("frame of reference")
        image.SOPClassUID = text(self.header, "SOPClassUID")
        image.SOPInstanceUID = sop_uid or text(self.header, "SOPInstanceUID")
        return image

    def _invented(self, purpose: str) -> str:
        """Return a UID that is the same in every object and revision."""
        known = [text(self.header, keyword) for keyword in ("PatientID", "SeriesInstanceUID")]
        return generate_uid(entropy_srcs=[purpose, *known])


def read_header(opener: Opener) -> Dataset:
    with refusing(DAMAGED), opener() as stream:
        return parse(stream, all_groups=True).header


def text(header: Dataset, keyword: str) -> str:
    """Return a value as one line, or nothing if it cannot be decoded."""
    with suppress(Exception):  # pydicom converts on first use, and fails with any kind of error
        value = header.get(keyword) or ""
        joined = " ".join(map(str, value)) if header[keyword].VM > 1 else str(value)
        return re.sub(r"[\x00-\x1f\x7f]", "", joined).strip()
    return ""


def valid(header: Dataset, keyword: str) -> str:
    """Return a date, time, sex or age if it has the standard's form, and otherwise nothing."""
    value = text(header, keyword)
    if not re.fullmatch(_FORMS[keyword], value, re.ASCII):
        return ""
    if keyword.endswith("Date"):
        try:
            datetime.strptime(value, "%Y%m%d")
        except ValueError:
            return ""
    return value
