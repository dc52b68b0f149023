"""The network paper's chain from hundreds of candidate inputs to a logistic model on ten.

The paper screens the whole training set and then tunes the elastic net on it, where the folds' patients have
already helped to pick the inputs. Here the screening is repeated in each fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata

from neurorad.core.errors import InputError
from neurorad.evaluation.discrimination import auc
from neurorad.evaluation.logistic import Floats, fit_logistic, separates, with_intercept
from neurorad.training.classifier import Classifier, Standardiser
from neurorad.training.elastic_net import elastic_net_paths
from neurorad.training.recipe import SelectionSettings
from neurorad.training.table import Fold, Rows, Table, deal_folds

MIN_OF_EACH = 2  # patients of each outcome, for the search to have two folds
_BLOCK = 128
_SUSPECT_LOGIT = 15.0  # a fit to separated patients goes well past this


@dataclass(frozen=True)
class Selection:
    names: tuple[str, ...]  # in the table's order
    left: tuple[int, ...]  # inputs after missingness, variance, correlation, Mann-Whitney and the elastic net
    c: float
    l1_ratio: float


def select(table: Table, settings: SelectionSettings, seed: int) -> Selection:
    """Return the inputs that the chain keeps. Of equally good penalties, the strongest wins."""
    everyone = np.arange(len(table.outcome))
    count = min(settings.folds, *np.bincount(table.outcome[table.first_scans], minlength=2))
    if count < MIN_OF_EACH:
        raise InputError(
            "Too few patients of one outcome are left in a fold to select features; add patients."
        )
    cs, ratios = np.geomspace(*settings.c_range, settings.c_steps), np.array(settings.l1_ratios)
    merit = np.zeros((len(cs), len(ratios)))
    for fold in deal_folds(table, everyone, count, 0, np.random.default_rng(seed)):
        _, z_scores, _ = screen(table, fold.training, settings)
        paths = elastic_net_paths(z_scores[fold.training], table.outcome[fold.training], cs, ratios)
        logits, held = paths[..., 1:] @ z_scores[fold.held].T, table.outcome[fold.held]
        merit += auc(logits[..., held], logits[..., ~held])

    columns, z_scores, left = screen(table, everyone, settings)
    sizes = np.abs(elastic_net_paths(z_scores, table.outcome, cs, ratios)[..., 1:])
    if not sizes.any():
        raise InputError("No input passes the selection: all are constant, mostly missing or penalised away.")
    merit[~sizes.any(axis=-1)] = -inf  # a model needs an input
    best = np.unravel_index(np.argmax(merit.round(9)), merit.shape)
    nonzero = int(np.count_nonzero(sizes[best]))
    kept = np.sort(columns[np.argsort(-sizes[best], kind="stable")[: min(nonzero, settings.keep)]])
    names = tuple(table.names[column] for column in kept)
    return Selection(names, (*left, nonzero), float(cs[best[0]]), float(ratios[best[1]]))


def screen(table: Table, rows: Rows, settings: SelectionSettings) -> tuple[Rows, Floats, list[int]]:
    """Return the columns that pass the filters in `rows`, all rows' z-scores in them, and the counts."""
    present = np.flatnonzero(np.isnan(table.inputs[rows]).mean(axis=0) <= settings.max_missing)
    inputs = table.inputs[:, present]
    z_scores = Standardiser(inputs[rows])(torch.from_numpy(inputs)).numpy().astype(np.float64)
    varying = np.flatnonzero(z_scores[rows].any(axis=0))
    own = z_scores[rows][:, varying]
    distinct = np.empty(len(varying), np.bool_)
    for start in range(0, len(varying), _BLOCK):  # an atlas of 400 regions has 70 million pairs
        close = np.abs(
            own[:, start : start + _BLOCK].T @ own[:, : start + _BLOCK]
        ) > settings.max_correlation * len(rows)
        distinct[start : start + _BLOCK] = ~np.tril(close, start - 1).any(axis=1)
    order = np.argsort(-_mann_whitney_z(own[:, distinct], table.outcome[rows]), kind="stable")
    kept = varying[distinct][order[: settings.screened]]
    return present[kept], z_scores[:, kept], [len(present), len(varying), int(distinct.sum()), len(kept)]


def _mann_whitney_z(values: Floats, outcome: NDArray[np.bool_]) -> Floats:
    """Return the test's z, corrected for ties and continuity, times a factor that all columns share."""
    ranks = rankdata(values, axis=0) - (len(values) + 1) / 2
    return np.asarray((np.abs(ranks[outcome].sum(axis=0)) - 0.5) / ranks.std(axis=0))


def fit_radscore(training: Table) -> Classifier:
    """Return the unpenalised logistic model on all of a table's inputs, whose logit is the RadScore."""
    classifier = Classifier.linear(
        training, max_z=inf
    )  # uncut, so that the formula and the nomogram are exact
    design = with_intercept(classifier.z_scores(training.inputs).numpy())
    classifier.set_weights(logistic_weights(design, training.outcome))
    return classifier


def logistic_weights(design: Floats, outcome: NDArray[np.bool_]) -> Floats:
    """Return the maximum-likelihood weights, or Firth's where the inputs separate the outcomes."""
    weights = fit_logistic(design, outcome)
    if np.abs(design @ weights).max() > _SUSPECT_LOGIT and separates(design, outcome):
        _, sizes, axes = np.linalg.svd(design, full_matrices=False)
        basis = axes[sizes > 1e-6 * sizes[0]].T  # the penalty needs columns that do not repeat each other
        return np.asarray(basis @ fit_logistic(design @ basis, outcome, firth=True))
    return weights


def fit_selected(
    settings: SelectionSettings | None, table: Table, folds: Sequence[Fold], seed: int
) -> list[Classifier]:
    """Return each fold's RadScore model, on the inputs that the chain keeps or, with no settings, on all."""
    trainings = (table.rows(fold.training) for fold in folds)
    return [
        fit_radscore(training.columns(select(training, settings, seed).names) if settings else training)
        for training in trainings
    ]
