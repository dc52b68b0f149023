"""One training run, from a recipe and cohorts to a bundle and its figures."""

import json
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from neurorad.core.bundle import Bundle
from neurorad.core.errors import InputError
from neurorad.core.manifest import Figure, Manifest, SegmenterSettings
from neurorad.formats.tables import write_table
from neurorad.model import load_model
from neurorad.training.card import card_page, model_card
from neurorad.training.classifier_study import train_classifier
from neurorad.training.patients import Patient, enrol
from neurorad.training.recipe import Recipe
from neurorad.training.segmenter_recipe import SegmenterRecipe
from neurorad.training.segmenter_study import score_segmenter, train_segmenter
from neurorad.training.split import SEGMENTER_SPLIT, Part, read_split, segmenter_split, shipped_split


def train(
    recipe: Recipe, cohorts: Sequence[Path], out: Path, seed: int = 0, skip_test: bool = False
) -> tuple[Bundle, list[Patient]]:
    """Write `model/`, `report.html`, `predictions.csv` and `metrics.json` into `out`.

    `skip_test` leaves the test patients unread, for trying settings without wearing them out.
    An earlier model in `out` is replaced only when the new one is complete.
    """
    source = load_model(recipe.segmenter).bundle if isinstance(recipe.segmenter, str) else None
    inherited = segmenter_split(source) if source else None
    enrolled = enrol(
        cohorts, recipe, (inherited or {}) | _earlier_split(out) | read_split(recipe.split.file), seed
    )
    segmenter_parts = inherited if source else {patient.case.id: patient.part for patient in enrolled}
    if segmenter_parts is not None:
        for patient in enrolled:
            patient.seen_by_segmenter = segmenter_parts.get(patient.case.id, Part.TEST) != Part.TEST
    if (
        recipe.split.file == shipped_split()
        and not {one.case.id for one in enrolled} <= read_split(shipped_split()).keys()
    ):
        recipe = recipe.for_other_data()
    patients = [one for one in enrolled if not (skip_test and one.part == Part.TEST)]

    final, draft = out / "model", out / ".unfinished" / "model"
    if final.exists() and not (final / "manifest.json").is_file():
        raise InputError(
            "The output folder has a `model` folder that is not a bundle; choose another folder."
        )
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)

    figures: list[Figure] = []
    if source:
        for file in source.manifest.files:
            if file.startswith("segmenter."):
                (draft / file).write_bytes(source.read(file))
        bundle = Bundle.seal(draft, _manifest(recipe, source.manifest.segmenter))
    elif isinstance(recipe.segmenter, SegmenterRecipe):
        network = train_segmenter(patients, recipe.segmenter, draft, out, seed)
        bundle = Bundle.seal(draft, _manifest(recipe, network))
        figures = score_segmenter(patients, bundle, recipe.segmenter)
    metrics: dict[str, object] = {}
    if recipe.classifier:
        bundle, risk_figures = train_classifier(patients, bundle, recipe.classifier, seed)
        metrics["auc"] = risk_figures[0].model_dump()
        figures = risk_figures + figures

    manifest = bundle.manifest.model_copy(update={"performance": tuple(figures)})
    Bundle.seal(draft, manifest)
    card = model_card(manifest, recipe, patients, seed)
    (draft / "MODEL_CARD.md").write_text(card, encoding="utf-8")
    shutil.rmtree(final, ignore_errors=True)
    draft.rename(final)
    draft.parent.rmdir()

    metrics["figures"] = [figure.model_dump() for figure in figures]
    (out / "metrics.json").write_text(json.dumps(metrics, indent=1) + "\n", encoding="utf-8")
    (out / "report.html").write_text(card_page(manifest.name, card), encoding="utf-8")
    write_table(out / "predictions.csv", [_row(patient) for patient in enrolled])
    (out / SEGMENTER_SPLIT).unlink(missing_ok=True)
    if segmenter_parts:
        write_table(
            out / SEGMENTER_SPLIT, ({"id": id_, "split": part} for id_, part in segmenter_parts.items())
        )
    return Bundle.open(final), patients


def _earlier_split(out: Path) -> dict[str, Part]:
    """A grown cohort would otherwise be dealt afresh, and tested on patients that were once trained on."""
    if not (out / "metrics.json").is_file() or not (out / "predictions.csv").is_file():
        return {}
    logging.getLogger(__name__).info("Patients keep their parts from the earlier run in this folder.")
    return read_split(out / "predictions.csv")


def _manifest(recipe: Recipe, segmenter: SegmenterSettings) -> Manifest:
    shared = recipe.model_dump(include={"name", "description", "population", "data", "licence", "features"})
    return Manifest(segmenter=segmenter, **shared)


def _row(patient: Patient) -> dict[str, float | str | None]:
    return {
        "id": patient.case.id,
        "site": patient.case.site,
        "split": patient.part,
        "outcome": None if patient.outcome is None else int(patient.outcome),
        "left_out": patient.left_out,
        **patient.results,
    }
