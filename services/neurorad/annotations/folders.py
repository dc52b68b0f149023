"""Finding the pictures of `neurorad masks` on disk, and writing its masks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from neurorad.annotations.alignment import Marks
from neurorad.annotations.ink import Drawing
from neurorad.core.errors import InputError
from neurorad.core.volume import Mask, MaskOrigin, Volume
from neurorad.formats.files import list_files, opener_of, refusing
from neurorad.formats.images import files_in
from neurorad.formats.kinds import Kind
from neurorad.formats.pictures import pages
from neurorad.formats.selection import sniff

_PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".heic"}
_ROLES = re.compile(r"annot\w*|orig\w*|marked|clean|overlays?|flair|rois?|nii|gz|nrrd|zip|tiff?")
_UNREADABLE = "A folder cannot be read; check that the disk or share is still there."


def patients_in(originals: Path, annotated: Path) -> dict[str, tuple[Path | None, Path | None]]:
    """Return each patient's originals and annotated pictures by id; nothing if these are one patient's."""
    if not (originals.exists() and annotated.exists()):
        raise InputError("ORIGINALS or ANNOTATED does not exist; check the paths.")
    if originals.samefile(annotated):
        raise InputError("ORIGINALS and ANNOTATED are the same; keep the two sets of pictures apart.")
    with refusing(_UNREADABLE):
        if not (originals.is_dir() and annotated.is_dir()):
            return {}
        entries = [_visible(originals), _visible(annotated)]
        kinds = [{sniff(opener_of(path)) for path in own if path.is_file()} for own in entries]
        if Kind.PICTURE in kinds[1] or not kinds[0].isdisjoint((Kind.PICTURE, Kind.DICOM)):
            return {}
        named: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        for side, own in enumerate(entries):
            for path in own:
                if path.is_dir() or sniff(opener_of(path)) in (Kind.NIFTI, Kind.NRRD, Kind.ZIP):
                    named[_key(path.name)][side].append(path)
    patients = {}
    for scans, drawn in named.values():
        if max(len(scans), len(drawn)) > 1:  # such as P1 and P01, which only their exact names tell apart
            for name in dict.fromkeys(map(_id, scans + drawn)):
                scan, drawing = (
                    next((one for one in own if _id(one) == name), None) for own in (scans, drawn)
                )
                patients[name] = scan, drawing
        else:
            patients[_id((scans + drawn)[0])] = next(iter(scans), None), next(iter(drawn), None)
    return patients


def slice_names(originals: Path, volume: Volume) -> list[str]:
    """Return a name for each slice's mask: its picture's, or its number."""
    files, count = files_in(originals) or [], len(volume.voxels)
    if len(files) == count and all(file.kind is Kind.PICTURE for file in files):
        return [file.name.stem for file in files]
    return [f"{number:03}" for number in range(1, count + 1)]


def drawings_in(annotated: Path, names: Sequence[str]) -> Iterator[tuple[Drawing, int | None]]:
    """Yield the pictures in natural order, each with the slice that its place or its number suggests."""
    with refusing(_UNREADABLE):
        files = [path for path in list_files(annotated) if not path.name.startswith(".")]
        readable = {path: sniff(opener_of(path)) is Kind.PICTURE for path in files}
    if any(path.suffix.lower() in _PICTURE_SUFFIXES and not readable[path] for path in files):
        raise InputError(
            "An annotated picture is damaged or in another format; save it as PNG, JPEG or TIFF."
        )
    pictures = sorted(filter(readable.get, files), key=_natural)
    if not pictures:
        raise InputError("ANNOTATED holds no picture; give a folder of PNG, JPEG or TIFF files.")
    by_number = {_last_number(name): index for index, name in enumerate(names)}
    for rank, path in enumerate(pictures):
        for page, (pixels, lossy) in enumerate(pages([opener_of(path)])):
            if len(pictures) == len(names) or page:
                yield Drawing.of(pixels, lossy), min(rank + page, len(names) - 1)
            else:
                yield Drawing.of(pixels, lossy), by_number.get(_last_number(path.stem))


def write_mask(mask: Marks, volume: Volume, names: Sequence[str], folder: Path) -> Path:
    """Save a mask of `volume`'s axial slices as its scan is saved, and return what `--mask` takes."""
    if not volume.nominal:
        drawn = Mask(mask, volume.geometry.axial(), MaskOrigin.DRAWN).on(volume.geometry)
        drawn.to_nifti().to_filename(target := folder / "mask.nii.gz")
        return target
    for name, plane in zip(names, mask, strict=True):
        Image.fromarray(plane * np.uint8(255)).save(folder / f"{name}.png")
    return folder


def _visible(folder: Path) -> list[Path]:
    return sorted(
        (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))), key=_natural
    )


def _id(path: Path) -> str:
    return path.name if path.is_dir() else re.sub(r"\.(nii(\.gz)?|nrrd|zip)$", "", path.name, flags=re.I)


def _key(name: str) -> str:
    words = re.findall(r"\d+|[^\W\d_]+", name.casefold())
    return " ".join(word.lstrip("0") for word in words if not _ROLES.fullmatch(word))


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), path.as_posix().casefold())


def _last_number(name: str) -> str:
    return str(["", *re.findall(r"\d+", name)][-1]).lstrip("0")
