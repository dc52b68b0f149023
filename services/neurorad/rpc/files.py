"""A study's files on their way: out of a caller's paths in chunks, and into a private folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from neurorad.core.errors import InputError, LimitError
from neurorad.core.limits import MAX_FILES
from neurorad.core.study import ImageSource, Study
from neurorad.core.volume import NIFTI_AXES
from neurorad.formats.files import list_files, refusing
from neurorad.formats.images import read
from neurorad.rpc.admission import Reserve

CHUNK_BYTES = 2**20
ROLES = tuple(field.name for field in fields(Study))
_WIDER = {"bool": "uint8", "float16": "float32"}  # NIfTI has neither


class Part(NamedTuple):
    """One file of a study, on disk or in memory. Its name never travels."""

    role: str
    content: Path | bytes

    def chunks(self) -> Iterator[bytes]:
        """Yield at least one chunk, so that an empty file arrives too."""
        if isinstance(self.content, bytes):
            for start in range(0, len(self.content) or 1, CHUNK_BYTES):
                yield self.content[start : start + CHUNK_BYTES]
            return
        with refusing("A file cannot be read; check its disk or share."), self.content.open("rb") as file:
            yield file.read(CHUNK_BYTES)
            while chunk := file.read(CHUNK_BYTES):
                yield chunk


def parts_of(study: Study) -> list[Part]:
    """Return the files that give the same images as `study` when they are read elsewhere."""
    sources = ((role, getattr(study, role)) for role in ROLES)
    return [Part(role, file) for role, source in sources if source is not None for file in _files_of(source)]


def _files_of(source: ImageSource) -> Sequence[Path | bytes]:
    paths = [source] if isinstance(source, str | PathLike) else source
    if isinstance(paths, Sequence) and all(isinstance(path, str | PathLike) for path in paths):
        return list_files(paths)

    from nibabel.nifti2 import Nifti2Image

    # NIfTI-2 keeps the affine in doubles; NIfTI-1 would round it and move the results.
    volume = read(source)
    voxels = volume.voxels.astype(_WIDER.get(volume.voxels.dtype.name, volume.voxels.dtype), copy=False)
    image = Nifti2Image(voxels.T, None, dtype=voxels.dtype)
    image.header.set_sform(volume.geometry.affine[:, NIFTI_AXES], "scanner")
    return [image.to_bytes()]


class Spool:
    """Writes arriving files under names of its own, within the limits."""

    def __init__(self, folder: Path, max_bytes: int, reserve: Reserve) -> None:
        self._folder, self._max_bytes, self._reserve = folder, max_bytes, reserve
        self._paths: dict[str, list[Path]] = {role: [] for role in ROLES}
        self._size = 0

    def start(self, role: str) -> None:
        """Begin another file of the image `role`."""
        paths = self._paths[role]
        if len(paths) >= MAX_FILES:
            raise LimitError(f"The upload holds more than {MAX_FILES:,} files; send one series only.")
        paths.append(self._folder / f"{role}-{len(paths):05}")
        paths[-1].touch(mode=0o600)

    def write(self, role: str, data: bytes) -> None:
        """Add to the latest file of the image `role`."""
        if not self._paths[role]:
            raise InputError(f"A chunk continues a {role} file that was never started.")
        self.check_size(self._size + len(data))
        self._reserve(len(data))
        self._size += len(data)
        with self._paths[role][-1].open("ab") as file:
            file.write(data)

    def check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise LimitError(
                f"The upload is larger than the limit of {self._max_bytes:,} bytes; send one series."
            )

    def study(self) -> Study:
        if not self._paths["flair"]:
            raise InputError(
                "The request has no `flair`; send a NIfTI file, or a DICOM series as files or a zip."
            )
        return Study(**{role: paths for role, paths in self._paths.items() if paths})


@contextmanager
def spooling(max_bytes: int, reserve: Reserve) -> Iterator[Spool]:
    """Yield a spool in a folder that only this user can enter, and remove it afterwards."""
    with TemporaryDirectory(prefix="upload-") as folder:
        yield Spool(Path(folder), max_bytes, reserve)
