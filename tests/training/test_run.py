"""Whole training runs on small generated cohorts, in which a positive's lesion is brighter."""

import csv
import json
import logging
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch

import neurorad
from neurorad.training.recipe import Recipe, load_recipe
from neurorad.training.run import train

torch.set_num_threads(1)  # the same sums in every run, and no spinning on a busy machine

ABOUT = dict.fromkeys(("description", "population", "data", "licence"), "Synthetic <b>balls</b>.") | {
    "name": "toy"
}
SEGMENTER = {
    "network": {"widths": [8, 8], "pixel_mm": 3},
    "steps": 120,
    "batch": 4,
    "crop": 32,
    "optimiser": "muon",
    "learning_rate": 0.03,
    "augmentation": dict.fromkeys(
        ("thick_slices", "skull_stripping", "synthetic_lesions", "lesion_contrast"), 0.1
    ),
}
CLASSIFIER = {
    "outcome_column": "ill",
    "outcome": "illness",
    "clinical": [{"name": "age"}],
    "epochs": 30,
    "learning_rate": 0.003,
    "folds": 3,
    "repeats": 1,
}


def write_patient(folder, number, seed):
    rng = np.random.default_rng([number, seed])
    x, y, z = np.ogrid[:120:3, :120:3, :120:6]
    centre = 60 + rng.uniform(-12, 12, 3)
    lesion = np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2) < rng.uniform(14, 18)
    head = np.sqrt((x - 60) ** 2 + (y - 60) ** 2 + (z - 60) ** 2) < 50
    image = 100 * head + lesion * (70 + 50 * (number % 2)) + rng.normal(0, 4, head.shape)
    for name, voxels in (("flair", image.astype(np.int16)), ("mask", lesion.astype(np.uint8))):
        nib.Nifti1Image(voxels, np.diag([3.0, 3, 6, 1])).to_filename(folder / f"{name}{number}.nii")
    return f"p{number},flair{number}.nii,mask{number}.nii,{rng.integers(20, 80)},{number % 2}"


def write_cohort(folder, changed=()):
    rows = [write_patient(folder, number, int(f"p{number}" in changed)) for number in range(50)]
    rows.append("lost,,,50,")
    (folder / "cohort.csv").write_text("\n".join(["id,flair,mask,age,ill", *rows]))
    return [folder / "cohort.csv"]


def predictions(out):
    return {row["id"]: row for row in csv.DictReader((out / "predictions.csv").read_text().splitlines())}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(Recipe(**ABOUT, segmenter=SEGMENTER, classifier=CLASSIFIER), write_cohort(folder), folder)
    return folder


def test_both_networks_learn_what_was_planted(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["auc"]["low"] <= metrics["auc"]["value"] <= metrics["auc"]["high"]
    assert metrics["auc"]["value"] > 0.85
    assert next(one for one in metrics["figures"] if one["metric"].startswith("Dice per"))["value"] > 0.8


def test_the_bundle_serves_what_predictions_csv_says(run):
    model, rows = neurorad.load_model(run), predictions(run)
    assert rows["lost"]["left_out"]
    for case in list(csv.DictReader((run / "cohort.csv").read_text().splitlines()))[:50]:
        result = model.predict(run / case["flair"], run / case["mask"], {"age": case["age"]})
        assert result.status == rows[case["id"]]["status"]
        assert str(result.risk.probability if result.risk else "") == rows[case["id"]]["probability"]


def test_the_report_shows_users_text_as_text(run):
    assert "&lt;b&gt;balls" in (run / "report.html").read_text()


def test_test_patients_change_no_weight_or_threshold(run, tmp_path):
    tested = [id_ for id_, row in predictions(run).items() if row["split"] == "test"]
    recipe = Recipe(**ABOUT, segmenter=SEGMENTER, classifier=CLASSIFIER)
    other = train(recipe, write_cohort(tmp_path, changed=tested), tmp_path)[0].manifest
    first = neurorad.load_model(run).bundle.manifest
    assert other.performance != first.performance
    assert (other.files, other.classifier) == (first.files, first.classifier)


def test_a_stopped_run_resumes_to_the_same_weights(run, tmp_path, caplog):
    recipe = Recipe(**ABOUT, segmenter=SEGMENTER | {"validate_every": 60}, classifier=CLASSIFIER)

    def stop_at_first_validation(record):
        raise KeyboardInterrupt

    log = logging.getLogger("neurorad.training.segmenter")
    caplog.set_level(logging.INFO, log.name)
    log.addFilter(stop_at_first_validation)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, [run / "cohort.csv"], tmp_path)
    log.removeFilter(stop_at_first_validation)
    resumed, _ = train(recipe, [run / "cohort.csv"], tmp_path)
    assert "Resuming after step 60." in caplog.messages
    assert resumed.manifest.files == neurorad.load_model(run).bundle.manifest.files


def test_a_reused_segmenter_brings_its_split_and_is_never_scored_on_its_own_patients(run, tmp_path):
    recipe = Recipe(**ABOUT, segmenter=str(run), classifier=CLASSIFIER)
    _, patients = train(recipe, [run / "cohort.csv"], tmp_path / "known", seed=5)
    assert {one.case.id: one.part for one in patients} == {
        id_: row["split"] for id_, row in predictions(run).items()
    }
    assert all(one.seen_by_segmenter == (one.part != "test") for one in patients)

    stranger = shutil.copytree(run / "model", tmp_path / "stranger")
    bundle, _ = train(
        recipe.model_copy(update={"segmenter": str(stranger)}), [run / "cohort.csv"], tmp_path / "unknown"
    )
    assert bundle.manifest.classifier.origins == ("drawn",)


def test_a_shipped_recipe_on_other_patients_claims_nothing_of_its_own_data_and_a_rerun_keeps_the_split(
    run, tmp_path
):
    shipped = load_recipe("glioma-grade")
    quick = shipped.classifier.model_copy(update={"outcome_column": "ill", "epochs": 2, "repeats": 1})
    recipe = shipped.model_copy(update={"classifier": quick})
    bundle, patients = train(recipe, [run / "cohort.csv"], tmp_path, skip_test=True)
    assert (bundle.name, "TCGA" in (bundle.folder / "MODEL_CARD.md").read_text()) == ("custom", False)
    assert not any(one.seen_by_segmenter or one.part == "test" for one in patients)
    before = {id_: row["split"] for id_, row in predictions(tmp_path).items()}
    train(recipe, [run / "cohort.csv"], tmp_path, seed=1, skip_test=True)
    assert {id_: row["split"] for id_, row in predictions(tmp_path).items()} == before
    assert list(before.values()).count("test") == 10


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("id,flair,age\na,a.nii,50", "no column 'ill'"),
        ("id,flair,age,ill\na,a.nii,old,1", "does not exist in row 2.*age is not a number"),
        ("id,flair,age,ill\na,,50,maybe", "holds 'maybe'"),
        ("id,flair,age,ill\na,,50,1", "0 usable positive"),
    ],
)
def test_an_unusable_cohort_is_refused_with_the_cause(tmp_path, table, cause):
    (tmp_path / "cohort.csv").write_text(table)
    with pytest.raises(neurorad.InputError, match=cause):
        train(
            Recipe(**ABOUT, segmenter="flair-lesions", classifier=CLASSIFIER),
            [tmp_path / "cohort.csv"],
            tmp_path,
        )
