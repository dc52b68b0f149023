"""One training run, from a recipe and cohorts to a bundle and its report."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from neurorad.core.bundle import Bundle
from neurorad.core.inputs import LESION_ROLES, NETWORK_ROLES
from neurorad.core.manifest import Manifest, Pipeline, SegmenterSettings
from neurorad.evaluation.document import Section
from neurorad.formats.tables import write_table
from neurorad.model import load_model
from neurorad.training.analysis import require_enough
from neurorad.training.card import model_card
from neurorad.training.classifier_study import train_classifier
from neurorad.training.cohort_sections import figures_table, flow
from neurorad.training.enrolment import assign_parts
from neurorad.training.leaks import refuse_leaks
from neurorad.training.network_study import train_networks
from neurorad.training.outputs import MODEL, Outputs, drafting, earlier_test_scorings
from neurorad.training.patients import Patient, read_patients
from neurorad.training.recipe import BaseRecipe, NetworkRecipe, Recipe
from neurorad.training.segmenter_recipe import SegmenterRecipe
from neurorad.training.segmenter_study import score_segmenter, train_segmenter
from neurorad.training.split import SEGMENTER_SPLIT, Part, read_split, shipped_split
from neurorad.training.variables import described


def train(
    recipe: Recipe | NetworkRecipe, cohorts: Sequence[Path], out: Path, seed: int = 0, skip_test: bool = False
) -> tuple[Bundle, list[Patient]]:
    """Write `model/`, `report.html`, `predictions.csv` and `metrics.json` into `out`.

    `skip_test` leaves the test patients unmeasured, for trying settings without wearing them out.
    """
    study = recipe.classifier
    segmenter = recipe.segmenter if isinstance(recipe, Recipe) else None
    source = load_model(recipe.segmenter_source).bundle if recipe.segmenter_source else None
    fitted = isinstance(segmenter, SegmenterRecipe)
    if source:
        source.require(Pipeline.LESIONS)
    needs = ["flair", "mask"] if fitted else ["flair"] if segmenter else []
    read = partial(
        read_patients,
        cohorts,
        study.outcome_column if study else None,
        needs=needs,
        images=LESION_ROLES if segmenter else NETWORK_ROLES,
    )
    enrolled = read([one for one in study.clinical if one.plausible] if study else ())
    segmenter_parts = assign_parts(enrolled, recipe.split, out, seed, source, fitted)
    patients = [one for one in enrolled if not (skip_test and one.part == Part.TEST)]
    if study:
        if not all(one.plausible for one in study.clinical):
            variables = described(study.clinical, enrolled, categories=bool(segmenter))
            read(variables)  # refuses, by row, the cells that do not fit
            study = study.model_copy(update={"clinical": variables})
            recipe = recipe.model_copy(update={"classifier": study})
        refuse_leaks(patients, study.clinical)
        require_enough(patients, study)
    if (
        recipe.split.file == shipped_split()
        and {one.case.id for one in enrolled} - read_split(shipped_split()).keys()
    ):
        recipe = recipe.for_other_data()
    scorings = max(recipe.earlier_test_scorings, earlier_test_scorings(out))
    scorings += any(one.part == Part.TEST for one in patients)

    with drafting(out, cohorts) as draft:
        (folder := draft / MODEL).mkdir()
        if isinstance(recipe, NetworkRecipe):
            bundle, outputs = train_networks(patients, recipe, folder, seed)
        else:
            bundle, outputs = _with_segmenter(recipe, source, patients, folder, out, seed)
            if recipe.classifier:
                segmenter_figures = outputs.figures
                bundle, outputs = train_classifier(
                    patients, bundle, recipe.classifier, seed, _segmenting(recipe, source)
                )
                outputs.figures += segmenter_figures
        manifest = Bundle.seal(
            folder, bundle.manifest.model_copy(update={"performance": tuple(outputs.figures)})
        ).manifest
        card = model_card(manifest, recipe, patients, seed, scorings, outputs.metrics.get("model"))
        (folder / "MODEL_CARD.md").write_text(card, encoding="utf-8")
        outputs.metrics["test_scorings"] = scorings
        outputs.sections.append(_about(recipe, scorings))
        outputs.write(draft, f"{recipe.name}: training report", enrolled)
        if segmenter and segmenter_parts:
            write_table(
                draft / SEGMENTER_SPLIT, ({"id": id_, "split": part} for id_, part in segmenter_parts.items())
            )
    return Bundle.open(out / MODEL), patients


def _with_segmenter(
    recipe: Recipe, source: Bundle | None, patients: Sequence[Patient], folder: Path, out: Path, seed: int
) -> tuple[Bundle, Outputs]:
    """Return a bundle in `folder` with the segmenter of `source`, or with one trained here."""
    if source and isinstance(recipe.segmenter, str):
        for file in source.manifest.files:
            if file.startswith("segmenter."):
                (folder / file).write_bytes(source.read(file))
        return Bundle.seal(folder, _manifest(recipe, source.manifest.segmenter)), Outputs()
    assert isinstance(recipe.segmenter, SegmenterRecipe)
    network = train_segmenter(patients, recipe.segmenter, source, folder, out, seed)
    bundle = Bundle.seal(folder, _manifest(recipe, network))
    figures = score_segmenter(patients, bundle, recipe.segmenter)
    parts = {
        part.capitalize(): [one for one in patients if one.part == part and not one.exit] for part in Part
    }
    return bundle, Outputs(figures, [Section("Summary", [figures_table(figures)]), flow(patients, parts)])


def _segmenting(recipe: Recipe, source: Bundle | None) -> str:
    own, start = recipe.segmenter, f"the UNet++ of {source.name}" if source else "a UNet++"
    if isinstance(own, str):
        return f"Predicted masks came from {start}, unchanged."
    length = f"{own.steps} steps" if own.steps else f"up to {own.epochs} epochs"
    return (
        f"Predicted masks came from {start}, {'fine-tuned' if source else 'trained'} on the training "
        f"patients for {length} in batches of {own.batch} ({own.loss.dice:g} Dice and {1 - own.loss.dice:g} "
        f"cross-entropy loss; {own.optimiser} at a learning rate of {own.learning_rate:g} with cosine decay)."
    )


def _manifest(recipe: Recipe, segmenter: SegmenterSettings) -> Manifest:
    shared = recipe.model_dump(include={"name", "description", "population", "data", "licence", "features"})
    return Manifest(segmenter=segmenter, **shared)


def _about(recipe: BaseRecipe, scorings: int) -> Section:
    facts = {"Population": recipe.population, "Data": recipe.data, "Licence": recipe.licence}
    scored = f"Runs that have scored these test patients, as far as is known: {scorings}."
    return Section(
        "About the model",
        [recipe.description, *(f"{name}: {text}" for name, text in facts.items()), *recipe.limits, scored],
    )
