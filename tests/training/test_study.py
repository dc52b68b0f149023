"""The study on tables of numbers, without images."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from neurorad.evaluation.discrimination import auc
from neurorad.features.names import FEATURE_NAMES
from neurorad.training import fusion
from neurorad.training.candidates import lesion_candidates
from neurorad.training.classifier import Candidate, Classifier
from neurorad.training.leaks import gives_away
from neurorad.training.recipe import ClassifierRecipe
from neurorad.training.stack import Stack, load_one
from neurorad.training.study import run_study
from neurorad.training.table import Table, deal_folds


def recipe(**settings):
    about = {"outcome_column": "ill", "outcome": "illness", "clinical": [{"name": "c3"}]}
    return ClassifierRecipe(**about | {"folds": 3, "repeats": 1, "inner_folds": 2} | settings)


def noise(seed, count=60):
    inputs = np.random.default_rng(seed).standard_normal((count, len(FEATURE_NAMES) + 1), np.float32)
    parts = np.resize(np.repeat(["train", "train", "train", "validation", "test"], 2), count)
    return Table(
        (*FEATURE_NAMES, "c3"), inputs, np.arange(count) % 2 == 1, parts, np.arange(count).astype(str)
    )


def area(table, risks):
    return auc(risks[..., table.outcome], risks[..., ~table.outcome]).mean()


@pytest.mark.parametrize(
    "make",
    [
        lambda: fusion.backbone(9),
        lambda: fusion.two_branches(6, 3),
        lambda: fusion.CrossAttention(8, 1),
        lambda: fusion.GatedFusion(5, 3, 1),
    ],
    ids=list("ABCD"),
)
def test_a_stack_trains_each_network_as_torch_would_alone(make, monkeypatch):
    monkeypatch.setattr(fusion, "DROPOUT", 0.0)
    torch.manual_seed(0)
    alone, inputs, outcome = [make() for _ in range(3)], torch.randn(3, 12, 9), torch.rand(3, 12).round()
    stack, kept = Stack(alone), torch.tensor([0, 2])
    for rows in (torch.arange(3), kept, kept):
        if len(rows) < len(next(iter(stack.state.values()))):
            stack.keep(rows)
        stack.train(True)
        losses = binary_cross_entropy_with_logits(stack.logits(inputs[rows]), outcome[rows], reduction="none")
        stack.descend(losses.mean(1), 1e-3, 0.1)

    optimiser = torch.optim.AdamW(alone[2].parameters(), 1e-3, weight_decay=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(alone[2](inputs[2])[:, 0], outcome[2]).backward()
        nn.utils.clip_grad_norm_(alone[2].parameters(), 1.0)
        optimiser.step()
    load_one(unstacked := make(), stack.state, 1)
    for training in (False, True):
        ours, theirs = (one.train(training)(inputs[1]).detach() for one in (unstacked, alone[2]))
        assert ours == pytest.approx(theirs, abs=2e-3)


@pytest.mark.parametrize("residual", [True, False])
def test_radiomics_reach_model_cs_output_only_through_the_residual(residual):
    torch.manual_seed(0)
    inputs = torch.randn(20, 9)
    inputs[:, -1] = 0.5
    assert (fusion.CrossAttention(8, 1, residual).eval()(inputs).std() > 1e-4) == residual


@given(st.integers(0, 999), st.integers(2, 5))
def test_folds_are_stratified_and_keep_a_patients_scans_together(seed, count):
    rng = np.random.default_rng(seed)
    patient = np.append(np.arange(30), rng.integers(0, 30, 20))
    table = Table((), np.empty((50, 0)), patient < 10, np.full(50, "train"), patient.astype(str))
    folds = deal_folds(table, np.arange(50), count, 0.15, rng)
    assert sorted(np.concatenate([fold.held for fold in folds])) == list(range(50))
    for fold in folds:
        people = [set(patient[rows]) for rows in (fold.training, fold.stopping, fold.held)]
        assert sum(map(len, people)) == 30
        assert abs(sum(one < 10 for one in people[2]) - 10 / count) < 1
        assert set(table.outcome[fold.stopping]) == {True, False}


def test_choosing_the_best_of_many_useless_models_does_not_lift_the_headline():
    def by_itself(table, folds, seed):
        model = Classifier.linear(table.rows(folds[0].training))
        model.set_weights(np.array([0.0, 1.0]))
        return [model] * len(folds)

    headlines, winners = [], []
    for seed in range(20):
        table = noise(seed)
        findings = run_study(
            table, [Candidate(name, "", (name,), by_itself) for name in table.names[:10]], recipe(), seed
        )
        headlines.append(area(table, findings.nested))
        winners.append(area(table, findings.chosen.out_of_fold))
    assert np.mean(winners) > 0.58
    assert np.mean(headlines) == pytest.approx(0.5, abs=0.05)


def test_with_outcomes_that_mean_nothing_the_real_models_headline_is_chance():
    """The short form of `make bench ONLY=train`."""
    quick, headlines = recipe(models=["D", "logistic"], epochs=5, learning_rate=0.01), []
    for seed in range(8):
        table = noise(seed, 100)
        headlines.append(area(table, run_study(table, lesion_candidates(quick), quick, seed).nested))
    assert np.mean(headlines) == pytest.approx(0.5, abs=0.05)


def test_test_patients_change_nothing_of_any_model():
    first, second, quick = noise(0), noise(0), recipe(epochs=3)
    tested = first.part == "test"
    second.inputs[tested], second.outcome[tested] = 100, ~first.outcome[tested]
    before, after = (run_study(table, lesion_candidates(quick), quick, 0) for table in (first, second))
    assert list(before.trials) == ["A", "B", "C", "C-literal", "D", "logistic", "clinical"]
    assert before.chosen.candidate.name == after.chosen.candidate.name
    for one, other in zip(before.trials.values(), after.trials.values(), strict=True):
        assert (one.threshold, one.outlier_limit) == (other.threshold, other.outlier_limit)
        torch.testing.assert_close(one.classifier.state_dict(), other.classifier.state_dict(), rtol=0, atol=0)
        assert not np.array_equal(one.out_of_fold, other.out_of_fold)


OUTCOME, VALUES = np.arange(149) < 65, np.random.default_rng(0).normal(size=149)


@pytest.mark.parametrize(
    ("values", "leaks"),
    [
        (np.where(OUTCOME, VALUES, np.nan), True),  # the paper's "from onset to PIIRS"
        (np.where(np.arange(149) < 42, VALUES, np.nan), True),  # "from shunt to PIIRS"
        (np.where(OUTCOME, np.nan, VALUES), True),
        (np.where(OUTCOME, 0, 5 + VALUES), True),
        (np.where(OUTCOME, 1, 2 * (VALUES > 0)), True),  # a code for the diagnosis
        (VALUES + 2 * OUTCOME, False),  # a strong marker
        (np.where(np.arange(149) % 3, np.nan, VALUES), False),
        (np.where(np.arange(149) > 141, 1, 0), False),  # limb paralysis: 7 controls and no case
        (np.full(149, np.nan), False),
        (np.ones(149), False),
    ],
)
def test_a_column_that_gives_the_outcome_away_is_told_from_a_good_one(values, leaks):
    assert bool(gives_away(values.astype(float), OUTCOME)) == leaks


@pytest.mark.parametrize(
    "settings",
    [
        {"models": ["A"], "choose_from": ["D"]},
        {"clinical": [], "choose_from": ["C"]},
        {"clinical": [{"name": "ILL"}]},
        {"clinical": [{"name": "site"}]},
        {"clinical": [{"name": "c3", "plausible": [5, 1]}]},
        {"models": ["E"]},
    ],
)
def test_a_recipe_that_cannot_run_is_refused(settings):
    with pytest.raises(ValidationError):
        recipe(**settings)
