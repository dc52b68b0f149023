"""Measured values with 95% intervals: the percentile bootstrap over patients, 1,000 resamples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest, bootstrap

from neurorad.core.manifest import Figure
from neurorad.evaluation.discrimination import auc

_MIN_FOR_INTERVAL = 5  # resampling fewer patients gives an interval that only looks narrow


def mean_figure(metric: str, patients: str, values: Sequence[float]) -> Figure:
    return _bootstrapped(metric, patients, np.mean, [[np.array(values)]])


def median_figure(metric: str, patients: str, values: Sequence[float]) -> Figure:
    return _bootstrapped(metric, patients, np.median, [[np.array(values)]])


def auc_figure(metric: str, patients: str, outcome: NDArray[np.bool_], risk: NDArray[np.float64]) -> Figure:
    """Return the AUC of `risk`, which is (patient) or (repeat, patient). Each outcome is resampled apart.

    The value is the mean over repeats. The interval pools every repeat's resamples, so that it also holds
    the spread between one fit and the next; the interval of the mean alone is far too narrow.

    Every resample of a perfect ranking is perfect, whatever its size. Its limit is therefore Clopper and
    Pearson's for as many independent pairs of a positive and a negative as the patients make.
    """
    figure = _bootstrapped(
        metric, patients, auc, [[row[outcome], row[~outcome]] for row in np.atleast_2d(risk)]
    )
    if figure.low is None or figure.low != figure.high or figure.low not in (0, 1):
        return figure
    limit = 0.025 ** (1 / int(min(outcome.sum(), (~outcome).sum())))
    return figure.model_copy(update={"low": limit} if figure.low else {"high": 1 - limit})


def share_figure(metric: str, patients: str, hits: NDArray[np.bool_]) -> Figure:
    """Return a proportion with Wilson's interval, which stays honest at 0 and 1."""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return Figure(metric=metric, patients=patients, n=len(hits), value=float(hits.mean()), low=low, high=high)


def _bootstrapped(
    metric: str,
    patients: str,
    statistic: Callable[..., Any],
    repeats: Sequence[Sequence[NDArray[np.float64]]],
) -> Figure:
    sizes, low, high = [len(sample) for sample in repeats[0]], None, None
    if sum(sizes) >= _MIN_FOR_INTERVAL and min(sizes) > 1:
        resampled = [
            bootstrap(
                samples, statistic, n_resamples=1000, method="percentile", rng=seed
            ).bootstrap_distribution
            for seed, samples in enumerate(repeats)
        ]
        low, high = np.percentile(resampled, [2.5, 97.5])
    value = float(np.mean([statistic(*samples) for samples in repeats]))
    return Figure(metric=metric, patients=patients, n=sum(sizes), value=value, low=low, high=high)
