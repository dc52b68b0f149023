"""Voxels stored one after another, as NIfTI and NRRD keep them."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError
from neurorad.core.progress import checkpoint

_CHUNK_BYTES = 2**22
_PADDING_BYTES = 4096


def read_raw(stream: IO[bytes], shape: tuple[int, ...], stored: np.dtype[Any], damaged: str) -> NDArray[Any]:
    """Return the rest of `stream` in this machine's byte order, or refuse with the message `damaged`."""
    native = native_type(stored)
    # Pages are only taken as they are filled, so a short file with a large header costs nothing.
    voxels = np.empty(shape, stored)
    content = voxels.reshape(-1).view(np.uint8).data
    filled = 0
    while chunk := stream.read(min(_CHUNK_BYTES, len(content) - filled)):
        checkpoint()
        content[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    # Reading past the voxels makes gzip verify its checksum. More than padding there means a wrong size.
    if filled < len(content) or len(stream.read(_PADDING_BYTES)) == _PADDING_BYTES:
        raise InputError(damaged)
    return voxels.astype(native, copy=False)


def native_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        found = {"c": "complex numbers", "V": "colours"}.get(dtype.kind, "an unusual number type")
        raise InputError(f"The image holds {found}; give a magnitude image with one real value a voxel.")
    return np.dtype(np.float32) if dtype == np.float16 else dtype.newbyteorder("=")
