"""Which of a caller's files hold the image, and in which order.

This is the only use of file names. It runs wherever they are still known, as they do not travel.
"""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Generic, NamedTuple, TypeVar

from neurorad.core.errors import InputError
from neurorad.formats.files import Opener, opener_of, refusing
from neurorad.formats.kinds import HEAD_BYTES, Kind, kind_of

Handle = TypeVar("Handle")

# The first group that is present is read: a study's folder also holds its viewer's pictures and archives.
_PRECEDENCE = ((Kind.DICOM, Kind.BROKEN_DICOM), (Kind.NIFTI, Kind.NRRD), (Kind.ZIP,), (Kind.PICTURE,))
_NUMBER = re.compile(r"(\d{1,30})")


class File(NamedTuple, Generic[Handle]):
    name: PurePath
    kind: Kind
    handle: Handle


def sniff(opener: Opener) -> Kind:
    with opener() as stream:
        return kind_of(stream.read(HEAD_BYTES))


def select_paths(named: Iterable[tuple[PurePath, Path]]) -> list[File[Path]]:
    with refusing("A file cannot be read; check that the disk or share is still there."):
        return select([File(name, sniff(opener_of(path)), path) for name, path in named])


def select(files: list[File[Handle]]) -> list[File[Handle]]:
    """Return the files to read, with pictures in natural order; or all of them, if none is an image."""
    kinds = {file.kind for file in files}
    group = next((group for group in _PRECEDENCE if kinds.intersection(group)), tuple(Kind))
    chosen = [file for file in files if file.kind in group]
    if group == (Kind.PICTURE,):
        patterns = {_pattern(file.name) for file in chosen}
        # Another extension marks a file that only accompanies a picture, such as LabelMe's JSON.
        suffixes = {file.name.suffix.lower() for file in chosen}
        others = (file.name for file in files if file.kind is not Kind.PICTURE)
        if any(_pattern(name) in patterns and name.suffix.lower() in suffixes for name in others):
            raise InputError("A file named like the pictures is empty or damaged; copy the slices again.")
        if len(patterns) > 1:
            raise InputError(
                f"The pictures lie in several folders or are named in {len(patterns)} ways, as when scans "
                "and masks are mixed; give one scan's slices, named alike and numbered."
            )
        return _by_number(chosen)
    if group == _PRECEDENCE[0]:
        # Exports hold empty lock files, but those are not numbered.
        folders = {file.name.parent for file in chosen}
        for name in (file.name for file in files if file.kind is Kind.EMPTY):
            if name.parent in folders and _NUMBER.search(name.name) and not name.name.startswith("."):
                raise InputError("A file among the DICOM slices is empty; copy or export the series again.")
    return chosen


def _pattern(name: PurePath) -> tuple[PurePath, str]:
    return name.parent, _NUMBER.sub("#", name.stem.casefold())


def _by_number(files: list[File[Handle]]) -> list[File[Handle]]:
    def numbers(file: File[Handle]) -> list[int]:
        return [int(digits) for digits in _NUMBER.findall(file.name.stem)]

    files = sorted(files, key=numbers)
    if any(numbers(one) == numbers(other) for one, other in pairwise(files)):
        raise InputError("Two pictures have the same number; give each slice once, numbered in order.")
    counters = [column for column in zip(*map(numbers, files), strict=True) if len(set(column)) > 1]
    steps = [[abs(later - earlier) for earlier, later in pairwise(column)] for column in counters]
    in_step = all(list(column) in (sorted(set(column)), sorted(set(column))[::-1]) for column in counters)
    # One even counter is enough: another may be a time or a position.
    if steps and in_step and all(max(own) > min(own) for own in steps):
        raise InputError(
            f"The pictures' numbers jump after picture {steps[0].index(max(steps[0])) + 1} of {len(files)}, "
            "so a slice is missing; give every slice, blank ones too."
        )
    return files
