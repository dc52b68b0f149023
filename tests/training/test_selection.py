"""The network paper's chain and its five models, on synthetic tables."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import mannwhitneyu
from sklearn.linear_model import LogisticRegression

from neurorad import InputError
from neurorad.core.maps import MapKind
from neurorad.training.network_study import network_candidates
from neurorad.training.recipe import SelectionSettings
from neurorad.training.selection import fit_radscore, screen, select
from neurorad.training.split import Part
from tests.training.regional import RECIPE, areas, study, synthetic_table, table_of

PLANTED = {"T1WI_Insula_L_std": 1.2, "ReHo_Frontal_Sup_Medial_R_p10": -1.2, "education": 1.2}
CHAIN = SelectionSettings()


def test_each_filter_drops_what_the_paper_says_and_ranks_as_scipy_does():
    rng, outcome = np.random.default_rng(0), np.arange(100) % 2 == 1
    inputs = rng.normal(size=(100, 200))
    inputs[:, 100:120] = inputs[:, 100:120] > 0.8  # ties change the test's variance
    inputs[:31, 0] = inputs[:30, 1] = np.nan
    inputs[:, 2] = 7
    inputs[:, 3] += outcome
    inputs[:, 150] = -inputs[:, 3] - 0.2 * outcome  # the better of the two, but the later
    table = table_of(map(str, range(200)), inputs, outcome, 0)

    columns, z_scores, left = screen(table, np.arange(100), CHAIN)
    assert left == [199, 198, 197, 25]
    filled = np.where(np.isnan(inputs), np.nanmedian(inputs, axis=0), inputs)
    rest = np.setdiff1d(np.arange(200), [0, 2, 150])
    p = dict(zip(rest, mannwhitneyu(filled[outcome][:, rest], filled[~outcome][:, rest]).pvalue, strict=True))
    assert [p[column] for column in columns] == pytest.approx(sorted(p.values())[:25])
    kept = filled[:, columns]
    assert z_scores == pytest.approx((kept - kept.mean(axis=0)) / kept.std(axis=0), abs=1e-5)


def test_the_radscore_is_an_unpenalised_logistic_fit_and_stays_finite_under_separation():
    table = synthetic_table(100, 0, PLANTED).columns(list(PLANTED))
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(table.inputs.astype(float), table.outcome)
    assert fit_radscore(table).logits(table.inputs) == pytest.approx(
        peer.decision_function(table.inputs), abs=1e-4
    )

    apart = synthetic_table(20, 0, {"age": 20}).columns(["age", "cd4", "ALFF_Insula_L_count"])
    scores = fit_radscore(apart).logits(apart.inputs)
    assert np.array_equal(scores > 0, apart.outcome)
    assert np.abs(scores).max() < 6


def test_fusion_finds_effects_planted_in_three_sources_and_beats_every_other_model():
    findings = study(synthetic_table(240, 0, PLANTED), 0)
    assert list(findings.trials) == ["clinical", "fMRI", "T1WI", "fMRI+T1WI", "fusion"]
    model = findings.chosen.classifier
    weights = dict(zip(model.inputs, model.head.weight[0].tolist(), strict=True))
    assert len(weights) <= 10
    assert set(sorted(weights, key=lambda name: abs(weights[name]))[-3:]) == set(PLANTED)
    assert all(weights[name] * effect > 0 for name, effect in PLANTED.items())
    *others, fusion = (trial.development_auc for trial in findings.trials.values())
    assert fusion > max(others)
    assert min(areas(findings)) > 0.85  # the best possible is 0.93


def test_on_noise_only_the_training_auc_is_high():
    """`make bench ONLY=selection` is the long form, on real maps."""
    settings = RECIPE.classifier.model_copy(update={"folds": 3})
    found = [areas(study(synthetic_table(137, seed), seed, settings, only_served=True)) for seed in range(8)]
    training, test, nested = np.mean(found, axis=0)
    assert training > 0.7
    assert (test, nested) == pytest.approx((0.5, 0.5), abs=0.08)


def test_test_patients_change_nothing_in_the_bundles_model():
    table = synthetic_table(80, 1, PLANTED)
    tested = table.part == Part.TEST
    other = replace(
        table,
        inputs=np.where(tested[:, None], -3 * table.inputs, table.inputs),
        outcome=table.outcome ^ tested,
    )
    first, second = (study(one, 0, only_served=True).chosen for one in (table, other))
    assert (first.threshold, first.outlier_limit) == (second.threshold, second.outlier_limit)
    assert first.classifier.inputs == second.classifier.inputs
    assert np.array_equal(first.classifier.score(table), second.classifier.score(table))


def test_a_model_that_kept_few_inputs_still_withholds_about_one_risk_in_a_hundred():
    new, sizes = synthetic_table(2000, 99), set()
    for seed in range(6):
        chosen = study(synthetic_table(140, seed), seed, kinds=[MapKind.REHO], only_served=True).chosen
        sizes.add(len(chosen.classifier.inputs))
        assert np.mean(chosen.classifier.score(new)[1] > chosen.outlier_limit) < 0.05
    assert min(sizes) <= 2


def test_a_table_with_nothing_to_select_is_refused():
    with pytest.raises(InputError, match="No input passes"):
        select(synthetic_table(40, 0).columns(["ALFF_Insula_L_count"]), CHAIN, 0)


@pytest.mark.parametrize(
    ("kinds", "clinical", "models", "said"),
    [
        (
            [MapKind.T1WI],
            True,
            ["clinical", "T1WI", "fusion"],
            "no BOLD, ALFF or ReHo, so these models were left out: fMRI, fMRI+T1WI.",
        ),
        (list(MapKind), False, ["fMRI", "T1WI", "fMRI+T1WI"], "left out: clinical, fusion."),
    ],
)
def test_models_without_their_inputs_are_left_out_and_the_widest_is_served(kinds, clinical, models, said):
    settings = RECIPE.classifier.model_copy(update={} if clinical else {"clinical": ()})
    candidates, (sentence,) = network_candidates(kinds, ["Insula_L"], settings)
    assert [one.name for one in candidates] == models
    assert [one.name for one in candidates if one.eligible] == models[-1:]
    assert sentence.endswith(said)
