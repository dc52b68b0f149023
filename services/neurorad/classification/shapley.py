"""Each input's share of a prediction, as Shapley values from walks between a reference and a patient.

A walk changes one input at a time (Strumbelj and Kononenko, 2014). Its `ranks` say when each input changes.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ORDER_PAIRS = 16


def walks(reference: NDArray[np.float32], patient: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return rows to evaluate: the reference, the patient, then the steps of each walk between the two.

    The orders are fixed, so the explanation is the same every time.
    """
    return np.vstack([reference, patient, walk_steps(reference, patient, _ranks(len(patient)))])


def contributions(logits: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Return each input's mean step from the logits of `walks`; they sum to the whole change."""
    return mean_steps(logits[0], logits[2:], logits[1], _ranks(count))


def walk_steps(
    reference: NDArray[np.float32], patient: NDArray[np.float32], ranks: NDArray[np.intp]
) -> NDArray[np.float32]:
    """Return the rows between the ends of each walk. `reference` is (input) or (walk, 1, input)."""
    changed = ranks[:, None, :] < np.arange(1, len(patient))[:, None]
    return np.where(changed, patient, reference).reshape(-1, len(patient))


def mean_steps(
    start: ArrayLike, between: NDArray[np.float64], end: ArrayLike, ranks: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return how far each input moved the logit, on average, given the logits of `walk_steps`."""
    steps = np.diff(between.reshape(len(ranks), ranks.shape[1] - 1), prepend=start, append=end)
    return np.asarray(np.take_along_axis(steps, ranks, axis=1).mean(axis=0))


@cache
def _ranks(count: int) -> NDArray[np.intp]:
    """Reversed pairs make two-way effects exact."""
    # RandomState's stream is frozen across NumPy versions; Generator's is not.
    orders = np.random.RandomState(0).rand(_ORDER_PAIRS, count).argsort(axis=1)
    return np.vstack([orders, count - 1 - orders])
