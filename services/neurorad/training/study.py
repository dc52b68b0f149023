"""Comparing candidate models on a table, choosing one, and measuring that choice honestly."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from neurorad.evaluation.discrimination import auc, youden_threshold
from neurorad.training.classifier import Candidate, Classifier
from neurorad.training.recipe import StudySettings
from neurorad.training.split import Part
from neurorad.training.table import Fold, Rows, Table, deal_folds

Floats = NDArray[np.float64]
WITHHELD_SHARE = 0.01
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Trial:
    """One candidate's results. Only `out_of_fold` and `first_repeat` have learnt from test patients."""

    candidate: Candidate
    classifier: Classifier  # fitted on the training patients
    risk: Floats  # that classifier's, for each row
    threshold: float
    outlier_limit: float
    development_auc: float  # out of fold, among training and validation patients
    out_of_fold: Floats  # (repeat, row)
    first_repeat: Sequence[tuple[Classifier, Rows]]  # each fold's model and the rows held out from it


@dataclass(frozen=True, eq=False)
class Findings:
    table: Table
    trials: dict[str, Trial]
    chosen: Trial  # without the test patients
    nested: Floats  # (repeat, row): from the model that each outer fold chose for itself
    choices: list[str]  # the outer folds'


@dataclass(eq=False)
class _Dealer:
    table: Table
    stopping_share: float
    seed: int
    rng: np.random.Generator = field(init=False)

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)

    def folds(self, rows: Rows, count: int, repeats: int = 1) -> list[Fold]:
        dealt = (deal_folds(self.table, rows, count, self.stopping_share, self.rng) for _ in range(repeats))
        return [fold for repeat in dealt for fold in repeat]

    def fit(self, candidate: Candidate, folds: Sequence[Fold]) -> Sequence[Classifier]:
        return candidate.fit(self.table.columns(candidate.inputs), folds, self.seed)

    def held_out(self, fitted: Sequence[Classifier], folds: Sequence[Fold], count: int) -> Floats:
        """Return risks and outlier scores (2, run of `count` folds, row); NaN for rows outside a run."""
        scores = np.full((2, len(folds) // count, len(self.table.outcome)), np.nan)
        for number, (classifier, fold) in enumerate(zip(fitted, folds, strict=True)):
            scores[:, number // count, fold.held] = classifier.score(self.table.rows(fold.held))
        return scores


@threadpool_limits.wrap(1)  # type: ignore[untyped-decorator]
def run_study(table: Table, candidates: Sequence[Candidate], settings: StudySettings, seed: int) -> Findings:
    """Fit every candidate on the split, and cross-validate the whole procedure on all patients.

    The choice, thresholds and outlier limits come from cross-validation in a table without the test
    patients. The nested figure repeats the choice inside each outer fold, so it does not flatter the winner.
    One thread gives the same sums in every run, and at these sizes more only wait for each other.
    """
    torch.set_num_threads(1)
    development = table.rows(table.part != Part.TEST)
    training, validation = (
        np.flatnonzero(development.part == part) for part in (Part.TRAIN, Part.VALIDATION)
    )
    inside, everyone = (
        _Dealer(own, len(validation) / len(development.part), seed) for own in (development, table)
    )
    inside_folds, outer = (
        dealer.folds(np.arange(len(dealer.table.part)), settings.folds, settings.repeats)
        for dealer in (inside, everyone)
    )
    inner = [
        one
        for fold in outer
        for one in everyone.folds(np.append(fold.training, fold.stopping), settings.inner_folds)
    ]
    eligible = [candidate.name for candidate in candidates if candidate.eligible]

    trials, merits, inner_merits = {}, {}, {}
    for candidate in candidates:
        _log.info("Fitting and cross-validating model %s.", candidate.name)
        final, *fitted = inside.fit(candidate, [Fold(training, validation, validation[:0]), *inside_folds])
        risks, outlier_scores = inside.held_out(fitted, inside_folds, settings.folds)
        if final.inputs != candidate.inputs:
            # The score's spread depends on how many inputs it averages, and the folds selected others.
            own = development.columns(final.inputs)
            alike = [Classifier.linear(own.rows(fold.training)) for fold in inside_folds]
            outlier_scores = inside.held_out(alike, inside_folds, settings.folds)[1]
        merits[candidate.name] = _merit(development, risks)
        counted = development.first_scans
        competes = candidate.eligible and len(eligible) > 1
        fitted = list(everyone.fit(candidate, outer + inner * competes))
        fitted, fitted_inner = fitted[: len(outer)], fitted[len(outer) :]
        trials[candidate.name] = Trial(
            candidate,
            final,
            risk=final.score(table)[0],
            threshold=youden_threshold(
                *(risks[:, counted & own] for own in (development.outcome, ~development.outcome))
            ),
            outlier_limit=float(np.quantile(outlier_scores, 1 - WITHHELD_SHARE)),
            development_auc=merits[candidate.name][0],
            out_of_fold=everyone.held_out(fitted, outer, settings.folds)[0],
            first_repeat=[
                (one, fold.held) for one, fold in zip(fitted[: settings.folds], outer, strict=False)
            ],
        )
        if competes:
            risks = everyone.held_out(fitted_inner, inner, settings.inner_folds)[0]
            inner_merits[candidate.name] = [_merit(table, risk[None]) for risk in risks]

    choices, nested = [], np.empty((settings.repeats, len(table.outcome)))
    for number, fold in enumerate(outer):
        ranking = {name: merit[number] for name, merit in inner_merits.items()}
        choices.append(max(ranking, key=ranking.__getitem__, default=eligible[0]))
        place = number // settings.folds, fold.held
        nested[place] = trials[choices[-1]].out_of_fold[place]
    return Findings(table, trials, trials[max(eligible, key=merits.__getitem__)], nested, choices)


def _merit(table: Table, risks: Floats) -> tuple[float, float]:
    """Return the mean AUC of (repeat, row), and to break ties the negated Brier score."""
    rows = table.first_scans & ~np.isnan(risks[0])
    risks, outcome = risks[:, rows], table.outcome[rows]
    return float(auc(risks[:, outcome], risks[:, ~outcome]).mean()), -float(np.mean((risks - outcome) ** 2))
