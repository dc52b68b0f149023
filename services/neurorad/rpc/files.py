"""A study's files on their way: out of a caller's paths in chunks, and into a private folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from neurorad.core.errors import InputError, LimitError
from neurorad.core.layout import Layout
from neurorad.core.limits import MAX_FILES
from neurorad.core.study import ImageSource, Study
from neurorad.core.volume import NIFTI_AXES, NOMINAL
from neurorad.formats.files import WANTED, refusing
from neurorad.formats.images import files_in, read
from neurorad.formats.selection import select_paths
from neurorad.rpc.admission import Reserve

CHUNK_BYTES = 3 * 2**20  # a usual scan in one message, and under the 4 MiB that gRPC accepts
ROLES = ("flair", "mask")
_WIDER = {"bool": "uint8", "float16": "float32"}  # NIfTI has neither


class Part(NamedTuple):
    """One file of a study, on disk or in memory, or one field of its layout. A file's name never travels."""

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
    files = [Part(role, file) for role, source in sources if source is not None for file in _files_of(source)]
    return [*(Part(name, text.encode()) for name, text in study.layout.to_fields().items()), *files]


def _files_of(source: ImageSource) -> Sequence[Path | bytes]:
    if (files := files_in(source)) is not None:
        return [file.handle for file in files]

    from nibabel.nifti2 import Nifti2Image

    # NIfTI-2 keeps the affine in doubles; NIfTI-1 would round it and move the results.
    volume = read(source)
    voxels = volume.voxels.astype(_WIDER.get(volume.voxels.dtype.name, volume.voxels.dtype), copy=False)
    image = Nifti2Image(voxels.T, None, dtype=voxels.dtype)
    image.header.set_sform(volume.geometry.affine[:, NIFTI_AXES], "scanner")
    image.header["descrip"] = NOMINAL if volume.nominal else b""
    return [image.to_bytes()]


class Spool:
    """Writes arriving files under names of its own, within the limits."""

    def __init__(self, folder: Path, max_bytes: int, reserve: Reserve) -> None:
        self._folder, self._max_bytes, self._reserve = folder, max_bytes, reserve
        self._paths: dict[str, list[Path]] = {role: [] for role in ROLES}
        self._names: dict[Path, PurePath] = {}  # as the sender gave them; never stored or passed on
        self._layout: dict[str, str] = {}
        self._size = 0

    def start(self, role: str, name: str = "") -> None:
        """Begin another file of the image `role`."""
        paths = self._paths[role]
        if len(paths) >= MAX_FILES:
            raise LimitError(f"The upload holds more than {MAX_FILES:,} files; send one series only.")
        paths.append(self._folder / f"{role}-{len(paths):05}")
        paths[-1].touch(mode=0o600)
        if name:
            self._names[paths[-1]] = PureWindowsPath(name)  # which splits at either kind of slash

    def describe(self, field: str, text: str) -> None:
        """Take one field of the pictures' layout, if it is not empty."""
        if text and self._layout.setdefault(field, text) != text:
            raise InputError(f"The request has `{field}` twice with different values; send it once.")

    def arrange(self) -> None:
        """Keep and order the files as their own names say, if each has one. Else they stay as sent."""
        for role, paths in self._paths.items():
            if len({self._names.get(path) for path in paths} - {None}) == len(paths) > 1:
                files = select_paths((self._names[path], path) for path in paths)
                paths[:] = (
                    file.handle.rename(self._folder / f"{role}-arranged-{index:05}")
                    for index, file in enumerate(files)
                )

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

    def files(self) -> dict[str, list[Path]]:
        return {role: paths for role, paths in self._paths.items() if paths}

    def study(self) -> Study:
        if not self._paths["flair"]:
            raise InputError(f"The request has no `flair`; {WANTED}.")
        return Study(self._paths["flair"], self._paths["mask"] or None, Layout.parse(**self._layout))


@contextmanager
def spooling(max_bytes: int, reserve: Reserve) -> Iterator[Spool]:
    """Yield a spool in a folder that only this user can enter, and remove it afterwards."""
    with TemporaryDirectory(prefix="upload-") as folder:
        yield Spool(Path(folder), max_bytes, reserve)
