"""What only Siemens's private CSA header says about a mosaic."""

from typing import NamedTuple

from pydicom.dataset import Dataset

from neurorad.core.errors import InputError

_MAX_TILES = 1024


class Mosaic(NamedTuple):
    tiles: int
    normal: list[float]  # from each tile to the next, in LPS
    times_ms: list[float]  # of each tile; empty in old files


def read_mosaic(header: Dataset) -> Mosaic:
    from nibabel.nicom.csareader import get_csa_header

    tags = (get_csa_header(header, "image") or {}).get("tags", {})
    count, normal, times_ms = (
        tags.get(name, {}).get("items", [])
        for name in ("NumberOfImagesInMosaic", "SliceNormalVector", "MosaicRefAcqTimes")
    )
    if not (count and 0 < count[0] <= _MAX_TILES and len(normal) == 3):
        raise InputError(
            "The series is a Siemens mosaic whose private tags were removed, so the number and order of its "
            "slices are unknown; export it again with private tags kept."
        )
    return Mosaic(int(count[0]), normal, times_ms)
