"""Picking one series of a study from its headers, and saying why."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from neurorad.core.errors import InputError
from neurorad.core.protocol import Contrast
from neurorad.formats.dicom.headers import NotASlice
from neurorad.formats.dicom.stack import Stack
from neurorad.formats.dicom.study import Series, Survey

_WHOLE_BRAIN_MM = 100.0
_THIN_MM = 2.0
_RUN_VOLUMES = 20  # references for distortion or multiband have fewer


class Choice(NamedTuple):
    series: Series
    reason: str  # empty if there was nothing to choose from


class _Merit(NamedTuple):
    """Compared in this order; more is better."""

    usable: bool
    whole: bool
    run: bool
    resting: bool
    unaligned: bool
    original: bool
    axial: bool
    timed: bool
    before_contrast: bool
    thin: bool
    number: int


_BECAUSE = (  # one for each merit
    "the next has missing or misplaced slices",
    "the next covers too little of the head",
    "the next is a reference scan of a few volumes",
    "the next is not described as a resting run",
    "the next was realigned by the scanner, which hides the head's motion",
    "the next is a reformat",
    "the next has thick slices that are not axial",
    "the next is identified only by its description",
    "the next was acquired after contrast",
    "the next has thick slices",
    "it is the latest, and a repeat usually replaces a poor scan",
)


def choose(survey: Survey, wanted: Contrast = Contrast.FLAIR) -> Choice:
    """Return the only series, whatever it shows, or the best of several that have the `wanted` contrast."""
    scans = [series for series in survey.series if not series.is_segmentation]
    if not scans:
        found = min(survey.passed_over, key=list(NotASlice).index, default="a DICOM SEG")
        raise InputError(
            f"The input holds no 3-D series, only {found}; give a scan's slices or a NIfTI file."
        )
    if len(scans) == 1:
        return Choice(scans[0], "")
    if len({series.identity.patient_id for series in scans}) > 1:
        raise InputError(f"The input holds {len(scans)} DICOM series of several patients; give one's only.")
    fitting = [one for one in scans if one.protocol.contrast is wanted and not one.protocol.body_part]
    if not fitting:
        raise InputError(
            f"The input holds {len(scans)} DICOM series ({_kinds(scans)}), and none is a {wanted} series of "
            "the head; give the one that is meant."
        )
    if len({series.identity.study_uid for series in fitting}) > 1:
        raise InputError(f"The input holds {wanted} series from several studies; give one study.")

    # The UID only makes a tie independent of the files' order.
    ranked = sorted(
        ((_merit(one), one.identity, one) for one in fitting), key=lambda entry: entry[:2], reverse=True
    )
    merit, _, best = ranked[0]
    _require_no_stray(best, scans)
    if len(ranked) == 1:
        why = f"it is the only {wanted} series"
    else:
        differences = zip(_BECAUSE, merit, ranked[1][0], strict=True)
        decisive = next((text for text, ours, theirs in differences if ours != theirs), "they rank alike")
        why = f"of {len(ranked)} {wanted} series, {decisive}"
    return Choice(
        best,
        f"Of {len(scans)} DICOM series ({_kinds(scans)}), {best.label} was read ({len(best.frames)} images; "
        f"{best.protocol.evidence}): {why}.",
    )


def is_whole(series: Series) -> bool:
    """Whether the slices form an even stack that is large enough to hold a brain."""
    return _merit(series).whole


def _merit(series: Series) -> _Merit:
    protocol = series.protocol
    try:
        stack = Stack.of(series)
    except InputError:
        usable = whole = run = axial = thin = False
    else:
        usable, geometry = True, stack.geometry.axial()
        run = protocol.contrast is Contrast.BOLD and len(stack.slices[0]) >= _RUN_VOLUMES
        thin = protocol.contrast is Contrast.T1 and max(geometry.spacing_mm) <= _THIN_MM
        whole = bool(np.multiply(geometry.shape, geometry.spacing_mm).min() >= _WHOLE_BRAIN_MM)
        axial = max(geometry.spacing_mm[1:]) <= _THIN_MM
    return _Merit(
        usable=usable,
        whole=whole,
        run=run,
        resting=protocol.resting,
        unaligned=not protocol.realigned,
        original=protocol.original,
        axial=axial,
        timed=protocol.timed,
        before_contrast=not protocol.after_contrast,
        thin=thin,
        number=series.number,
    )


def _require_no_stray(chosen: Series, scans: list[Series]) -> None:
    """A slice whose UID was damaged or rewritten looks like a series of one; at an end it leaves no gap."""
    for other in scans:
        alike = (other.number, other.protocol) == (chosen.number, chosen.protocol)
        if other is not chosen and alike and len(other.frames) <= 1:
            raise InputError(
                "One DICOM series is split over several series UIDs, by damage or by an anonymiser; export "
                "it again."
            )


def _kinds(scans: list[Series]) -> str:
    counts = Counter(series.protocol.contrast for series in scans)
    return ", ".join(f"{counts[contrast]} {contrast}" for contrast in Contrast if counts[contrast])
