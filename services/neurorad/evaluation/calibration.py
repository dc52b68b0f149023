"""Whether risks can be taken at face value, and what acting on them would gain."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

Floats = NDArray[np.float64]
_CERTAIN = 1e-15  # a risk of exactly 0 or 1 has no logit
_STEPS = 50


@dataclass(frozen=True)
class Calibration:
    """The intercepts and slope are None where no finite fit exists, as when risks separate the outcomes."""

    brier: float
    in_the_large: float | None  # the intercept with the slope held at 1; above 0, risks are too low
    intercept: float | None
    slope: float | None  # below 1, risks are too extreme


def calibration(outcome: NDArray[np.bool_], risk: Floats) -> Calibration:
    """Return the Brier score and the logistic recalibration of Cox (1958)."""
    logits, ones = logit(risk.clip(_CERTAIN, 1 - _CERTAIN)), np.ones((len(risk), 1))
    shift = logistic_fit(ones, outcome, offset=logits)
    overlapping = risk[outcome].min() < risk[~outcome].max() and risk[~outcome].min() < risk[outcome].max()
    line = logistic_fit(np.column_stack([ones, logits]), outcome) if overlapping else None
    intercept, slope = (None, None) if line is None else line.tolist()
    return Calibration(
        float(np.mean((risk - outcome) ** 2)), None if shift is None else shift.item(), intercept, slope
    )


def calibration_points(outcome: NDArray[np.bool_], risk: Floats, groups: int = 5) -> tuple[Floats, Floats]:
    """Return the mean risk and the observed share in equal groups of risk. Tied risks share a group."""
    group = np.searchsorted(np.quantile(risk, np.arange(1, groups) / groups), risk)
    members = [group == number for number in np.unique(group)]
    return np.array([risk[one].mean() for one in members]), np.array([outcome[one].mean() for one in members])


def net_benefit(outcome: NDArray[np.bool_], risk: Floats, thresholds: Floats) -> Floats:
    """Return true positives per patient, less false positives weighted by each threshold's odds.

    A risk equal to the threshold counts as treated (Vickers and Elkin, 2006).
    """
    treated = risk >= thresholds[:, None]
    harm = thresholds / (1 - thresholds)
    return np.asarray((treated & outcome).mean(axis=1) - harm * (treated & ~outcome).mean(axis=1))


def logistic_fit(
    design: Floats,
    outcome: NDArray[np.bool_],
    offset: Floats | float = 0.0,
    penalty: Floats | float = 0.0,
    start: Floats | None = None,
) -> Floats | None:
    """Return coefficients by Newton's method, or None if it does not settle.

    Each costs `penalty` times half its square. A study makes thousands of such fits, each far quicker than
    scikit-learn's checks of its arguments.
    """
    weights = np.zeros(design.shape[1]) if start is None else start
    ridge = np.eye(len(weights)) * penalty

    def loss(trial: Floats) -> float:
        logits = design @ trial + offset
        return float(np.sum(np.logaddexp(0, logits) - outcome * logits) + trial @ ridge @ trial / 2)

    for _ in range(_STEPS):
        risk = expit(design @ weights + offset)
        gradient = design.T @ (outcome - risk) - ridge @ weights
        try:
            step = np.linalg.solve((design.T * (risk * (1 - risk))) @ design + ridge, gradient)
        except np.linalg.LinAlgError:
            return None
        if np.abs(step).max() < 1e-6:
            return np.asarray(weights + step)
        before = loss(weights)
        while loss(weights + step) > before + 1e-9:
            step /= 2
        weights = weights + step
    return None
