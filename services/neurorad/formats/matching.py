"""Finding each patient's scans in a folder, by the ids of a spreadsheet.

A patient's id is the name of a folder at any depth (DICOM, pictures, BIDS `sub-ID`, DPABI `T1Img/ID`), the
start of a file's name, or the PatientID in DICOM headers.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from neurorad.core.errors import InputError
from neurorad.core.protocol import Contrast
from neurorad.formats.files import opener_of, refusing
from neurorad.formats.kinds import Kind
from neurorad.formats.selection import sniff

# The first match wins, tried on a scan's own name and then on each folder above it.
_COLUMNS = {
    "": r"\b(dwi|dti|adc|fmap|sbref|[mz]?falff\w*|t2w?(?! ?flair| tirm)|localizer)\b",
    "mask": r"\b(masks?|seg|segmentations?|dseg|labels?|roi|lesions?)\b",
    "t1": r"\bt1(w|img|raw)?\b|mprage",
    "flair": r"flair",
    "alff": r"\bm?alff(map)?\b",
    "reho": r"\bm?reho(map)?\b",
    "bold": r"\b(bold|funimg|funraw|func|rest|fmri)\b",
}
# Brain masks, and DPABI's intermediate steps such as FunImgARW and T1ImgCoreg.
_DERIVED = re.compile(r"brain_?mask|desc-brain|^(fun|t1)img[a-z]|realignparam|(auto|warped|tion)masks", re.I)
_BY_CONTRAST = {Contrast.FLAIR: "flair", Contrast.UNKNOWN: "flair", Contrast.T1: "t1", Contrast.BOLD: "bold"}
_WHOLE_FILES = (Kind.NIFTI, Kind.NRRD, Kind.ZIP)


@dataclass(frozen=True)
class Found:
    path: Path  # a file, or a folder of DICOM files or pictures
    columns: tuple[str, ...] | None = None  # as DICOM headers say; None if only names can tell
    patient_id: str = field(default="", repr=False)


@dataclass
class Matches:
    """Paths by id and column. A column with several is for the user to settle."""

    paths: dict[str, dict[str, list[Path]]]
    strays: list[Path]  # scans of no id, or of more than one
    unreadable: list[tuple[Path, str]]
    dicom: set[Path] = field(default_factory=set)


def match_scans(root: Path, ids: Sequence[str]) -> Matches:
    """Ids match in any letter case, and without leading zeros or BIDS's `sub-` if that is unambiguous."""
    if not root.is_dir():
        raise InputError("The folder of scans does not exist; check its path.")
    owners = _Owners(ids)
    matches = Matches({id_: defaultdict(list) for id_ in ids}, [], [])
    for found in _scans(root, matches.unreadable):
        names = found.path.relative_to(root).parts or ("",)
        if any(map(_DERIVED.search, names)):
            continue
        by_header = owners.of(found.patient_id)
        by_path = next(filter(None, map(owners.of, names)), set()) or owners.in_name(names[-1])
        if len(claimed := by_header | by_path) != 1:
            matches.strays.append(found.path)
            continue
        (owner,) = claimed
        if found.columns:
            matches.dicom.add(found.path)
        for column in _named_columns(names) if found.columns is None else found.columns:
            matches.paths[owner][column].append(found.path)
    for owner, columns in matches.paths.items():
        for column, paths in columns.items():
            if len(paths) > 1:
                columns[column] = _settled(paths, column, owner, matches)
    return matches


def _settled(paths: list[Path], column: str, owner: str, matches: Matches) -> list[Path]:
    """Prefer a converted file to its raw folder, and leave repeated DICOM FLAIRs to the reader's ranking."""
    if len(files := [path for path in paths if path.is_file()]) == 1:
        return files
    if column != "flair" or not matches.dicom.issuperset(paths):
        return paths
    study = Path(os.path.commonpath(paths))
    others = (
        path for id_, own in matches.paths.items() if id_ != owner for some in own.values() for path in some
    )
    return paths if any(path.is_relative_to(study) for path in (*others, *matches.strays)) else [study]


class _Owners:
    def __init__(self, ids: Iterable[str]) -> None:
        self._exact: dict[str, set[str]] = defaultdict(set)
        self._loose: dict[str, set[str]] = defaultdict(set)
        for id_ in ids:
            self._exact[id_.casefold()].add(id_)
            self._loose[_loosely(id_)].add(id_)

    def of(self, name: str) -> set[str]:
        return self._exact.get(name.casefold()) or self._loose.get(_loosely(name), set())

    def in_name(self, name: str) -> set[str]:
        """Return the ids that make up the longest start of a name, or its end as in DPABI's maps."""
        words = re.split(r"([-_ .])", re.sub(r"(\.seg)?\.(nii(\.gz)?|nrrd|zip)$", "", name, flags=re.I))
        # An id is followed by a word, not by more of a longer id: patient 1 does not own 1_2_flair.
        starts = (
            "".join(words[:end])
            for end in range(len(words), 0, -2)
            if end == len(words) or not words[end + 1][:1].isdigit()
        )
        ends = ["".join(words[2:])] if _column(words[0]) else []
        return next(filter(None, map(self.of, (*starts, *ends))), set())


def _loosely(name: str) -> str:
    """Spreadsheets drop leading zeros, and BIDS drops punctuation."""
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"^sub[-_]?(?![a-z])|^sub-", "", name.casefold()))
    return " ".join(word.lstrip("0") or "0" for word in words) or name


def _column(name: str) -> str | None:
    words = " ".join(re.findall(r"[a-z0-9]+", name.lower()))
    return next((column for column, pattern in _COLUMNS.items() if re.search(pattern, words)), None)


def _named_columns(names: Sequence[str]) -> list[str]:
    """A scan whose names say nothing is taken for the FLAIR."""
    column = next((found for name in reversed(names) if (found := _column(name)) is not None), "flair")
    return [column] if column else []


def _scans(root: Path, unreadable: list[tuple[Path, str]]) -> Iterator[Found]:
    for parent, folders, names in os.walk(root):
        folder = Path(parent)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        try:
            with refusing("A file cannot be read."):
                paths = filter(Path.is_file, (folder / name for name in sorted(names)))
                kinds = {path: sniff(opener_of(path)) for path in paths}
            yield from (Found(path) for path, kind in kinds.items() if kind in _WHOLE_FILES)
            if dicom := [path for path, kind in kinds.items() if kind is Kind.DICOM]:
                yield from _dicom_scans(folder, dicom)
            elif (
                set(kinds.values()).isdisjoint(_WHOLE_FILES) and list(kinds.values()).count(Kind.PICTURE) > 1
            ):
                yield Found(folder)
        except InputError as error:
            unreadable.append((folder, str(error)))


def _dicom_scans(folder: Path, files: list[Path]) -> Iterator[Found]:
    from neurorad.formats.dicom.study import survey

    series = survey(map(opener_of, files)).series
    patients = {one.identity.patient_id for one in series}
    if len(patients) > 1:
        raise InputError("The folder holds the DICOM files of several patients; give each a folder.")
    scans = {one.protocol.contrast for one in series if not one.is_segmentation}
    columns = {_BY_CONTRAST[contrast] for contrast in scans if contrast in _BY_CONTRAST}
    columns |= {"mask" for one in series if one.is_segmentation}
    for patient in patients:
        yield Found(folder, None if scans == {Contrast.UNKNOWN} else tuple(sorted(columns)), patient)
