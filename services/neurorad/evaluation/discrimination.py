"""How well a risk separates two outcomes."""

from dataclasses import dataclass
from math import erfc, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

_Z_95 = 1.959963984540054


def auc(
    positives: NDArray[np.float64], negatives: NDArray[np.float64], axis: int = -1
) -> NDArray[np.float64]:
    """Return the chance that a positive patient outranks a negative one, with ties counting half.

    Patients lie along `axis`.
    """
    count = positives.shape[axis]
    ranks = rankdata(np.concatenate([positives, negatives], axis), axis=axis).take(range(count), axis)
    return np.asarray((ranks.mean(axis) - (count + 1) / 2) / negatives.shape[axis])


def youden_threshold(positives: NDArray[np.float64], negatives: NDArray[np.float64]) -> float:
    """Return the observed risk that maximises sensitivity plus specificity; a risk at it counts as positive.

    Of equally good thresholds, the lowest is returned.
    """
    candidates = np.unique(np.concatenate([positives, negatives], axis=None))
    missed, cleared = (
        np.searchsorted(np.sort(risks, axis=None), candidates) for risks in (positives, negatives)
    )
    # Cross-multiplied counts keep ties exact.
    return float(candidates[np.argmax(cleared * positives.size - missed * negatives.size)])


def decisions(outcome: NDArray[np.bool_], positive: NDArray[np.bool_]) -> dict[str, NDArray[np.bool_]]:
    """Return, for each proportion at a threshold, whether each patient that it counts was called rightly."""
    right = outcome == positive
    return {
        "Accuracy": right,
        "Sensitivity": right[outcome],
        "Specificity": right[~outcome],
        "PPV": right[positive],
        "NPV": right[~positive],
    }


def f1(outcome: NDArray[np.bool_], positive: NDArray[np.bool_]) -> float:
    return float(2 * np.sum(outcome & positive) / (outcome.sum() + positive.sum()))


@dataclass(frozen=True)
class Difference:
    """One AUC less another on the same patients, with its 95% interval and two-sided p."""

    value: float
    low: float
    high: float
    p: float | None  # None where the AUCs differ but the difference shows no variance


def delong_covariance(outcome: NDArray[np.bool_], risks: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the covariance of the AUCs of `risks` (model, patient), by midranks (Sun and Xu, 2014)."""
    ranks, covariance = rankdata(risks, axis=1), np.zeros((len(risks), len(risks)))
    for own in (outcome, ~outcome):
        outranked = (ranks[:, own] - rankdata(risks[:, own], axis=1)) / np.sum(~own)
        covariance += np.cov(outranked) / own.sum()
    return covariance


def delong(outcome: NDArray[np.bool_], first: NDArray[np.float64], second: NDArray[np.float64]) -> Difference:
    """Return DeLong's paired test (1988). It needs two patients of each outcome."""
    risks, contrast = np.stack([first, second]), np.array([1, -1])
    value = float(contrast @ auc(risks[:, outcome], risks[:, ~outcome]))
    error = sqrt(max(0, contrast @ delong_covariance(outcome, risks) @ contrast))
    p = erfc(abs(value) / error / sqrt(2)) if error > 1e-9 else None if value else 1.0
    return Difference(value, value - _Z_95 * error, value + _Z_95 * error, p)
