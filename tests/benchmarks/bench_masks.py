"""Masks read back from lesions drawn on real scans by a simulated viewer"""

import os
from dataclasses import replace

import numpy as np

from neurorad.annotations.ink import Drawing
from neurorad.annotations.options import Method
from neurorad.annotations.recovery import recover
from neurorad.core.bundle import shipped_models
from neurorad.core.errors import InputError
from neurorad.formats.cohort import read_cohort
from neurorad.training.split import read_split
from tests.benchmarks.timing import print_table
from tests.viewer import COLOURS, Export, annotated, slices_of

WHITE, OWN = (255, 255, 255), "the lesion's colour"
SCREEN = {"zoom": 2.5, "shift": (90, -20), "size": (800, 600), "window": (10, 220)}
EXPORTS = {
    "PNG, outline": Export("inner"),
    "PNG, translucent fill": Export(fill=0.35),
    "PNG, outline outside the edge": Export("outer"),
    "PNG, thick outline and fill": Export("thick", fill=0.3),
    "PNG, outline, white labels": Export("inner", text=WHITE),
    "PNG, fill, labels in its colour": Export(fill=0.35, text=OWN),
    "PNG screenshot, smooth open outline, labels in its colour": Export(
        "smooth", gap=0.06, text=OWN, **SCREEN
    ),
    "PNG screenshot, white outline": Export("smooth", colour=WHITE, **SCREEN),
    "Shifted JPEG, outline": Export("inner", shift=(3, -2), quality=85),
    "Shifted JPEG, translucent fill": Export(fill=0.35, shift=(3, -2), quality=85),
    "JPEG screenshot, smooth outline, white labels": Export("smooth", text=WHITE, quality=85, **SCREEN),
}
SLICES = 4
TUNED = ("101228", "101627", "104252", "104670", "105911")


def main(data):
    """PART=train scores the patients that the rules were tuned on instead."""
    tuning = os.environ.get("PART") == "train"
    groups = patients(data, tuning)
    header = ["Export", *(f"{name} ({len(cases)}): mean Dice (lowest)" for name, cases in groups.items())]
    rows = [
        [name, *(summary(cases, export) for cases in groups.values())] for name, export in EXPORTS.items()
    ]
    print_table(header, rows)
    rows = [
        [f"{name}, {method}", *(summary(cases, EXPORTS[name], method) for cases in groups.values())]
        for name in ("PNG, outline", "PNG, translucent fill")
        for method in list(Method)[1:]
    ]
    print_table(header, rows)


def patients(data, tuning):
    """Return the scans that were tuned on, or the others: the glioma test set and the rest of Tabriz."""
    parts = read_split(shipped_models() / "split.csv")
    glioma, small = (read_cohort(data / name / "cohort.csv").cases for name in ("glioma", "small-lesions"))
    tabriz = [case for case in small if case.id.startswith("tabriz")]
    groups = {
        "Glioma": [case for case in glioma if parts[case.id] == "train"][::14]
        if tuning
        else [case for case in glioma if parts[case.id] == "test"],
        "Tabriz": [case for case in tabriz if case.id.endswith(TUNED) == tuning],
    }
    return {name: [slices_of(case.flair, case.mask) for case in cases] for name, cases in groups.items()}


def summary(cases, export, method=Method.SHAPES):
    scores = []
    for number, (planes, lesion) in enumerate(cases):
        try:
            scores.append(score(planes, lesion, in_colour(export, COLOURS[number % len(COLOURS)]), method))
        except InputError:
            continue
    refused = f", {len(cases) - len(scores)} refused" * (len(scores) < len(cases))
    return f"{np.mean(scores):.3f} ({min(scores):.3f}){refused}"


def in_colour(export, colour):
    if export.colour == WHITE:
        return export
    return replace(export, colour=colour, text=colour if export.text == OWN else export.text)


def score(planes, lesion, export, method=Method.SHAPES, slices=SLICES):
    """Return the Dice over up to `slices` slices, spread evenly over those with lesion."""
    holding = np.flatnonzero(lesion.any(axis=(1, 2)))
    chosen = np.unique(holding[np.linspace(0, len(holding) - 1, slices).round().astype(int)])
    drawings = (
        (Drawing.of(np.asarray(annotated(planes[index], lesion[index], export)), bool(export.quality)), index)
        for index in chosen
    )
    mask = recover(planes, drawings, method, clean_up=method is not Method.SHAPES).mask
    return 2 * (mask[chosen] & lesion[chosen]).sum() / (mask.sum() + lesion[chosen].sum())
