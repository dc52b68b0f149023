"""Finding each patient's scans in a folder, by the ids of a spreadsheet.

A patient's id is the name of a folder (DICOM, pictures, BIDS `sub-ID`, DPABI `T1Img/ID`), the start of a
file's name, or the PatientID in DICOM headers.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from neurorad.core.errors import InputError
from neurorad.core.protocol import Contrast
from neurorad.formats.files import opener_of, refusing
from neurorad.formats.kinds import Kind
from neurorad.formats.selection import sniff

Names = tuple[str, ...]  # of the folders down to a scan, then its own

_MASK = r"\b(masks?|seg|segmentations?|dseg|labels?(tr|ts)?|roi|gt|ground ?truth|annotations?)\b"
_LESION = r"\blesions?\b|^wmh\b(?! \d)"
_OTHER_SEQUENCE = (
    r"\b(t1w?(ce?|gd|gad|post|km)|ce ?t1w?|t[12]\w*map|t2\w*star\w*|t2s|swi|swan|gre|pdw|pdt2|stir|tof|mra"
    r"|angio|asl|cb[fv]|perf|pwi|flash|b0|b1000)\b|\b(pd|ct|pet|dir|fa|md)\b(?! \d)"
)
_ANATOMY = r"brain|bet|skull|head|icv|tissues?|gm|wm|csf|gr[ae]y|white|ventricles?|hippocampus|dseg|t1\w*"
# The first match wins, tried on a scan's own name and then on each folder above it. "" is no column.
_COLUMNS = (
    ("", r"\b(dwi|dti|adc|fmap|sbref|boldref|[mz]?falff\w*|t2w?(?! ?flair| tirm)|localizer)\b"),
    ("", r"\b(probseg|aseg|aparc|wmparc|synthseg|pve|pveseg|atlas)\b"),
    ("", rf"^(?!.*(lesion|wmh|tumou?r|glioma))(?=.*{_MASK}).*\b({_ANATOMY})\b"),
    ("mask", _MASK),
    ("lesion", _LESION),
    ("bold", r"\bspace t1w\b.*\bbold\b"),
    ("t1", r"\bt1(w|img|raw)?\b|mprage"),
    ("flair", r"flair"),
    ("alff", r"\bs?m?alff(map)?\b"),
    ("reho", r"\bs?m?reho(map)?\b"),
    ("bold", r"\b(bold|funimg|funraw|func|rest|fmri)\b"),
    ("", _OTHER_SEQUENCE),
)
# Brain masks, DPABI's intermediate steps such as FunImgARW and T1ImgCoreg, and its z-maps and fALFF.
_DERIVED = re.compile(
    r"brain[-_ ]?mask|desc-brain|^(fun|t1)img[a-z]|realignparam|(auto|warped|tion)masks"
    r"|^s?(z(alff|reho)|[mz]?falff)map",
    re.I,
)
# DPABI and fMRIPrep write one scan in several forms. Each pattern narrows the choice, if any name has it.
_PREFERRED = {
    "t1": (r"^(?!.*_space-).*_desc-preproc_T1w", r"^co|_Crop_"),
    "bold": (r"_task-rest", r"_space-MNI.*_desc-preproc_bold"),
    "alff": (r"^s?mALFFMap", r"^m?ALFFMap"),  # the paper smooths before ALFF, and after ReHo
    "reho": (r"^s?mReHoMap", r"^sm?ReHoMap"),
}
_SORTING_FOLDER = re.compile(r"derivatives|results|images?(tr|ts)?|scans?", re.I)
_VISIT = re.compile(
    r"(?<![a-z])(?:ses-|(?:ses|session|visit|timepoint|tp)[-_ ]?(?=\d)|(?=baseline|follow))0*([a-z0-9]+)"
)
_BY_CONTRAST = {Contrast.FLAIR: "flair", Contrast.T1: "t1", Contrast.BOLD: "bold"}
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
    assumed: list[Path] = field(default_factory=list)  # taken for the FLAIR, though nothing says so
    other_visits: list[Path] = field(default_factory=list)  # masks that were left out


def match_scans(root: Path, ids: Sequence[str]) -> Matches:
    """Ids match in any letter case, and without leading zeros or BIDS's `sub-` if that is unambiguous."""
    if not root.is_dir():
        raise InputError("The folder of scans does not exist; check its path.")
    owners = _Owners(ids)
    matches = Matches({id_: defaultdict(list) for id_ in ids}, [], [])
    scans = {
        found: names
        for found in _scans(root, matches.unreadable)
        if not any(map(_DERIVED.search, names := found.path.relative_to(root).parts or ("",)))
    }
    by_path = _owners_by_path(list(scans.values()), owners)
    for found, names in scans.items():
        if len(claimed := owners.of(found.patient_id) | by_path.get(names, set())) != 1:
            matches.strays.append(found.path)
            continue
        (owner,) = claimed
        if found.columns:
            matches.dicom.add(found.path)
        for column in _named_columns(names) if found.columns is None else found.columns:
            matches.paths[owner][column].append(found.path)
    for owner, columns in matches.paths.items():
        unnamed = columns.pop("unnamed", [])
        # A folder named "lesion" holds masks if the scans are elsewhere; otherwise it is a group of patients.
        if lesion := columns.pop("lesion", []):
            (columns["mask"] if unnamed or "flair" in columns else unnamed).extend(lesion)
        if unnamed and "flair" not in columns:
            columns["flair"] = _settled(unnamed, "flair", owner, matches)
            matches.assumed += columns["flair"] if len(columns["flair"]) == 1 else []
        matches.other_visits += _drop_other_visits(columns, root)
        for column, paths in columns.items():
            if len(paths) > 1:
                columns[column] = _settled(paths, column, owner, matches)
    return matches


class _Claim(NamedTuple):
    """A name on a scan's path that fits an id."""

    depth: int
    ids: set[str]


def _owners_by_path(paths: list[Names], owners: "_Owners") -> dict[Names, set[str]]:
    """Return the ids in the first name of each path that fits any, unless it may be a series or a visit.

    A bare number counts only at the depth where most ids are found, or in folders such as `masks`. No id
    counts inside a folder named like the patients' folders beside it: that is a patient whom the sheet lacks.
    """
    claims = {names: found for names in paths if (found := list(_claims(names, owners)))}
    above: dict[tuple[int, str], set[str]] = defaultdict(set)
    for found in claims.values():
        for claim in found:
            for id_ in claim.ids:
                above[claim.depth, id_] |= found[0].ids
    # A number that recurs in several patients' folders is no patient.
    votes = Counter(depth for (depth, _), patients in above.items() if len(patients) == 1)
    usual = max(sorted(votes), key=votes.__getitem__, default=0)
    patient_folders = {_likeness(names, found[0].depth) for names, found in claims.items()}

    def trusted(names: Names, claim: _Claim) -> bool:
        if any(_likeness(names, depth) in patient_folders for depth in range(claim.depth)):
            return False
        lettered = names[claim.depth].lower().startswith("sub") or any(map(str.isalpha, min(claim.ids)))
        by_kind = claim.depth > 0 and all(
            map(_sorts_by_kind, names[min(usual, claim.depth - 1) : claim.depth])
        )
        return claim.depth == usual or lettered or by_kind

    return {names: found[0].ids for names, found in claims.items() if trusted(names, found[0])}


def _claims(names: Names, owners: "_Owners") -> Iterator[_Claim]:
    for depth, name in enumerate(names):
        if ids := owners.of(name) or (owners.in_name(name) if depth == len(names) - 1 else set()):
            yield _Claim(depth, ids)


def _sorts_by_kind(folder: str) -> bool:
    return bool(_column(folder) or _SORTING_FOLDER.fullmatch(folder))


def _likeness(names: Names, depth: int) -> Names:
    return *names[:depth], re.sub(r"\d+", "#", names[depth].casefold())


def _drop_other_visits(columns: dict[str, list[Path]], root: Path) -> list[Path]:
    """Remove and return the masks whose names state a visit that no FLAIR is from."""

    def visit(path: Path) -> str:
        stated = _VISIT.search(path.relative_to(root).as_posix().lower())
        return stated[1] if stated else ""

    visits = {visit(path) for path in columns.get("flair", [])}
    if not visits or "" in visits:
        return []
    masks = columns.pop("mask", [])
    if kept := [path for path in masks if visit(path) in {"", *visits}]:
        columns["mask"] = kept
    return [path for path in masks if path not in kept]


def _settled(paths: list[Path], column: str, owner: str, matches: Matches) -> list[Path]:
    """Prefer the form that the pipeline takes, and a file to a folder. The reader ranks DICOM FLAIRs."""
    for pattern in _PREFERRED.get(column, ()):
        paths = [path for path in paths if re.search(pattern, path.name)] or paths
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
    return next((column for column, pattern in _COLUMNS if re.search(pattern, words)), None)


def _named_columns(names: Names) -> list[str]:
    """Besides real columns there are "unnamed" and "lesion", which the patient's other scans settle."""
    if _column(names[-1]) == "lesion" and not re.match(r"lesions?[-_ ]\d", names[-1], re.I):
        return ["mask"]
    column = next((found for name in reversed(names) if (found := _column(name)) is not None), "unnamed")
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
