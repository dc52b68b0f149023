"""The `piirs` study on a generated cohort with effects in texture, location and C3."""

from dataclasses import replace

import numpy as np
import pytest

from neurorad.evaluation.discrimination import auc
from neurorad.features.names import FEATURE_NAMES
from neurorad.formats.tables import write_table
from neurorad.model import load_model
from neurorad.training.analysis import admit, table_of
from neurorad.training.candidates import lesion_candidates
from neurorad.training.enrolment import assign_parts
from neurorad.training.explanations import clusters_of, importance_of, ranked, shap_of
from neurorad.training.measuring import measure_patients
from neurorad.training.patients import read_patients
from neurorad.training.recipe import load_recipe
from neurorad.training.study import run_study
from tests.training.planted import write_patient


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder, recipe, bundle = tmp_path_factory.mktemp("planted"), load_recipe("piirs"), load_model().bundle
    study = recipe.classifier.model_copy(
        update={"models": ("A", "D", "clinical"), "choose_from": ("D",), "repeats": 1}
    )
    coarse = recipe.features.model_copy(update={"spacing_mm": (6.0, 3.0, 3.0)})
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"features": coarse}))
    write_table(folder / "cohort.csv", [write_patient(folder, number) for number in range(120)])
    patients = read_patients([folder / "cohort.csv"], "piirs", study.clinical)
    assign_parts(patients, recipe.split, folder, 0)
    table = table_of(admit(measure_patients(patients, bundle), study), FEATURE_NAMES, study, patients)
    return run_study(table, lesion_candidates(study), study, 0)


def test_model_d_beats_each_source_alone(findings):
    table = findings.table
    risks = {name: trial.out_of_fold[0] for name, trial in findings.trials.items()}
    risks["location"] = table.columns(["location_centroid_y"]).inputs[:, 0]
    areas = {
        name: 0.5 + abs(auc(risk[table.outcome], risk[~table.outcome]) - 0.5) for name, risk in risks.items()
    }
    assert areas.pop("D") > max(areas.values()) + 0.03
    assert min(areas.values()) > 0.7


def test_both_explanations_rank_the_three_planted_effects_first(findings):
    table, model, rng = findings.table, findings.trials["D"], np.random.default_rng(0)
    clusters = clusters_of(table, table.names)
    # The lesion's grain was planted, and shows in every measure of its spread.
    texture = next(first for first, members in clusters.items() if "firstorder_variance" in members)
    lost = importance_of(model, table, clusters, rng)
    by_shap = [name for name, _ in ranked(shap_of(model, table, rng), lost, clusters)]
    by_permutation = sorted(lost, key=lambda name: -lost[name].mean())
    assert set(by_shap[:3]) == set(by_permutation[:3]) == {texture, "location_centroid_y", "c3"}
