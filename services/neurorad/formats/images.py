"""Reading an image from whatever a caller has.

Each reader is imported where it is used: nibabel and pydicom take most of a second to load.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import IO, cast
from zipfile import ZipFile, ZipInfo

from neurorad.core.errors import InputError
from neurorad.core.geometry import Geometry
from neurorad.core.layout import UNSTATED, Layout
from neurorad.core.protocol import Contrast, Protocol
from neurorad.core.study import ImageSource
from neurorad.core.timeseries import TimeSeries
from neurorad.core.volume import Mask, Volume
from neurorad.formats.files import WANTED, Opener, list_files, opener_of, refusing, zip_members
from neurorad.formats.kinds import Kind
from neurorad.formats.nifti import from_nibabel, read_nifti
from neurorad.formats.pictures import laid_out, read_pictures
from neurorad.formats.selection import File, select, select_paths, sniff


@dataclass(frozen=True)
class Purpose:
    """What the caller will do with the image, which decides among several in one input."""

    contrast: Contrast = Contrast.FLAIR  # the series to pick from a DICOM study
    over_time: bool = False  # otherwise a time series is refused, before its voxels are read
    mask_of: Geometry | None = None


@dataclass(frozen=True, eq=False)
class Reading:
    """An image, with what only DICOM says about it."""

    image: Volume | TimeSeries
    protocol: Protocol | None = None
    frame_of_reference: str = field(default="", repr=False)
    notes: tuple[str, ...] = ()

    def volume(self, layout: Layout = UNSTATED) -> Volume:
        if isinstance(self.image, TimeSeries):
            raise InputError("The image is 4-D, as a time series is; give one 3-D volume.")
        return laid_out(self.image, layout)


def read(source: ImageSource, layout: Layout = UNSTATED) -> Volume:
    """Return the 3-D image in `source`, in its own axis order, or raise InputError with the cause."""
    return load(source, Purpose()).volume(layout)


def load(source: ImageSource, purpose: Purpose) -> Reading:
    """Read files, told apart by their content, or an image in memory."""
    if isinstance(source, Volume | TimeSeries):
        return Reading(source)
    if isinstance(source, Mask):
        return Reading(source.to_labels())
    if (found := files_in(source)) is not None:
        with _opened(found) as files:
            return _read_files(files, purpose)

    from nibabel.spatialimages import SpatialImage

    if isinstance(source, SpatialImage):
        return Reading(from_nibabel(source, purpose.over_time))
    raise InputError(
        f"An object of type {type(source).__name__} is not an image with a geometry; give a path, a nibabel "
        "image or a Volume."
    )


def files_in(source: ImageSource) -> list[File[Path]] | None:
    """Return the files that hold the image, in order, or None if `source` names no files."""
    paths = [source] if isinstance(source, str | PathLike) else source
    if isinstance(paths, Sequence) and all(isinstance(path, str | PathLike) for path in paths):
        return select_paths((path, path) for path in list_files(paths))
    return None


@contextmanager
def dicom_files(source: ImageSource) -> Iterator[list[Opener]]:
    """Yield the DICOM files that `read` would choose a series from; none if it would read another format."""
    with _opened(files_in(source) or []) as files:
        yield [file.handle for file in files if file.kind is Kind.DICOM]


@contextmanager
def _opened(found: list[File[Path]]) -> Iterator[list[File[Opener]]]:
    """Read a lone zip's members in place. Nothing is extracted, so their names cannot lead anywhere."""
    if [file.kind for file in found] != [Kind.ZIP]:
        yield [File(name, kind, opener_of(path)) for name, kind, path in found]
        return
    with opener_of(found[0].handle)() as stream:
        with refusing("The zip is cut off or damaged; pack and send it again."):
            archive = ZipFile(stream)
            files: list[File[Opener]] = []
            for member in zip_members(archive):
                open_member = partial(_open_member, archive, member)
                files.append(File(PurePosixPath(member.filename), sniff(open_member), open_member))
        yield select(files)


def _open_member(archive: ZipFile, member: ZipInfo) -> IO[bytes]:
    # A DICOM header is read a few bytes at a time, which zipfile alone does slowly.
    return io.BufferedReader(cast(io.RawIOBase, archive.open(member)))


def _read_files(files: list[File[Opener]], purpose: Purpose) -> Reading:
    kinds, openers = {file.kind for file in files}, [file.handle for file in files]
    if Kind.BROKEN_DICOM in kinds:
        raise InputError("A DICOM file is cut off or damaged at its start; copy or export the series again.")
    match next((kind for kind in Kind if kind in kinds), Kind.EMPTY):
        case Kind.DICOM:
            return _read_dicom(openers, purpose)
        case Kind.NIFTI | Kind.NRRD if len(files) > 1:
            raise InputError(
                f"The input holds {len(files)} {' and '.join(sorted(kinds))} files; give only one."
            )
        case Kind.NIFTI:
            return Reading(read_nifti(openers[0], purpose.over_time))
        case Kind.NRRD:
            from neurorad.formats.nrrd import read_nrrd

            return Reading(read_nrrd(openers[0]))
        case Kind.PICTURE:
            return Reading(read_pictures(openers, as_mask=purpose.mask_of is not None))
        case Kind.ZIP:
            raise InputError("The input holds several zips, or a zip inside a zip; give one study's files.")
        case Kind.BROKEN_GZIP:
            raise InputError("The compressed file is cut off or damaged; copy or export it again.")
        case Kind.EMPTY if Kind.UNKNOWN not in kinds:
            raise InputError(f"The input is empty; {WANTED}.")
        case Kind.EMPTY | Kind.UNKNOWN:
            raise InputError(f"The input is not an image in a known format; {WANTED}.")
        case kind:
            raise InputError(f"The input is {kind}, which this version does not read; {WANTED}.")


def _read_dicom(openers: list[Opener], purpose: Purpose) -> Reading:
    from neurorad.formats.dicom.choice import choose
    from neurorad.formats.dicom.headers import NotASlice
    from neurorad.formats.dicom.segmentation import read_segmentation
    from neurorad.formats.dicom.series import read_series, read_volume
    from neurorad.formats.dicom.study import survey

    found = survey(openers)
    drawn = [series for series in found.series if series.is_segmentation]
    if drawn and (purpose.mask_of or drawn == found.series):
        if len({frame.instance_uid for series in drawn for frame in series.frames}) > 1:
            raise InputError("The input holds several DICOM SEG objects; give the one that is meant.")
        return Reading(read_segmentation(drawn[0], purpose.mask_of), None, drawn[0].frame_of_reference)

    series, reason = choose(found, purpose.contrast)
    notes = [reason] if reason else []
    if hollow := found.passed_over[NotASlice.HOLLOW]:
        notes.append(f"MR images without pixels were passed over ({hollow}); check that no slice is missing.")
    image = read_series(series) if purpose.over_time else read_volume(series)
    return Reading(image, series.protocol, series.frame_of_reference, tuple(notes))
