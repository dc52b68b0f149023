"""Each input's share of a prediction, as Shapley values against one reference patient."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

_ORDER_PAIRS = 16


def walks(reference: NDArray[np.float32], patient: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return rows to evaluate: the reference, the patient, then the steps of each walk between the two.

    A walk changes one input at a time (Strumbelj and Kononenko, 2014). The orders are fixed, so the
    explanation is the same every time.
    """
    count = len(patient)
    changed = _ranks(count)[:, None, :] < np.arange(1, count)[:, None]
    return np.vstack([reference, patient, np.where(changed, patient, reference).reshape(-1, count)])


def contributions(logits: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Return each input's mean step from the logits of `walks`; they sum to the whole change."""
    ranks = _ranks(count)
    steps = np.diff(logits[2:].reshape(len(ranks), count - 1), prepend=logits[0], append=logits[1])
    return np.asarray(np.take_along_axis(steps, ranks, axis=1).mean(axis=0))


@cache
def _ranks(count: int) -> NDArray[np.intp]:
    """Return when each input changes in each walk. Reversed pairs make two-way effects exact."""
    # RandomState's stream is frozen across NumPy versions; Generator's is not.
    orders = np.random.RandomState(0).rand(_ORDER_PAIRS, count).argsort(axis=1)
    return np.vstack([orders, count - 1 - orders])
