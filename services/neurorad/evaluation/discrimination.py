"""How well a risk separates two outcomes."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata


def auc(
    positives: NDArray[np.float64], negatives: NDArray[np.float64], axis: int = -1
) -> NDArray[np.float64]:
    """Return the chance that a positive patient outranks a negative one, with ties counting half.

    Patients lie along `axis`.
    """
    count = positives.shape[axis]
    ranks = rankdata(np.concatenate([positives, negatives], axis), axis=axis).take(range(count), axis)
    return np.asarray((ranks.mean(axis) - (count + 1) / 2) / negatives.shape[axis])


def youden_threshold(positives: NDArray[np.float64], negatives: NDArray[np.float64]) -> float:
    """Return the observed risk that maximises sensitivity plus specificity; a risk at it counts as positive.

    Of equally good thresholds, the lowest is returned.
    """
    candidates = np.unique(np.concatenate([positives, negatives], axis=None))
    missed, cleared = (
        np.searchsorted(np.sort(risks, axis=None), candidates) for risks in (positives, negatives)
    )
    # Cross-multiplied counts keep ties exact.
    return float(candidates[np.argmax(cleared * positives.size - missed * negatives.size)])
