"""Logistic regression by Newton's method, which is quick enough to refit inside bootstraps and profiles."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Floats = NDArray[np.float64]

_MAX_STEPS, _MAX_HALVINGS = 200, 40
_LONGEST_STEP = 5.0  # in log-odds; keeps a fit on nearly separated patients from overshooting


def with_intercept(inputs: Floats) -> Floats:
    """Return (patient, input) with a column of ones in front."""
    return np.column_stack([np.ones(len(inputs)), inputs])


def information(design: Floats, weights: Floats) -> Floats:
    """Return Fisher's information, whose inverse is the weights' covariance."""
    logit = design @ weights
    return (design.T * (expit(logit) * expit(-logit))) @ design


def log_likelihood(design: Floats, outcome: NDArray[np.bool_], weights: Floats, firth: bool = False) -> float:
    """Return the log-likelihood, with Jeffreys' prior added if `firth`."""
    logit = design @ weights
    plain = -np.logaddexp(0, np.where(outcome, -logit, logit)).sum()
    return float(plain + np.linalg.slogdet(information(design, weights))[1] / 2 if firth else plain)


def fit_logistic(
    design: Floats,
    outcome: NDArray[np.bool_],
    firth: bool = False,
    start: Floats | None = None,
    held: int | None = None,
    penalty: Floats | float = 0.0,
) -> Floats:
    """Return the maximum-likelihood weight of each column of `design`, which holds its own intercept.

    Column `held` keeps its weight in `start`, and each weight costs `penalty` times half its square. Where
    the columns separate the outcomes there is no maximum: the weights then come back large, unless `firth`
    asks for Firth's (1993) penalty, which keeps them finite.
    """
    weights = np.zeros(design.shape[1]) if start is None else start.copy()
    free = np.arange(len(weights)) != held
    # The floor keeps the step defined where columns of about unit size repeat, or risks reach 0 and 1.
    ridge = np.eye(len(weights)) * (penalty + 1e-14 * len(design))

    def merit(trial: Floats) -> float:
        return log_likelihood(design, outcome, trial, firth) - float(penalty * trial @ trial) / 2

    best = merit(weights)
    for _ in range(_MAX_STEPS):
        risk, curvature = expit(design @ weights), information(design, weights) + ridge
        residual = outcome - risk
        if firth:
            leverage = risk * (1 - risk) * np.sum(design @ np.linalg.inv(curvature) * design, axis=1)
            residual += leverage * (0.5 - risk)
            curvature += (design.T * (leverage * risk * (1 - risk))) @ design
        slope, step = residual @ design - penalty * weights, np.zeros_like(weights)
        step[free] = np.linalg.solve(curvature[free][:, free], slope[free])
        if slope @ step < 1e-11:
            return weights + step
        step *= min(1.0, _LONGEST_STEP / np.abs(design @ step).mean())
        for _ in range(_MAX_HALVINGS):
            if (reached := merit(weights + step)) > best:
                break
            step /= 2
        else:
            break
        weights, best = weights + step, reached
    return weights


def separates(design: Floats, outcome: NDArray[np.bool_]) -> bool:
    """Whether some weighting of the columns puts no patient on the wrong side, and one on the right.

    That is complete or quasi-complete separation, by Konis's (2007) linear programme.
    """
    from scipy.optimize import linprog

    signed = np.where(outcome[:, None], design, -design)
    margin = linprog(-signed.sum(axis=0), A_ub=-signed, b_ub=np.zeros(len(signed)), bounds=(-1, 1)).fun
    return margin is not None and margin < -1e-6
