"""Decoding a DICOM file's pixel data."""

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
from neurorad.formats.files import Opener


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


@dataclass(frozen=True, eq=False)
class StoredPixels:
    """Where one file keeps its pixels."""

    opener: Opener
    offset: int
    length: int | None  # None for compressed data, which runs to the end of the file
    encoding: Encoding


def decode(files: Sequence[StoredPixels]) -> Iterator[NDArray[Any]]:
    for file in files:
        with quiet_pydicom():
            array = _decode(_content(file), file.encoding)
        yield array


def _content(file: StoredPixels) -> bytes:
    size = prod(file.encoding.shape) * file.encoding.bits_allocated // 8
    if file.length not in (None, size, size + 1):
        raise InputError(DAMAGED)
    with file.opener() as stream:
        stream.seek(file.offset)
        return stream.read(2 * size + 2**16)


def _decode(content: bytes, encoding: Encoding) -> NDArray[Any]:
    frames, rows, columns = encoding.shape
    array, _ = get_decoder(UID(encoding.syntax)).as_array(
        content,
        rows=rows,
        columns=columns,
        number_of_frames=frames,
        samples_per_pixel=1,
        photometric_interpretation="MONOCHROME2",
        bits_allocated=encoding.bits_allocated,
        bits_stored=encoding.bits_stored,
        pixel_representation=int(encoding.signed),
        pixel_keyword="PixelData",
    )
    return array.reshape(encoding.shape)
