"""Fisher's exact test of two groups over any number of categories. scipy's is exact only for two."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

_MAX_TABLES = 2_000_000  # partial tables held at once
_DRAWS = 200_000
_TIE = 1e-7  # as in R: tables this close in probability count as equally extreme


def fisher_test(counts: NDArray[np.int64]) -> tuple[float, bool]:
    """Return the two-sided p of (category, group) counts, and whether it is exact.

    p is the probability of all tables with these margins that are no likelier than this one. Where they are
    too many to list, it is estimated from 200,000 seeded draws.
    """
    sizes, total = counts.sum(axis=1), int(counts[:, 1].sum())
    limit = _log_ways(sizes, counts[:, 1]).sum() + _TIE
    ordered = np.sort(sizes)
    first, second = _partial_tables(ordered[::2], total), _partial_tables(ordered[1::2], total)
    if first is None or second is None:
        drawn = np.random.default_rng(0).multivariate_hypergeometric(sizes, total, _DRAWS)
        return float(1 + np.sum(_log_ways(sizes, drawn).sum(axis=1) <= limit)) / (1 + _DRAWS), False

    every_table, p = _log_ways(sizes.sum(), np.int64(total)), 0.0
    for taken, ways in first.items():
        if (others := second.get(total - taken)) is not None:
            summed = np.concatenate([[-np.inf], np.logaddexp.accumulate(others)])
            p += np.exp(ways + summed[np.searchsorted(others, limit - ways, "right")] - every_table).sum()
    return min(float(p), 1.0), True


def _log_ways(size: NDArray[np.int64] | np.int64, taken: NDArray[np.int64] | np.int64) -> NDArray[np.float64]:
    return np.asarray(gammaln(size + 1) - gammaln(taken + 1) - gammaln(size - taken + 1))


def _partial_tables(sizes: NDArray[np.int64], total: int) -> dict[int, NDArray[np.float64]] | None:
    """Return the sorted log counts of the ways to fill these categories, by how many patients they take."""
    taken, ways = np.zeros(1, np.int64), np.zeros(1)
    for size in sizes:
        choices = np.arange(min(size, total) + 1)
        if len(taken) * len(choices) > _MAX_TABLES:
            return None
        taken, ways = np.add.outer(taken, choices), np.add.outer(ways, _log_ways(size, choices))
        taken, ways = taken[taken <= total], ways[taken <= total]
    order = np.lexsort([ways, taken])
    sums, starts = np.unique(taken[order], return_index=True)
    return dict(zip(sums.tolist(), np.split(ways[order], starts[1:]), strict=True))
