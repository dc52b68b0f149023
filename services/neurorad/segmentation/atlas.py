"""The network pipeline's segmentation: the chosen regions of an atlas, on the maps' grid."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from os import PathLike
from pathlib import Path

import numpy as np
from scipy import ndimage

from neurorad.core import mni
from neurorad.core.bundle import ATLAS_FILES, Bundle
from neurorad.core.errors import InputError
from neurorad.core.regions import Regions
from neurorad.core.study import ImageSource
from neurorad.core.volume import Volume
from neurorad.formats.files import refusing
from neurorad.formats.images import read
from neurorad.segmentation.aal import aal_files

Names = Mapping[str, Sequence[int]]  # a region's labels; several may share a name
_MIN_IN_BRAIN = 0.7  # AAL, whose regions reach past the cortex, has 0.9


@lru_cache(maxsize=8)
def regions_of(bundle: Bundle) -> Regions:
    """Return the bundle's regions. The array is shared, so it is read-only."""
    settings = bundle.networks
    if settings.atlas == "aal":
        image, table = aal_files()
    else:
        for file in ATLAS_FILES:
            bundle.read(file)
        image, table = (bundle.folder / file for file in ATLAS_FILES)
    return _select(_on_grid(read(image)), read_names(table), settings.regions)


def add_atlas(folder: Path, image: ImageSource, table: str | PathLike[str]) -> tuple[str, ...]:
    """Put a label image in MNI space into a bundle's folder, and return the regions that reach the grid.

    `Bundle.seal` then pins it, and it travels to the services with the bundle.
    """
    labels, names = _on_grid(read(image)), read_names(table)
    held = labels.voxels != 0
    if np.count_nonzero(held & mni.brain_mask()) <= _MIN_IN_BRAIN * np.count_nonzero(held):
        raise InputError("The atlas's regions lie outside the brain of MNI space; give one in that space.")
    present = set(np.unique(labels.voxels[held]).tolist())
    regions = tuple(name for name, numbers in names.items() if present.intersection(numbers))
    if not regions:
        raise InputError(
            "No number in the table of names is a label of the atlas; check that they belong together."
        )
    labels.to_nifti().to_filename(folder / ATLAS_FILES[0])
    lines = (f"{number} {name}\n" for name, numbers in names.items() for number in numbers)
    (folder / ATLAS_FILES[1]).write_bytes("".join(lines).encode())
    return regions


def read_names(table: str | PathLike[str]) -> Names:
    """Read lines that start with a label and its name, as in MRIcron's, FreeSurfer's and BIDS's tables.

    In a name, each run of spaces and signs becomes an underscore, since it is part of feature names.
    """
    with refusing("The atlas's table of names cannot be read; give a UTF-8 text file."):
        lines = Path(table).read_text("utf-8-sig").splitlines()
    names = defaultdict(list)
    for line in lines:
        found = re.match(
            r'"?(\d{1,9})"?(?:\t+([^\t]+)|[,;] *("[^"]+"|[^,;]+)|\s+("[^"]+"|\S+))', line.strip()
        )
        if found and int(found[1]) and (name := _plain(found[2] or found[3] or found[4])):
            names[name].append(int(found[1]))
    if not names:
        raise InputError("The atlas's table has no line with a label and a name, such as `29 Insula_L`.")
    return names


def _plain(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def _on_grid(atlas: Volume) -> Volume:
    """Take the label nearest to each voxel's centre, which for AAL gives DPABI's 3 mm atlas."""
    to_atlas = np.linalg.solve(atlas.geometry.affine, mni.GRID.affine)
    labels = ndimage.affine_transform(
        atlas.voxels, to_atlas, output_shape=mni.GRID.shape, output=np.float64, order=0, mode="grid-constant"
    )
    labels = np.nan_to_num(labels)
    if labels.min() < 0 or labels.max() >= 2**31 or np.abs(labels - np.rint(labels)).max() > 1e-3:
        raise InputError(
            "The atlas holds fractions or negative values; give an image of whole-number labels."
        )
    return Volume(np.rint(labels).astype(np.int32), mni.GRID)


def _select(atlas: Volume, names: Names, wanted: Sequence[str]) -> Regions:
    present, inverse = np.unique(atlas.voxels, return_inverse=True)
    renumbered = np.zeros(len(present), np.uint16)
    for number, region in enumerate(wanted, 1):
        if (name := _plain(region)) not in names:
            near = ", ".join(get_close_matches(name, names, 3, cutoff=0))
            raise InputError(f"The atlas has no region named {region[:64]!r}; the nearest are {near}.")
        own = np.isin(present, names[name])
        if not own.any():
            raise InputError(f"The atlas's region {name} has no voxel on the 3 mm grid; leave it out.")
        if renumbered[own].any():
            raise InputError(f"The region {name} shares a label with another of the list; keep one.")
        renumbered[own] = number
    labels = renumbered[inverse].reshape(atlas.voxels.shape)
    labels.flags.writeable = False
    return Regions(Volume(labels, mni.GRID), tuple(wanted))
