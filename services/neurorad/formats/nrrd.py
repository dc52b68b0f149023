"""NRRD, and the .seg.nrrd of 3D Slicer.

pynrrd parses the header. Its own data reader would unpack without a bound and open any file that a header
names.
"""

import re
from collections.abc import Iterator
from gzip import GzipFile
from typing import IO, Any, cast

import numpy as np
from nrrd.reader import _determine_datatype, read_header

from neurorad.core.errors import InputError
from neurorad.core.geometry import Geometry
from neurorad.core.timeseries import check_run_size
from neurorad.core.volume import NIFTI_AXES, Volume
from neurorad.formats.files import Opener, refusing
from neurorad.formats.grids import square_grid
from neurorad.formats.raw import read_raw

_DAMAGED = "The NRRD file is cut off or damaged; copy or export it again."
_MAX_HEADER_BYTES = 2**22
_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}
_MM_PER_UNIT = {"mm": 1.0, "": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001}


def read_nrrd(opener: Opener) -> Volume:
    """Return a 3-D image. Slicer keeps overlapping segments in layers; a voxel gets its highest label."""
    with refusing(_DAMAGED), np.errstate(all="ignore"), opener() as file:
        header: dict[str, Any] = read_header(_header_lines(file))
        if any(header.get(key) for key in ("data file", "datafile")):
            raise InputError("The NRRD header keeps its voxels in another file; save the image as one .nrrd.")
        skips = any(header.get(key) for key in ("byte skip", "byteskip", "line skip", "lineskip"))
        if skips or header["encoding"] not in ("raw", "gzip", "gz"):
            raise InputError("The NRRD file's encoding is not plain raw or gzip; save it again with either.")
        geometry, layer_axes = _geometry(header)
        shape = tuple(header["sizes"].tolist()[::-1])
        check_run_size(int(np.prod([shape[axis] for axis in layer_axes])), geometry)
        stream = file if header["encoding"] == "raw" else cast(IO[bytes], GzipFile(fileobj=file))
        voxels = read_raw(stream, shape, _determine_datatype(header), _DAMAGED)
        return Volume(voxels.max(axis=layer_axes) if layer_axes else voxels, geometry)


def _header_lines(file: IO[bytes]) -> Iterator[bytes]:
    left = _MAX_HEADER_BYTES
    while line := file.readline(left):
        left -= len(line)
        yield line


def _geometry(header: dict[str, Any]) -> tuple[Geometry, tuple[int, ...]]:
    """Return the grid, and the array's axes that are not in space."""
    space = str(header.get("space", "")).lower()
    signs = _TO_RAS.get("".join(re.findall(r"\b[a-z]", space)) if "-" in space else space)
    if signs is None or "space directions" not in header:
        raise InputError(
            "The NRRD header names no anatomical space and directions, so left cannot be told from right; "
            "export it again from the DICOM series."
        )
    sizes, directions = header["sizes"], np.array(header["space directions"], np.float64)
    spatial = np.asarray(~np.isnan(directions).all(axis=1))
    layered = any(key.startswith("Segment") for key in header)
    if spatial.sum() != 3 or not (layered or (sizes[~spatial] == 1).all()):
        raise InputError(f"The NRRD image is {' x '.join(map(str, sizes))}; give one 3-D volume.")
    units_mm = [_MM_PER_UNIT[unit] for unit in header.get("space units", ["mm"] * 3)]
    affine = np.eye(4)
    affine[:3] = np.column_stack([*directions[spatial], header.get("space origin", np.zeros(3))])
    affine[:3] *= np.multiply(signs, units_mm)[:, None]
    columns, rows, slices = sizes[spatial].tolist()
    layer_axes = tuple(np.flatnonzero(~spatial[::-1]).tolist())
    return square_grid((slices, rows, columns), affine[:, NIFTI_AXES]), layer_axes
