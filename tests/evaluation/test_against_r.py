"""Expected values are R's (pROC and rms), with the tolerances given with the reference data."""

from itertools import permutations

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from neurorad.evaluation.calibration import calibration, calibration_points, net_benefit
from neurorad.evaluation.discrimination import (
    auc,
    decisions,
    delong,
    delong_covariance,
    f1,
    youden_threshold,
)
from neurorad.evaluation.figures import auc_figure
from neurorad.evaluation.importance import permutation_importance, shap_values
from neurorad.evaluation.logistic import fit_logistic


def test_auc_its_variance_and_the_decisions_at_youdens_threshold(case):
    table, outcome, expected = case
    for marker, r in expected["markers"].items():
        risk = table[marker].astype(float)
        assert auc(risk[outcome], risk[~outcome]) == pytest.approx(r["auc"], abs=1e-9)
        assert delong_covariance(outcome, risk[None]).item() == pytest.approx(r["delong_variance"], abs=1e-9)
        best, threshold = r["youden"][0], youden_threshold(risk[outcome], risk[~outcome])
        assert threshold == pytest.approx(best["threshold_observed"], abs=1e-9)
        for metric, hits in decisions(outcome, risk >= threshold).items():
            assert hits.mean() == pytest.approx(best[metric.lower()], abs=1e-9)
        assert f1(outcome, risk >= threshold) == pytest.approx(f1_score(outcome, risk >= threshold))


def test_delongs_paired_test(case):
    table, outcome, expected = case
    for pair, r in expected["delong_paired"].items():
        test = delong(outcome, *(table[marker].astype(float) for marker in pair.split(" - ")))
        assert (test.value, test.low, test.high, test.p) == pytest.approx(
            (r["auc_difference"], *r["difference_ci95"], r["p"]), abs=1e-9
        )


def test_the_bootstrap_interval_lies_among_rs(case):
    table, outcome, expected = case
    r = expected["bootstrap_auc_ci95"]
    figure = auc_figure("AUC", "all", outcome, table[r["marker"]].astype(float))
    for ours, theirs in ((figure.low, r["lower"]), (figure.high, r["upper"])):
        assert ours == pytest.approx(theirs["mean"], abs=4 * theirs["sd"])


def test_calibration_and_net_benefit(case):
    table, outcome, expected = case
    for part in set(table["split"]):
        r, truth = expected["logistic"][part], outcome[table["split"] == part]
        risk = np.array(r["probabilities"])
        fit = calibration(truth, risk)
        assert (fit.brier, fit.in_the_large, fit.intercept, fit.slope) == pytest.approx(
            (r["brier"], r["calibration_in_the_large"], r["calibration_intercept"], r["calibration_slope"]),
            abs=1e-6,
        )
        quintiles = [[row["predicted"], row["observed"]] for row in r["calibration_quintiles"]]
        assert np.transpose(calibration_points(truth, risk)) == pytest.approx(np.array(quintiles), abs=1e-6)
        thresholds = np.array([row["threshold"] for row in r["net_benefit"]])
        for column, given in (("model", risk), ("treat_all", np.ones(len(risk)))):
            gains = [row[column] for row in r["net_benefit"]]
            assert net_benefit(truth, given, thresholds) == pytest.approx(gains, abs=1e-9)


def test_risks_that_separate_the_outcomes_or_never_vary_have_no_slope_and_no_false_p():
    outcome, separating, flat = np.arange(8) < 4, np.linspace(1, 0, 8), np.full(8, 0.5)
    assert calibration(outcome, separating).slope is calibration(outcome, flat).slope is None
    assert delong(outcome, separating, separating).p == 1
    assert delong(outcome, separating, flat).p is None


def test_a_penalised_fit_with_more_inputs_than_patients_is_scikit_learns():
    inputs = np.random.default_rng(0).normal(size=(30, 50))
    outcome = inputs[:, 0] > 0
    theirs = LogisticRegression(C=2, fit_intercept=False, tol=1e-10, max_iter=1000).fit(inputs, outcome)
    assert fit_logistic(inputs, outcome, penalty=0.5) == pytest.approx(theirs.coef_[0], abs=1e-5)


def test_shap_values_approach_the_mean_over_every_order_and_sum_to_the_whole():
    def logits(rows):
        return rows[:, 0] * rows[:, 1] + np.tanh(rows[:, 2] + rows[:, 0])

    rng = np.random.default_rng(0)
    background, row, exact = rng.normal(size=(4000, 3)), np.array([1.5, -1, 0.5]), np.zeros(3)
    for order in permutations(range(3)):
        walked = background.copy()
        for column in order:
            before, walked[:, column] = logits(walked).mean(), row[column]
            exact[column] += (logits(walked).mean() - before) / 6
    (ours,) = shap_values(logits, row[None], background, rng)
    assert ours == pytest.approx(exact, abs=0.05)
    assert ours.sum() == pytest.approx(logits(row[None])[0] - logits(background).mean())


def test_shuffling_the_one_input_that_decides_leaves_chance_and_any_other_costs_nothing():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 3))
    lost = permutation_importance(lambda x: x[..., 1], rows, rows[:, 1] > 0, [[1], [0, 2]], rng)
    assert lost.mean(axis=1) == pytest.approx([0.5, 0], abs=0.03)
