"""The difference between two groups in a measurement, with covariates held equal (analysis of covariance)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import t

from neurorad.core.variable import Variable


@dataclass(frozen=True)
class Difference:
    """With the outcome minus without it, in the measurement's unit, with its 95% interval."""

    patients: int
    value: float
    low: float
    high: float
    p: float


def adjusted_difference(
    values: NDArray[np.float64], outcome: NDArray[np.bool_], covariates: Sequence[Variable]
) -> Difference | None:
    """Return the group's coefficient in a least-squares fit to the patients who have every value.

    With no covariate this is Student's t test. None if the covariates fix the group or leave no residual.
    """
    terms = [term for covariate in covariates for term in covariate.terms().values()]
    table = np.column_stack([values, outcome, *terms])
    table = table[~np.isnan(table).any(axis=1)]
    if len(table) < 3 or np.ptp(table[:, 0]) == 0:
        return None
    table -= table.mean(axis=0)
    pair, others = table[:, :2], table[:, 2:] / np.maximum(np.ptp(table[:, 2:], axis=0), 1e-300)
    fitted, _, rank, _ = np.linalg.lstsq(others, pair, rcond=1e-9)
    measured, group = (pair - others @ fitted).T
    freedom = len(table) - int(rank) - 2
    if freedom < 1 or group @ group < 1e-9 or measured.std() < 1e-9 * pair[:, 0].std():
        return None
    value = measured @ group / (group @ group)
    error = np.sqrt(np.sum((measured - value * group) ** 2) / freedom / (group @ group))
    margin = t.isf(0.025, freedom) * error
    p = 2 * t.sf(abs(value) / error, freedom) if error else 0
    return Difference(len(table), value, value - margin, value + margin, float(p))
