"""A study's files on their way: out of a caller's paths in chunks, and into a private folder."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from neurorad.core.errors import InputError, LimitError
from neurorad.core.inputs import LESION_ROLES, RAW_ROLES, ROLES, SIDECAR_ROLES, AnyStudy, sources_of, study_of
from neurorad.core.layout import Layout
from neurorad.core.limits import MAX_FILES
from neurorad.core.study import ImageSource, Study
from neurorad.core.timeseries import TimeSeries
from neurorad.core.volume import NIFTI_AXES
from neurorad.formats.bids import confounds_of, sidecar_of
from neurorad.formats.files import list_files, refusing
from neurorad.formats.images import Purpose, files_in, load
from neurorad.formats.selection import select_paths
from neurorad.rpc.admission import Reserve

CHUNK_BYTES = 3 * 2**20  # a usual scan in one message, and under the 4 MiB that gRPC accepts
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


def parts_of(study: AnyStudy) -> list[Part]:
    """Return the files that give the same images as `study` when they are read elsewhere."""
    layout = study.layout.to_fields() if isinstance(study, Study) else {}
    parts = [Part(name, text.encode()) for name, text in layout.items()]
    sources = sources_of(study)
    # These two are found by the run's name, which does not travel.
    if "bold" in sources and (table := confounds_of(sources["bold"])):
        sources.setdefault("confounds", table)
    if "bold" in sources and "bold_json" not in sources and (beside := sidecar_of(sources["bold"])):
        parts.append(Part("bold_json", beside.model_dump_json(by_alias=True, exclude_unset=True).encode()))
    for role, source in sources.items():
        if role in SIDECAR_ROLES:
            parts += (Part(role, path) for path in list_files(source))
        elif (files := files_in(source)) is not None:
            parts += (Part(role, file.handle) for file in files)
        else:
            parts.append(Part(role, _as_file(source, over_time=role == "bold")))
    if (
        isinstance(run := sources.get("bold"), TimeSeries)
        and run.slice_times_s
        and "bold_json" not in sources
    ):
        parts.append(Part("bold_json", json.dumps({"SliceTiming": run.slice_times_s}).encode()))
    return parts


def _as_file(source: ImageSource, over_time: bool) -> bytes:
    from nibabel.nifti2 import Nifti2Image

    # NIfTI-2 keeps the affine in doubles; NIfTI-1 would round it and move the results.
    reading = load(source, Purpose(over_time=over_time))
    own = reading.image if over_time else reading.volume()
    voxels = own.voxels.astype(_WIDER.get(own.voxels.dtype.name, own.voxels.dtype), copy=False)
    image = Nifti2Image(voxels.T, None, dtype=voxels.dtype)
    image.header.set_sform(own.geometry.affine[:, NIFTI_AXES], "scanner")
    if isinstance(own, TimeSeries):
        image.header["pixdim"][4] = own.repetition_time_s or 0
        image.header.set_xyzt_units("mm", "sec")
    else:
        image.header["descrip"] = own.nifti_description
    return image.to_bytes()


class RawLimits(NamedTuple):
    """What holds for an upload from its first file of T1 or BOLD on."""

    max_bytes: int
    admit: Callable[[], Reserve]  # gives it a place among the raw runs, or raises


class Spool:
    """Writes arriving files under names of its own, within the limits."""

    def __init__(self, folder: Path, max_bytes: int, reserve: Reserve, raw: RawLimits | None) -> None:
        self._folder, self._max_bytes, self._reserve, self._raw = folder, max_bytes, reserve, raw
        self._declared = 0
        self._paths: dict[str, list[Path]] = {role: [] for role in ROLES}
        self._names: dict[Path, PurePath] = {}  # as the sender gave them; never stored or passed on
        self._layout: dict[str, str] = {}
        self._size = 0

    def start(self, role: str, name: str = "") -> None:
        """Begin another file of the image `role`."""
        if role in RAW_ROLES and self._raw:
            self._max_bytes, self._reserve, self._raw = self._raw.max_bytes, self._raw.admit(), None
        if role in (*RAW_ROLES, *LESION_ROLES):
            self.check_size(self._declared)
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

    def expect(self, size: int) -> None:
        """Refuse a declared size now if no upload may have it, or else once its kind is known."""
        self._declared = size
        _check_size(size, max(self._max_bytes, self._raw.max_bytes if self._raw else 0))

    def check_size(self, size: int) -> None:
        _check_size(size, self._max_bytes)

    def files(self) -> dict[str, list[Path]]:
        return {role: paths for role, paths in self._paths.items() if paths}

    def study(self) -> AnyStudy:
        return study_in(self.files(), Layout.parse(**self._layout))


def study_in(files: Mapping[str, Sequence[Path]], layout: Layout) -> AnyStudy:
    """Return the study of files that are sorted by role."""
    for role in SIDECAR_ROLES:
        if len(files.get(role, ())) > 1:
            raise InputError(f"The request has several `{role}` files; send one.")
    return study_of(
        {role: own[0] if role in SIDECAR_ROLES else own for role, own in files.items() if own}, layout
    )


@contextmanager
def spooling(max_bytes: int, reserve: Reserve, raw: RawLimits | None = None) -> Iterator[Spool]:
    """Yield a spool in a folder that only this user can enter, and remove it afterwards."""
    with TemporaryDirectory(prefix="upload-") as folder:
        yield Spool(Path(folder), max_bytes, reserve, raw)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(f"The upload is larger than the limit of {limit:,} bytes; send one series.")
