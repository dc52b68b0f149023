"""Telling a file's format from its first bytes. Uploads and PACS exports have no useful names."""

import re
import zlib
from enum import StrEnum

from neurorad.formats.files import ZIP_SIGNATURE

GZIP_SIGNATURE = b"\x1f\x8b"
HEAD_BYTES = 4096


class Kind(StrEnum):
    """A format, as a message names it."""

    DICOM = "DICOM"
    NIFTI = "NIfTI"
    ZIP = "a zip"
    NRRD = "NRRD"
    PICTURE = "pictures"
    BROKEN_DICOM = "a DICOM file that has lost its start or all but its start"
    PAIR = "an Analyze or NIfTI .hdr/.img pair"
    METAIMAGE = "MetaImage"
    PAR_REC = "PAR/REC"
    ARCHIVE = "a tar, RAR or 7z archive"
    GZIP = "gzip-compressed data other than NIfTI"
    LFS_POINTER = "a Git LFS pointer whose file was never fetched"
    BROKEN_GZIP = "cut-off or damaged gzip data"
    EMPTY = "empty"
    UNKNOWN = "unknown"


_NIFTI_1_SIZE = rb"(\x5c\x01\0\0|\0\0\x01\x5c)"  # a header starts with its length, 348 or 540
_NIFTI_2_SIZE = rb"(\x1c\x02\0\0|\0\0\x02\x1c)"
_SIGNATURES = (
    (Kind.DICOM, rb".{128}DICM"),  # first, because the 128 bytes may hold a TIFF header
    (Kind.PAIR, _NIFTI_1_SIZE + rb".{340}(?!n\+1).{4}|" + _NIFTI_2_SIZE + rb"ni2"),
    (Kind.NIFTI, _NIFTI_1_SIZE + rb"|" + _NIFTI_2_SIZE),
    (Kind.DICOM, rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}|[^\0]\0\0\0)"),  # as sent, with no preamble
    (Kind.ZIP, ZIP_SIGNATURE + rb"|PK\x05\x06"),
    (Kind.NRRD, rb"NRRD000"),
    (Kind.METAIMAGE, rb"ObjectType *="),
    (Kind.PAR_REC, rb"# === DATA DESCRIPTION FILE"),
    (Kind.PICTURE, rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*"),
    (Kind.ARCHIVE, rb".{257}ustar|Rar!|7z\xbc\xaf"),
    (Kind.LFS_POINTER, rb"version https://git-lfs"),
    # A first element or a transfer syntax behind a wrong signature; or a preamble and no more.
    (Kind.BROKEN_DICOM, rb".{132}\x02\0[\0\1]\0(UL|OB)|.{0,512}\x02\0\x10\0UI..1\.2\.840\.10008"),
    (Kind.BROKEN_DICOM, rb"\0{1,128}(D|DI|DIC)?\Z|\0{128}.*\x08\0\x16\0....1\.2\.840\.10008"),
    (Kind.EMPTY, rb"\0*\Z"),
)


def kind_of(head: bytes) -> Kind:
    """Return the format of a file that starts with `head`, its first `HEAD_BYTES`."""
    kind = _by_signature(head)
    if kind is not Kind.UNKNOWN or not head.startswith(GZIP_SIGNATURE):
        return kind
    try:
        inner = zlib.decompressobj(wbits=31).decompress(head, 512)
    except zlib.error:
        return Kind.BROKEN_GZIP
    kind = _by_signature(inner)
    if kind in (Kind.NIFTI, Kind.PAIR, Kind.ARCHIVE):
        return kind
    return Kind.GZIP if len(inner) >= 4 else Kind.BROKEN_GZIP


def _by_signature(head: bytes) -> Kind:
    return next((kind for kind, pattern in _SIGNATURES if re.match(pattern, head, re.DOTALL)), Kind.UNKNOWN)
