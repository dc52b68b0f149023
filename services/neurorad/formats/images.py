"""Reading an image from whatever a caller has."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, cast
from zipfile import ZipFile, ZipInfo

import numpy as np

from neurorad.core.errors import InputError
from neurorad.core.study import ImageSource
from neurorad.core.volume import Mask, Volume
from neurorad.formats.files import Opener, list_files, refusing, zip_members
from neurorad.formats.kinds import HEAD_BYTES, Kind, kind_of

_WANTED = "give a NIfTI file, or a DICOM series as a folder or zip"
_DAMAGED_ZIP = "The zip is cut off or damaged; pack and send it again."


def read(source: ImageSource) -> Volume:
    """Return the 3-D image in `source`, in its own axis order, or raise InputError with the cause.

    `source` is a NIfTI file, a DICOM series (a folder, a zip or a list of files), or an image in memory.
    Formats are told by content. Files that are not images are ignored, and so is a NIfTI file that lies
    beside a DICOM series.
    """
    if isinstance(source, Volume):
        return source
    if isinstance(source, Mask):
        return Volume(source.voxels.astype(np.uint8), source.geometry)
    paths = [source] if isinstance(source, str | PathLike) else source
    if isinstance(paths, Sequence) and all(isinstance(path, str | PathLike) for path in paths):
        with refusing("A file cannot be read; check that the disk or share is still there."):
            files = _by_kind(partial(_open_file, path) for path in list_files(paths))
        if len(files[Kind.ZIP]) == 1 and not (files[Kind.DICOM] or files[Kind.NIFTI]):
            return _read_zip(files[Kind.ZIP][0])
        return _read_files(files)

    # The readers are imported where they are used: nibabel and pydicom take most of a second to load.
    from nibabel.spatialimages import SpatialImage

    from neurorad.formats.nifti import from_nibabel

    if isinstance(source, SpatialImage):
        return from_nibabel(source)
    raise InputError(
        f"An object of type {type(source).__name__} is not an image with a geometry; give a path, a nibabel "
        "image or a Volume."
    )


def _by_kind(openers: Iterable[Opener]) -> dict[Kind, list[Opener]]:
    files = defaultdict(list)
    for opener in openers:
        with opener() as stream:
            files[kind_of(stream.read(HEAD_BYTES))].append(opener)
    return files


def _read_zip(opener: Opener) -> Volume:
    """Read members in place. Nothing is extracted, so their names cannot lead anywhere."""
    with opener() as stream:
        with refusing(_DAMAGED_ZIP):
            archive = ZipFile(stream)
            files = _by_kind(partial(_open_member, archive, member) for member in zip_members(archive))
        return _read_files(files)


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_member(archive: ZipFile, member: ZipInfo) -> IO[bytes]:
    # A DICOM header is read a few bytes at a time, which zipfile alone does slowly.
    return io.BufferedReader(cast(io.RawIOBase, archive.open(member)))


def _read_files(files: dict[Kind, list[Opener]]) -> Volume:
    if files[Kind.DICOM]:
        from neurorad.formats.dicom.series import read_series

        return read_series(files[Kind.DICOM])
    if len(files[Kind.NIFTI]) == 1:
        from neurorad.formats.nifti import read_nifti

        return read_nifti(files[Kind.NIFTI][0])
    if files[Kind.NIFTI]:
        raise InputError(f"The input holds {len(files[Kind.NIFTI])} NIfTI files; give only one.")

    match next((kind for kind in Kind if files[kind]), Kind.EMPTY):
        case Kind.ZIP:
            raise InputError("The input holds several zips, or a zip inside a zip; give one series' files.")
        case Kind.BROKEN_GZIP:
            raise InputError("The compressed file is cut off or damaged; copy or export it again.")
        case Kind.EMPTY if not files[Kind.UNKNOWN]:
            raise InputError(f"The input is empty; {_WANTED}.")
        case Kind.EMPTY | Kind.UNKNOWN:
            raise InputError(f"The input is not an image in a known format; {_WANTED}.")
        case kind:
            raise InputError(f"The input is {kind}, which this version does not read; {_WANTED}.")
