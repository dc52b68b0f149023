"""Decoding a DICOM file's pixel data."""

import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels.decoders.base import get_decoder
from pydicom.uid import UID

from neurorad.core.errors import InputError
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
        return np.dtype(f"{'i' if self.signed else 'u'}{self.bits_allocated // 8}")

    @property
    def nbytes(self) -> int:
        """The size of the decoded pixels."""
        return prod(self.shape) * self.dtype.itemsize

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


def decode(files: Sequence[StoredPixels]) -> Iterator[NDArray[Any]]:
    """Yield each file's stored values as (frame, row, column)."""
    compressed = _decompress([file for file in files if file.encoding.compressed])
    for file in files:
        if file.encoding.compressed:
            yield next(compressed)
        else:
            content = _content(file)
            with quiet_pydicom():
                array = _decode(content, file.encoding)
            yield array


def _content(file: StoredPixels) -> bytes:
    size = file.encoding.nbytes
    if not file.encoding.compressed and file.length not in (size, size + 1):
        raise InputError(DAMAGED)
    with refusing(DAMAGED), file.opener() as stream:
        stream.seek(file.offset)
        # Noise grows when it is compressed. Reaching the end also makes a zip verify its checksum.
        return stream.read(2 * size + 2**16)


def _decode(content: bytes, encoding: Encoding) -> NDArray[Any]:
    frames, rows, columns = encoding.shape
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
    stored = content if encoding.compressed else content[: encoding.nbytes]
    array, _ = get_decoder(UID(encoding.syntax)).as_array(stored, **options)
    return array.reshape(encoding.shape).astype(encoding.dtype, copy=False)


def _decompress(files: Sequence[StoredPixels]) -> Iterator[NDArray[Any]]:
    """Decode in a child process: on damaged data GDCM can abort or never return, and a server must go on."""
    size = sum(file.encoding.nbytes for file in files)
    try:
        decoded = subprocess.run(
            [sys.executable, "-P", "-c", f"import {__name__} as pixels; pixels._run_child()"],
            input=pickle.dumps([(_content(file), file.encoding) for file in files]),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_CHILD_START_SECONDS + size / _SLOWEST_BYTES_PER_SECOND,
            check=True,
        ).stdout
    except subprocess.SubprocessError:
        decoded = b""
    if len(decoded) != size:
        raise InputError(
            f"The series' compressed pixels ({UID(files[0].encoding.syntax).name}) are cut off, damaged or "
            "of a kind that cannot be decoded; export the series uncompressed."
        )
    offset = 0
    for encoding in (file.encoding for file in files):
        yield np.ndarray(encoding.shape, encoding.dtype, decoded, offset)
        offset += encoding.nbytes


def _run_child() -> None:
    for content, encoding in pickle.load(sys.stdin.buffer):
        sys.stdout.buffer.write(_decode(content, encoding).tobytes())
