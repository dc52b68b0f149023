"""How much a model flatters itself on the patients that it was fitted to, as `rms::validate` estimates it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from neurorad.evaluation.discrimination import auc
from neurorad.evaluation.logistic import Floats, fit_logistic, with_intercept

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Optimism:
    apparent_auc: float
    corrected_auc: float
    corrected_slope: float | None  # of calibration; None if a refit separates the outcomes
    corrected_brier: float


def optimism(
    refit: Callable[[Rows], Floats], apparent: Floats, outcome: NDArray[np.bool_], resamples: Iterable[Rows]
) -> Optimism:
    """Return Efron and Gong's correction of a logistic model whose logits are `apparent`.

    `refit` fits the model to some rows and returns the logits of all. A step that it does not repeat, such as
    choosing the inputs, is not corrected for.
    """
    gaps, slopes = [], []
    for rows in resamples:
        logits = refit(rows)
        gaps.append(_scores(logits[rows], outcome[rows]) - _scores(logits, outcome))
        slopes.append(_slope(logits, outcome))
    scores = _scores(apparent, outcome)
    corrected_auc, brier = (scores - np.mean(gaps, axis=0)).tolist()
    slope = None if None in slopes else float(np.array(slopes).mean())
    return Optimism(float(scores[0]), corrected_auc, slope, brier)


def resamples(outcome: NDArray[np.bool_], count: int, least: int, rng: np.random.Generator) -> Iterator[Rows]:
    """Yield `count` draws with replacement, less those with under `least` patients of an outcome."""
    for _ in range(count):
        rows = rng.integers(len(outcome), size=len(outcome))
        if np.bincount(outcome[np.unique(rows)], minlength=2).min() >= least:
            yield rows


def _slope(logits: Floats, outcome: NDArray[np.bool_]) -> float | None:
    if logits[outcome].min() >= logits[~outcome].max():
        return None
    return float(fit_logistic(with_intercept(logits), outcome)[1])


def _scores(logits: Floats, outcome: NDArray[np.bool_]) -> Floats:
    return np.array([auc(logits[outcome], logits[~outcome]), np.mean((expit(logits) - outcome) ** 2)])
