"""One variable compared between two groups, by the rule in section 2.9 of the lesion paper."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from neurorad.core.variable import Variable
from neurorad.evaluation.fisher import fisher_test

ALPHA = 0.05
_MIN_EXPECTED = 5
_EXACT_BELOW = 50  # patients a group, as in R's wilcox.test


@dataclass(frozen=True)
class Comparison:
    """Pairs are (without the outcome, with it). `p` is None where there is nothing to test."""

    variable: Variable
    groups: tuple[NDArray[np.float64], NDArray[np.float64]]  # the measured values
    test: str = ""
    p: float | None = None
    normality_p: tuple[float | None, float | None] = (None, None)  # Shapiro-Wilk

    @property
    def normal(self) -> bool:
        return _normal(self.normality_p)

    @property
    def counts(self) -> NDArray[np.int64]:
        """Patients by (level, group)."""
        return _counts(self.groups, len(self.variable.levels))


def compare(variable: Variable, outcome: NDArray[np.bool_]) -> Comparison:
    """Compare the patients who have a value.

    Numbers: Student's t if Shapiro-Wilk rejects normality in neither group, otherwise Mann-Whitney.
    Categories: Pearson's chi-square without Yates's correction, or Fisher if an expected count is under 5.
    """
    known = ~np.isnan(variable.values)
    groups = variable.values[known & ~outcome], variable.values[known & outcome]
    testable = all(map(len, groups)) and np.ptp(variable.values[known]) > 0
    if variable.levels:
        counts = _counts(groups, len(variable.levels))
        return Comparison(variable, groups, *(count_test(counts) if testable else ("", None)))
    normality_p = _shapiro_p(groups[0]), _shapiro_p(groups[1])
    if not testable:
        return Comparison(variable, groups, normality_p=normality_p)
    if _normal(normality_p):
        return Comparison(variable, groups, "Student's t", float(stats.ttest_ind(*groups)[1]), normality_p)
    return Comparison(variable, groups, "Mann-Whitney", mann_whitney_p(*groups), normality_p)


def count_test(counts: NDArray[np.int64]) -> tuple[str, float]:
    """Return the test that suits (category, group) counts, and its p."""
    counts = counts[counts.any(axis=1)]
    pearson = stats.chi2_contingency(counts, correction=False)
    if pearson.expected_freq.min() >= _MIN_EXPECTED:
        return "Chi-square", float(pearson.pvalue)
    p, exact = fisher_test(counts)
    return "Fisher's exact" if exact else "Fisher's, simulated", p


def mann_whitney_p(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    """Return R's p: exact for small groups without ties, otherwise normal with continuity correction."""
    untied = len(np.union1d(first, second)) == len(first) + len(second)
    exact = untied and max(len(first), len(second)) < _EXACT_BELOW
    return float(stats.mannwhitneyu(first, second, method="exact" if exact else "asymptotic").pvalue)


def _counts(groups: tuple[NDArray[np.float64], ...], levels: int) -> NDArray[np.int64]:
    return np.column_stack([np.bincount(group.astype(int), minlength=levels) for group in groups])


def _normal(normality_p: tuple[float | None, ...]) -> bool:
    return all(p is not None and p >= ALPHA for p in normality_p)


def _shapiro_p(values: NDArray[np.float64]) -> float | None:
    if len(values) < 3 or np.ptp(values) == 0:
        return None
    with warnings.catch_warnings(action="ignore"):  # past 5,000 patients p is approximate
        return float(stats.shapiro(values / np.ptp(values)).pvalue)
