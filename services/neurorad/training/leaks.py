"""Refusing clinical columns that were filled in because of the outcome, such as "days to relapse"."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import fisher_exact, mannwhitneyu

from neurorad.core.clinical import category_of, clinical_values
from neurorad.core.errors import InputError
from neurorad.core.manifest import ClinicalVariable
from neurorad.training.patients import Patient

_BY_CHANCE = 1e-3  # in a small cohort an innocent column may separate the outcomes
_NEARLY_PERFECT = 0.98
_FEW_LEVELS = 4


def refuse_leaks(patients: Sequence[Patient], variables: Sequence[ClinicalVariable]) -> None:
    """Raise `InputError` for a variable whose value, or whose being blank, gives the outcome away."""
    known = [patient for patient in patients if patient.outcome is not None]
    outcome = np.array([patient.outcome for patient in known], np.bool_)
    cells = [clinical_values(variables, patient.case.values)[0] for patient in known]
    columns = defaultdict(list)
    for variable in variables:
        columns[category_of(variable)].append([row.get(variable.name, np.nan) for row in cells])
    for name, levels in columns.items():
        coded = len(levels) > 1  # a category may give it away although none of its levels does
        if how := gives_away(np.arange(1, len(levels) + 1) @ np.array(levels), outcome, coded):
            raise InputError(
                f"The column {name!r} gives the outcome away: {how}. Leave it out, and use only "
                "what was known when the scan was taken."
            )


def gives_away(values: NDArray[np.float64], outcome: NDArray[np.bool_], coded: bool = False) -> str | None:
    """Return how a column, with NaN for blanks, does so, or None if it does not."""
    blank = np.isnan(values)
    counts = np.array([[np.sum(side & own) for own in (outcome, ~outcome)] for side in (blank, ~blank)])
    # Blank, or filled, for at least a third of one outcome and for next to none of the other.
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    one_sided = (shares.max(axis=1) >= 1 / 3) & (shares.min(axis=1) <= 0.05 * shares.max(axis=1))
    if one_sided.any() and fisher_exact(counts).pvalue < _BY_CHANCE:
        (positives, negatives), (all_positives, all_negatives) = counts[0], counts.sum(axis=0)
        return (
            f"it is blank for {positives} of {all_positives} positives "
            f"and {negatives} of {all_negatives} negatives"
        )

    values, outcome = values[~blank], outcome[~blank]
    if outcome.all() or not outcome.any():
        return None
    levels, level = np.unique(values, return_inverse=True)
    if coded or len(levels) <= _FEW_LEVELS:  # codes have no order
        values = (np.bincount(level, outcome) / np.bincount(level))[level]
    test = mannwhitneyu(values[outcome], values[~outcome])
    area = 0.5 + abs(test.statistic / outcome.sum() / (~outcome).sum() - 0.5)
    return (
        f"alone it has an AUC of {area:.2f}" if area >= _NEARLY_PERFECT and test.pvalue < _BY_CHANCE else None
    )
