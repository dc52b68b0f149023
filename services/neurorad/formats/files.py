"""Finding the files that a caller means, on disk or in a zip, within the limits."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import IO, NoReturn
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from neurorad.core.errors import InputError, LimitError, NeuroradError
from neurorad.core.limits import MAX_FILES, MAX_UNPACKED_BYTES

ZIP_SIGNATURE = b"PK\x03\x04"
WANTED = "give a NIfTI or NRRD file, or DICOM files or pictures of slices as a folder or zip"
WARNING_FILTERS = Lock()  # held while they are changed: they belong to the process, not to a thread

# Opens a file or a zip member anew. It has no name, so nothing can come to depend on one or repeat it.
Opener = Callable[[], IO[bytes]]


def opener_of(path: Path) -> Opener:
    return lambda: path.open("rb")


def list_files(paths: str | PathLike[str] | Iterable[str | PathLike[str]]) -> list[Path]:
    """Return the given files and all files under the given folders, each once, in a repeatable order."""
    given = [paths] if isinstance(paths, str | PathLike) else paths
    found = list(islice((file for path in given for file in _files_at(path)), MAX_FILES + 1))
    _check_count(len(found))
    if not found:
        raise InputError(f"There is no file to read; {WANTED}.")
    return list(dict.fromkeys(found))


def zip_members(archive: ZipFile) -> list[ZipInfo]:
    """Return an archive's files. `zipfile` never unpacks more than the sizes that are checked here."""
    members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    _check_count(len(members))
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise LimitError(
            f"The zip unpacks to {size / 2**30:.1f} GiB; the limit is {MAX_UNPACKED_BYTES / 2**30:g} GiB."
        )
    if any(member.flag_bits & 1 for member in members):
        raise InputError("The zip is protected by a password; unpack it first.")
    # zipfile unpacks bzip2 and LZMA without a bound on memory, and Deflate64 not at all.
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
        raise InputError("The zip is compressed with a method other than Deflate; unpack it first.")
    return members


@contextmanager
def refusing(message: str) -> Iterator[None]:
    """Turn whatever a parser raises into an InputError.

    Parsers fail on damaged bytes with every kind of exception, and their text quotes header values and
    paths, so it is left out of the traceback too.
    """
    try:
        yield
    except NeuroradError:
        raise
    except PermissionError as error:
        _refuse_unreadable(error)
    except Exception:
        raise InputError(message) from None


def _check_count(files: int) -> None:
    if files > MAX_FILES:
        raise LimitError(f"The input holds more than {MAX_FILES:,} files; give one series only.")


def _files_at(path: str | PathLike[str]) -> Iterator[Path]:
    if not os.fspath(path) or "\0" in os.fspath(path):  # pathlib takes "" for the current folder
        raise InputError("The path is empty or malformed; name a file or a folder.")
    try:
        mode = Path(path).stat().st_mode
        if stat.S_ISREG(mode):
            yield Path(path)
        elif stat.S_ISDIR(mode):
            for folder, folders, names in os.walk(path, onerror=_refuse_unreadable):
                folders.sort()
                yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))
        else:
            raise InputError("The path is a pipe or a device; save the image to a file first.")
    except OSError as error:
        _refuse_unreadable(error)


def _refuse_unreadable(error: OSError) -> NoReturn:
    """Raise the system's reason without the path, which often holds a patient's name."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        raise InputError("The file or folder does not exist; check the path.") from None
    raise InputError(f"A file or folder cannot be read ({error.strerror}).") from None
