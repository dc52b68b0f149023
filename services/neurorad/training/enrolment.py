"""Giving a cohort's patients their parts, before any training."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from neurorad.core.bundle import Bundle
from neurorad.core.errors import InputError
from neurorad.training.cache import scan_checksum
from neurorad.training.patients import Patient
from neurorad.training.recipe import SplitSettings
from neurorad.training.split import Part, part_named, read_split, segmenter_split, split_patients

_log = logging.getLogger(__name__)


def assign_parts(
    patients: Sequence[Patient],
    settings: SplitSettings,
    out: Path,
    seed: int,
    segmenter: Bundle | None = None,
    fitted: bool = False,
) -> dict[str, Part] | None:
    """Set each patient's part, and return the split that the segmenter has, or will have, been trained on.

    A part is fixed by a `split` column, else the recipe's file, else an earlier run in `out`, else the reused
    `segmenter`'s own split. The other people are dealt within outcome and site. `fitted` says that this run
    trains a segmenter, or goes on training that one.
    """
    inherited = segmenter_split(segmenter) if segmenter else None
    stated = {one.case.id: part_named(cell) for one in patients if (cell := one.case.values.get("split"))}
    fixed = (inherited or {}) | _earlier_split(out) | read_split(settings.file) | stated
    for patient in patients:
        patient.results["scan_checksum"] = scan_checksum(patient.case)
    scans = join_repeats(patients)
    strata = {person: (rows[0].outcome, rows[0].case.site) for person, rows in scans.items()}
    parts = split_patients(strata, _by_person(patients, fixed), settings, seed)
    for patient in patients:
        patient.part = parts[patient.person]

    trained_on = inherited if segmenter else {}
    if trained_on is not None:
        if fitted:
            earlier = {id_: part for id_, part in trained_on.items() if part != Part.TEST}
            trained_on = {patient.case.id: patient.part for patient in patients} | earlier
        for rows in scans.values():
            seen = any(trained_on.get(one.case.id, Part.TEST) != Part.TEST for one in rows)
            for patient in rows:
                patient.seen_by_segmenter = seen
    return trained_on


def join_repeats(patients: Sequence[Patient]) -> dict[str, list[Patient]]:
    """Group the rows. The very same scan under two ids is one person too, lest it be learnt and tested on."""
    owners, merged = dict[str, str](), dict[str, str]()

    def root(person: str) -> str:
        while person in merged:
            person = merged[person]
        return person

    for patient in patients:
        own, checksum = root(patient.person), str(patient.results["scan_checksum"])
        if checksum and (owner := root(owners.setdefault(checksum, own))) != own:
            merged[own] = owner
    if merged:
        _log.warning("%d rows have the very same scan as another row, and count as its repeats.", len(merged))
    scans = defaultdict(list)
    for patient in patients:
        patient.person = root(patient.person)
        scans[patient.person].append(patient)
    if any({True, False} <= {one.outcome for one in rows} for rows in scans.values()):
        raise InputError(
            "Two rows have the very same scan but different outcomes; look for a path or a file that was "
            "copied from one patient to another."
        )
    return scans


def _by_person(patients: Sequence[Patient], fixed: Mapping[str, Part]) -> dict[str, Part]:
    parts: dict[str, Part] = {}
    for one in patients:
        if (part := fixed.get(one.case.id)) and parts.setdefault(one.person, part) != part:
            raise InputError("The split puts two scans of one patient in different parts; put them in one.")
    return parts


def _earlier_split(out: Path) -> dict[str, Part]:
    """A grown cohort would otherwise be dealt afresh, and tested on patients that were once trained on."""
    if not all((out / name).exists() for name in ("model", "metrics.json", "predictions.csv")):
        return {}
    _log.info("Patients keep their parts from the earlier run in this folder.")
    return read_split(out / "predictions.csv")
