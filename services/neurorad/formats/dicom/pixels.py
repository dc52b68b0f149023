"""Decoding a DICOM file's pixel data."""

from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels.decoders.base import get_decoder
from pydicom.uid import UID

from neurorad.core.errors import InputError
from neurorad.formats.dicom import isolated
from neurorad.formats.dicom.quiet import DAMAGED, quiet_pydicom
from neurorad.formats.files import Opener, refusing

_CHILD_START_SECONDS = 30
_SLOWEST_BYTES_PER_SECOND = 500_000


@dataclass(frozen=True)
class Encoding:
    syntax: str
    shape: tuple[int, int, int]  # frames, rows, columns
    bits_allocated: int
    bits_stored: int
    signed: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{'i' if self.signed else 'u'}{ceil(self.bits_allocated / 8)}")

    @property
    def nbytes(self) -> int:
        """The size of the decoded pixels."""
        return prod(self.shape) * self.dtype.itemsize

    @property
    def stored_bytes(self) -> int:
        """The size without compression, where eight pixels of a binary SEG share a byte."""
        return ceil(prod(self.shape) * self.bits_allocated / 8)

    @property
    def compressed(self) -> bool:
        return UID(self.syntax).is_compressed


@dataclass(frozen=True, eq=False)
class StoredPixels:
    """Where one file keeps its pixels."""

    opener: Opener
    offset: int
    length: int  # in bytes; undefined for compressed data
    encoding: Encoding


def decode(file: StoredPixels) -> NDArray[Any]:
    """Return a file's stored values as (frame, row, column)."""
    content = _content(file)
    if file.encoding.compressed:
        return _decompress(content, file.encoding)
    with quiet_pydicom():
        return _decode(content, file.encoding)


def _content(file: StoredPixels) -> bytes:
    size = file.encoding.stored_bytes
    if not file.encoding.compressed and file.length not in (size, size + 1):
        raise InputError(DAMAGED)
    with refusing(DAMAGED), file.opener() as stream:
        stream.seek(file.offset)
        # Noise grows when it is compressed. Reaching the end also makes a zip verify its checksum.
        return stream.read(2 * size + 2**16)


def _decode(content: bytes, encoding: Encoding) -> NDArray[Any]:
    frames, rows, columns = encoding.shape
    if encoding.bits_allocated == 1 and not encoding.compressed:
        # PS3.5 8.1.1: the first pixel is the lowest bit, and a frame may start inside a byte.
        packed = np.frombuffer(content, np.uint8, encoding.stored_bytes)
        return np.unpackbits(packed, count=encoding.nbytes, bitorder="little").reshape(encoding.shape)
    options: dict[str, Any] = {
        "number_of_frames": frames,
        "rows": rows,
        "columns": columns,
        "samples_per_pixel": 1,
        "photometric_interpretation": "MONOCHROME2",
        "bits_allocated": encoding.bits_allocated,
        "bits_stored": encoding.bits_stored,
        "pixel_representation": int(encoding.signed),
        "pixel_keyword": "PixelData",
    }
    stored = content if encoding.compressed else content[: encoding.stored_bytes]
    array, _ = get_decoder(UID(encoding.syntax)).as_array(stored, **options)
    return array.reshape(encoding.shape).astype(encoding.dtype, copy=False)


def _decompress(content: bytes, encoding: Encoding) -> NDArray[Any]:
    """Decode in a child process: on damaged data GDCM can abort or never return, and a server must go on."""
    timeout_s = _CHILD_START_SECONDS + encoding.nbytes / _SLOWEST_BYTES_PER_SECOND
    decoded = isolated.call(_decode_to_bytes, (content, encoding), encoding.nbytes, timeout_s)
    if decoded is None:
        raise InputError(
            f"The series' compressed pixels ({UID(encoding.syntax).name}) are cut off, damaged or of a kind "
            "that cannot be decoded; export the series uncompressed."
        )
    return np.ndarray(encoding.shape, encoding.dtype, decoded)


def _decode_to_bytes(content: bytes, encoding: Encoding) -> bytes:
    return _decode(content, encoding).tobytes()
