"""Multivariable odds ratios with profile-likelihood intervals, as R's `glm` and `confint` give them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.stats import chi2

from neurorad.core.variable import Variable
from neurorad.evaluation.logistic import (
    Floats,
    fit_logistic,
    information,
    log_likelihood,
    separates,
    with_intercept,
)

_DROP = float(chi2.ppf(0.95, 1)) / 2  # in log-likelihood, at the limits of a 95% interval


@dataclass(frozen=True)
class Term:
    """Log odds for one unit of a measurement, or for a level against the reference."""

    name: str
    spread: float  # the column's SD
    log_odds: float
    standard_error: float
    low: float
    high: float
    p: float  # Wald's; by penalised likelihood ratio under separation, where Wald's fails


@dataclass(frozen=True)
class OddsModel:
    patients: int  # those with every value
    events: int
    terms: tuple[Term, ...] = ()  # empty if the patients are too few to fit them
    redundant: tuple[str, ...] = ()  # left out: constant, or a sum of earlier terms
    separated: bool = False  # so the terms are Firth's
    separating: tuple[str, ...] = ()  # the terms that separate the outcomes alone


def odds_ratios(variables: Sequence[Variable], outcome: NDArray[np.bool_]) -> OddsModel:
    """Fit one logistic model to the patients who have every value."""
    complete = ~np.isnan(sum((variable.values for variable in variables), np.zeros(len(outcome))))
    outcome = outcome[complete]
    patients, events = len(outcome), int(outcome.sum())
    offered: dict[str, Floats] = {}
    for variable in variables:
        offered |= variable.among(complete).terms() or {variable.name: np.zeros(patients)}
    if not 0 < events < patients or len(offered) + 1 >= patients:
        return OddsModel(patients, events)

    design, scales = np.ones((patients, 1)), {}
    for name, values in offered.items():
        if np.ptp(values) > 0:
            wider = np.column_stack([design, (values - values.mean()) / values.std()])
            if np.linalg.matrix_rank(wider, rtol=1e-7) == wider.shape[1]:
                design, scales[name] = wider, float(values.std())
    separated = separates(design, outcome)
    weights = fit_logistic(design, outcome, separated)
    columns = dict(enumerate(scales, 1))
    return OddsModel(
        patients,
        events,
        tuple(
            _term(name, design, outcome, weights, at, scales[name], separated) for at, name in columns.items()
        ),
        tuple(name for name in offered if name not in scales),
        separated,
        tuple(
            name
            for at, name in columns.items()
            if separated and separates(with_intercept(design[:, at]), outcome)
        ),
    )


def _term(
    name: str, design: Floats, outcome: NDArray[np.bool_], weights: Floats, at: int, scale: float, firth: bool
) -> Term:
    peak = log_likelihood(design, outcome, weights, firth)
    covariance = np.linalg.inv(information(design, weights))[at]
    error = float(np.sqrt(covariance[at]))
    fits = [weights]

    def drop(value: float) -> float:
        # The other weights follow this one: along the tangent at the peak, or as they did in a fit near by.
        near = min(fits, key=lambda fit: abs(fit[at] - value))
        ways = [covariance, *([near - weights] if near[at] != weights[at] else [])]
        starts = (near + (value - near[at]) * way / way[at] for way in ways)
        start = max(starts, key=lambda start: log_likelihood(design, outcome, start, firth))
        fits.append(fit_logistic(design, outcome, firth, start, at))
        return peak - log_likelihood(design, outcome, fits[-1], firth)

    def limit(step: float) -> float:
        inside = weights[at]
        while drop(inside + step) < _DROP:
            inside, step = inside + step, 1.2 * step
        return float(brentq(lambda value: drop(value) - _DROP, inside, inside + step, xtol=1e-7 * error))

    low, high = limit(-error), limit(error)
    p = chi2.sf(2 * drop(0) if firth else (weights[at] / error) ** 2, 1)
    return Term(name, scale, weights[at] / scale, error / scale, low / scale, high / scale, float(p))
