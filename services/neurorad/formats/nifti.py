"""NIfTI-1 and NIfTI-2, from a stream or from nibabel."""

from gzip import GzipFile
from typing import IO, Any, cast

import numpy as np
from nibabel.analyze import AnalyzeHeader
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import SpatialImage
from numpy.typing import NDArray

from neurorad.core.errors import InputError
from neurorad.core.geometry import Geometry
from neurorad.core.volume import NIFTI_AXES, Volume
from neurorad.formats.files import Opener, refusing
from neurorad.formats.grids import square_grid
from neurorad.formats.kinds import GZIP_SIGNATURE

_DAMAGED = "The NIfTI file is cut off or damaged; copy or export it again."
_UNORIENTED = (
    "The image's header has no orientation (neither a qform nor an sform), so left cannot be told from "
    "right; export it again from the DICOM series."
)
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns; "unknown" is millimetres in every viewer
_MAX_EXTENSION_BYTES = 2**28
_CHUNK_BYTES = 2**22


def read_nifti(opener: Opener) -> Volume:
    """Return a single-file NIfTI image: in its stored type, or as float64 if the header scales it."""
    with refusing(_DAMAGED), np.errstate(all="ignore"), opener() as file:
        zipped = file.read(2) == GZIP_SIGNATURE
        file.seek(0)
        stream = cast(IO[bytes], GzipFile(fileobj=file)) if zipped else file
        header = _read_header(stream)
        geometry = _geometry(header.get_data_shape(), _header_affine(header), header)
        voxels = _read_voxels(stream, header, geometry)
        slope, intercept = header.get_slope_inter()
        if slope is not None and (slope, intercept) != (1, 0):
            voxels = voxels.astype(np.float64)
            voxels *= slope
            voxels += intercept
        return Volume(voxels, geometry)


def from_nibabel(image: SpatialImage) -> Volume:
    """Return a copy of an image in memory, under the same rules as a file."""
    with refusing(_DAMAGED), np.errstate(all="ignore"):
        header, affine = image.header, image.affine
        if isinstance(header, Nifti1Header):
            # An affine that was changed in place is newer than the header; saving would write it.
            if affine is None or np.allclose(affine, header.get_best_affine()):
                stored = _header_affine(header)
                affine = stored if affine is None else affine
        elif affine is None or isinstance(header, AnalyzeHeader):
            raise InputError(_UNORIENTED)
        geometry = _geometry(image.shape, affine, header)
        voxels = np.asarray(image.dataobj)
        return Volume(np.array(voxels.T, _native(voxels.dtype), order="C").reshape(geometry.shape), geometry)


def _read_header(stream: IO[bytes]) -> Nifti1Header:
    start = stream.read(4)
    little = start[0] != 0
    size = int.from_bytes(start, "little" if little else "big")
    kind: type[Nifti1Header] = Nifti2Header if size == Nifti2Header.sizeof_hdr else Nifti1Header
    # nibabel's own check would log what it finds, and repair a voxel size of 0 to a guess of 1 mm.
    header: Nifti1Header = kind(start + stream.read(size - 4), "<" if little else ">", check=False)
    if not 1 <= header["dim"][0] <= 7 or header["bitpix"] not in (0, 8 * header.get_data_dtype().itemsize):
        raise InputError(_DAMAGED)
    return header


def _header_affine(header: Nifti1Header) -> NDArray[np.float64]:
    """Return the sform if it is set and else the qform, as nibabel, FSL and SPM do."""
    header = header.copy()
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # nifti1.h reads a qfac of 0 as 1
    if header["sform_code"] > 0:
        sform: NDArray[np.float64] = header.get_sform()
        if header["qform_code"] > 0 and np.linalg.det(sform[:3, :3]) * header["pixdim"][0] < 0:
            raise InputError(
                "The image's qform and sform disagree on left and right; set both to the correct one."
            )
        return sform
    if header["qform_code"] > 0:
        qform: NDArray[np.float64] = header.get_qform()
        return qform
    raise InputError(_UNORIENTED)


def _geometry(shape: tuple[int, ...], affine: NDArray[Any], header: object) -> Geometry:
    if any(size != 1 for size in shape[3:]):
        raise InputError(
            f"The image is {len(shape)}-D ({' x '.join(map(str, shape))}), as a time series is; give one "
            "3-D volume."
        )
    columns, rows, slices = (*map(int, shape), 1, 1)[:3]
    affine = affine[:, NIFTI_AXES].astype(np.float64)
    if isinstance(header, Nifti1Header):
        affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    return square_grid((slices, rows, columns), affine)


def _read_voxels(stream: IO[bytes], header: Nifti1Header, geometry: Geometry) -> NDArray[Any]:
    stored = header.get_data_dtype()
    native = _native(stored)
    offset = header.get_data_offset() or header.single_vox_offset
    if not header.single_vox_offset <= offset <= _MAX_EXTENSION_BYTES:
        raise InputError(_DAMAGED)
    stream.seek(offset)

    # Pages are only taken as they are filled, so a short file with a large header costs nothing.
    voxels = np.empty(geometry.shape, stored)
    content = voxels.reshape(-1).view(np.uint8).data
    filled = 0
    while chunk := stream.read(min(_CHUNK_BYTES, len(content) - filled)):
        content[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    # Reading past the voxels makes gzip verify its checksum. More than padding there means a wrong size.
    if filled < len(content) or len(stream.read(4096)) == 4096:
        raise InputError(_DAMAGED)
    return voxels.astype(native, copy=False)


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        found = {"c": "complex numbers", "V": "colours"}.get(dtype.kind, "an unusual number type")
        raise InputError(f"The image holds {found}; give a magnitude image with one real value a voxel.")
    return np.dtype(np.float32) if dtype == np.float16 else dtype.newbyteorder("=")
