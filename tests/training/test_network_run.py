"""`train hiv-ani` on real ReHo maps with a synthetic outcome, planted in one region of a two-box atlas."""

import csv
import json

import nibabel as nib
import numpy as np
import pytest
import yaml
from scipy.special import expit

import neurorad
from neurorad.cohort_statistics import Choices, cohort_statistics
from neurorad.core.bundle import shipped_models
from neurorad.formats.tables import write_table
from neurorad.training.external import evaluate
from neurorad.training.recipe import load_recipe
from neurorad.training.run import train

TRAINED, EXTERNAL = 44, 12


def read(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("networks"), []
    labels = np.zeros((61, 73, 61), np.uint8)
    labels[38:45, 38:48, 22:30], labels[16:23, 38:48, 22:30] = 1, 2  # this grid runs from right to left
    for number, file in enumerate(sorted((data / "abide-reho/reho").glob("NYU*"))[: TRAINED + EXTERNAL]):
        image, ill = nib.load(file), number % 2
        voxels = image.get_fdata(dtype=np.float32) * np.where(labels == 1, 1 + 0.25 * ill, 1)
        nib.Nifti1Image(voxels.astype(np.float32), image.affine).to_filename(folder / f"{number}.nii")
        clinical = {"age": 30 + number % 7, "cd4": "" if number == 5 else 400 + number * 37 % 101}
        rows.append(
            {"id": f"p{number}", "reho": f"{number}.nii", **clinical, "mean_fd": number % 5 / 50, "ani": ill}
        )
    rows[0] |= {"alff": rows[0]["reho"], "reho": ""}
    write_table(folder / "cohort.csv", rows[:TRAINED])
    write_table(folder / "external.csv", rows[TRAINED:])
    nib.Nifti1Image(labels, image.affine).to_filename(folder / "boxes.nii")
    (folder / "boxes.txt").write_text("1 Box_L\n2 Box_R\n")

    recipe = yaml.safe_load((shipped_models() / "hiv-ani.yaml").read_bytes())
    recipe["atlas"] = {"image": "boxes.nii", "names": "boxes.txt"}
    recipe["classifier"] |= {"repeats": 1, "bootstraps": 20, "selection_bootstraps": 5}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    settings = load_recipe(str(folder / "recipe.yaml")).with_columns(None, ["age", "cd4"])
    train(settings, [folder / "cohort.csv"], folder / "run")
    return folder


def test_the_planted_region_leads_the_score_and_the_report_has_the_papers_parts(run):
    formula = read(run / "run/report-files/radscore.csv")
    assert formula[1]["Input"].startswith("ReHo_Box_L_")
    assert float(formula[1]["Coefficient"]) > 0
    metrics = json.loads((run / "run/metrics.json").read_bytes())
    assert (metrics["model"], list(metrics["models"])) == ("fusion", ["clinical", "fMRI", "fusion"])
    assert metrics["auc"]["value"] > 0.8
    assert set(metrics["optimism"]) == {"final_model", "whole_chain"}
    page = (run / "run/report.html").read_text("utf-8")
    for part in (
        "left out: T1WI, fMRI+T1WI",
        "nomogram.svg",
        "regions.svg",
        "shap.svg",
        "against-clinical",
        "holds mean_fd",
    ):
        assert part in page


def test_the_bundle_serves_the_risk_of_predictions_csv_and_of_the_printed_formula(run):
    model, cohort = neurorad.load_model(run / "run/model"), read(run / "cohort.csv")
    predicted = {row["id"]: row for row in read(run / "run/predictions.csv")}
    intercept, *terms = read(run / "run/report-files/radscore.csv")
    for row in [row for row in cohort[1:7] if predicted[row["id"]]["status"] == "ok"]:
        clinical = {name: float(row[name]) for name in ("age", "cd4") if row[name]}
        result = model.predict(reho=run / row["reho"], clinical=clinical)
        values = {**result.features, **clinical}
        score = float(intercept["Coefficient"]) + sum(
            float(term["Coefficient"])
            * (values.get(term["Input"], float(term["Median"])) - float(term["Mean"]))
            / float(term["SD"])
            for term in terms
        )
        assert result.risk.probability == pytest.approx(float(predicted[row["id"]]["probability"]), abs=1e-6)
        assert float(predicted[row["id"]]["radscore"]) == pytest.approx(score, abs=2e-3)
        assert result.risk.probability == pytest.approx(expit(score), abs=1e-3)
    assert sum(row["status"] == "ok" for row in predicted.values()) >= TRAINED - 4

    assert predicted["p0"]["left_out"].startswith("The study is of ReHo maps")
    assert predicted["p0"]["status"] == model.predict(alff=run / "0.nii").status == "risk_withheld"


def test_stats_compares_the_radscore_only_in_patients_that_it_was_not_fitted_to(run):
    tables, _ = cohort_statistics(
        run / "cohort.csv", Choices("ani", adjust=["mean_fd"]), [run / "run/predictions.csv"]
    )
    rows = {row["variable"]: row for row in tables[-1].values}
    assert set(rows) == {"radscore (test patients)", "out_of_fold_probability"}
    assert rows["radscore (test patients)"]["n_adjusted"] <= 0.3 * TRAINED + 1
    assert all(row["low"] > 0 for row in rows.values())


def test_evaluate_finds_the_effect_in_other_people(run):
    outputs, _ = evaluate(
        neurorad.load_model(run / "run/model").bundle, [run / "external.csv"], run / "external"
    )
    assert outputs.figures[0].n >= EXTERNAL - 2
    assert outputs.figures[0].value > 0.8
