import csv
import json
from collections import Counter

import pytest
from sklearn.metrics import roc_auc_score

from neurorad import InputError
from neurorad.formats.tables import write_table
from neurorad.training import multitask_study
from neurorad.training.recipe import Recipe, load_recipe
from neurorad.training.run import train
from tests.training.planted import write_patient

SMALL = {"widths": [4, 8], "pixel_mm": 6, "min_slice_mm": 24, "epochs": 2, "lime_samples": 50}
RECIPE = Recipe.model_validate(
    dict.fromkeys(("name", "description", "population", "data", "licence"), "synthetic")
    | {
        "segmenter": "flair-lesions",
        "split": {"validation": 0.2, "test": 0.3},
        "features": {"spacing_mm": [6, 3, 3]},
        "classifier": load_recipe("piirs").classifier.model_dump()
        | {"models": ["clinical"], "choose_from": ["clinical"], "folds": 2, "repeats": 1, "multitask": SMALL},
    }
).with_multitask()


def test_it_is_fitted_on_the_training_patients_compared_on_the_test_set_and_not_served(tmp_path, monkeypatch):
    fitted, fit = [], multitask_study.fit_multitask
    monkeypatch.setattr(multitask_study, "fit_multitask", lambda *given: fitted.extend(given) or fit(*given))
    write_table(tmp_path / "cohort.csv", [write_patient(tmp_path, number) for number in range(28)])
    train(RECIPE, [tmp_path / "cohort.csv"], out := tmp_path / "run")

    rows = list(csv.DictReader((out / "predictions.csv").read_text("utf-8-sig").splitlines()))
    parts = Counter(row["split"] for row in rows)
    assert [len(group) for group in fitted[:2]] == [parts["train"], parts["validation"]]
    tested = [row for row in rows if row["split"] == "test" and row["status"] == "ok"]
    area = roc_auc_score(
        *([float(row[name]) for row in tested] for name in ("outcome", "probability_Multi-task"))
    )
    metrics = json.loads((out / "metrics.json").read_bytes())
    assert metrics["multitask"]["test_auc"]["value"] == pytest.approx(area, abs=1e-3)
    assert metrics["model"] == "clinical"
    assert "Multi-task" in (out / "report-files" / "test-delong.csv").read_text("utf-8-sig")
    assert (out / "report-files" / "multi-task-explanations.png").exists()


def test_a_cohort_without_drawn_masks_is_refused_before_any_work(tmp_path):
    write_table(tmp_path / "cohort.csv", [write_patient(tmp_path, n) | {"mask": ""} for n in range(28)])
    with pytest.raises(InputError, match="learns from drawn masks"):
        train(RECIPE, [tmp_path / "cohort.csv"], tmp_path / "run")
