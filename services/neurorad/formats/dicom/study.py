"""Sorting DICOM files into series, from their headers alone."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset

from neurorad.core.errors import InputError, LimitError
from neurorad.core.limits import MAX_FRAMES
from neurorad.core.protocol import Protocol
from neurorad.formats.dicom.headers import Frame, NotASlice, is_segmentation, read_frames
from neurorad.formats.dicom.parse import hint, parse
from neurorad.formats.dicom.protocol import read_protocol
from neurorad.formats.dicom.quiet import DAMAGED, quiet_pydicom
from neurorad.formats.files import Opener, refusing

_MAX_LOCALIZERS_A_PLANE = 12


class Identity(NamedTuple):
    """What tells series apart. None of it may reach a message or a log."""

    patient_id: str
    study_uid: str
    series_uid: str


@dataclass(eq=False)
class Series:
    identity: Identity = field(repr=False)
    frame_of_reference: str = field(repr=False)  # empty if not stated
    number: int  # as the scanner's console shows it; 0 if not stated
    protocol: Protocol
    is_segmentation: bool
    frames: list[Frame] = field(default_factory=list, repr=False)
    fault: str = ""  # why one of its files cannot be used, which matters only if this series is wanted

    @property
    def label(self) -> str:
        return f"series {self.number}" if self.number else "an unnumbered series"


@dataclass(frozen=True)
class Survey:
    series: list[Series]
    passed_over: Counter[NotASlice]


def survey(openers: Iterable[Opener]) -> Survey:
    """Return the series of slices among DICOM files. A file too damaged to name its series is refused."""
    found: dict[Identity, Series] = {}
    passed_over: Counter[NotASlice] = Counter()
    count = 0
    for opener in openers:
        with quiet_pydicom(), opener() as stream:
            parsed = parse(stream)
            try:
                with refusing(DAMAGED):
                    frames = read_frames(parsed, opener)
            except InputError as error:
                _series_of(parsed.header, found).fault = str(error)
                continue
            if isinstance(frames, NotASlice):
                passed_over[frames] += 1
                continue
            _series_of(parsed.header, found).frames += frames
        if (count := count + len(frames)) > MAX_FRAMES:
            raise LimitError(f"The input holds more than {MAX_FRAMES:,} slices; give one series only.")

    for series in found.values():
        if series.frames and not series.is_segmentation:
            series.frames = _without_localizers(series.frames)
            if not series.frames:
                passed_over[NotASlice.LOCALIZER] += 1
    return Survey([series for series in found.values() if series.frames or series.fault], passed_over)


def _series_of(header: Dataset, found: dict[Identity, Series]) -> Series:
    keywords = "PatientID", "StudyInstanceUID", "SeriesInstanceUID"
    identity = Identity(*(str(header.get(keyword) or "") for keyword in keywords))
    if identity not in found:
        number = hint(header, "SeriesNumber")
        found[identity] = Series(
            identity,
            str(header.get("FrameOfReferenceUID") or ""),
            int(number) if number < 100_000 else 0,
            read_protocol(header),
            is_segmentation(header),
        )
    return found[identity]


def _without_localizers(frames: list[Frame]) -> list[Frame]:
    """Drop localizers that no tag marks: a few images across a stack, or a series in several planes."""
    axes = np.array([frame.orientation for frame in frames])
    normals = np.cross(axes[:, 0], axes[:, 1])
    commonest = np.linalg.eigh(normals.T @ normals).eigenvectors[:, -1]
    main = normals[np.abs(normals @ commonest).argmax()]
    kept = [frame for frame, normal in zip(frames, normals, strict=True) if abs(normal @ main) > 0.7]
    if len(frames) - len(kept) <= min(3, len(kept) / 3):
        return kept
    return [] if len(kept) <= _MAX_LOCALIZERS_A_PLANE else frames
