"""Noticing, in a cohort for evaluation, the patients that a model was trained on."""

from collections.abc import Sequence

from neurorad.core.bundle import Bundle, shipped_models
from neurorad.formats.cohort import read_cohort
from neurorad.training.cache import scan_checksum
from neurorad.training.outputs import MODEL, PREDICTIONS
from neurorad.training.patients import Exit, Patient
from neurorad.training.split import Part, read_split, segmenter_split, shipped_split

_CHECKSUMS = ("scan_checksum", "features_checksum")


def leave_out_the_seen(patients: Sequence[Patient], bundle: Bundle) -> list[str]:
    """Leave out those whom the model was trained on, and return what the reader must know about that.

    A bundle names no patient, so this rests on the predictions.csv beside it, or on the shipped split. Where
    there are checksums they decide, since two hospitals may both number their patients from 1.
    """
    folder, ids, checksums, known = bundle.folder.resolve(), set[str](), set[str](), True
    tested = set[str]()
    if folder.parent == shipped_models().resolve():
        ids = {id_ for id_, part in read_split(shipped_split()).items() if part != Part.TEST}
    elif known := folder.name == MODEL and (folder.parent / PREDICTIONS).is_file():
        cases = read_cohort(folder.parent / PREDICTIONS, ["split"]).cases
        ids = {case.id for case in cases if case.values["split"] != Part.TEST}
        checksums = {case.values.get(name, "") for case in cases if case.id in ids for name in _CHECKSUMS} - {
            ""
        }
        tested = {case.values.get(name, "") for case in cases if case.id not in ids for name in _CHECKSUMS}

    segmenter_parts = None if bundle.manifest.networks else segmenter_split(bundle)
    seen = set()
    for one in patients:
        one.results["scan_checksum"] = scan_checksum(one.case)
        if checksums.intersection(map(one.results.get, _CHECKSUMS)) if checksums else one.case.id in ids:
            seen.add(one.person)
        # A run's own ids were settled above; the shipped segmenter's are unlike any hospital's.
        one.seen_by_segmenter = (
            one.case.id not in ids and (segmenter_parts or {}).get(one.case.id, Part.TEST) != Part.TEST
        )
    for one in patients:
        if one.person in seen:
            one.part = Part.TRAIN
            one.leave_out(Exit.TRAINED_ON)

    warnings = []
    if not known:
        warnings.append(
            "The bundle has no predictions.csv of its training run beside it, so patients that it was "
            "trained on cannot be noticed. Make sure that this cohort has none."
        )
    if seen:
        warnings.append(f"The model was trained on {len(seen)} of these patients; they are in no figure.")
    tested -= {""}
    if again := sum(
        not one.exit and not tested.isdisjoint(map(one.results.get, _CHECKSUMS)) for one in patients
    ):
        warnings.append(
            f"{again} of these patients are the training run's own test patients, so this is no external "
            "validation. Remove them for one."
        )
    if namesakes := sum(one.case.id in ids and one.person not in seen for one in patients):
        warnings.append(
            f"{namesakes} patients have the id of a training patient but another scan. They are counted as "
            "other people; if they are the same, remove them, because the figures then flatter the model."
        )
    return warnings
