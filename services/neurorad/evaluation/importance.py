"""Which inputs a model leans on."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.stats import rankdata

from neurorad.classification.shapley import mean_steps, walk_steps
from neurorad.evaluation.discrimination import auc

Rows = NDArray[np.float32]  # (patient, input)
PERMUTATIONS, BACKGROUND = 10, 50  # the lesion paper's, section 2.8
CLUSTERED = 0.7
EXPLAINED = 60  # patients in a beeswarm; more dots would not change it


def permutation_importance(
    predict: Callable[[Rows], NDArray[np.float64]],
    rows: Rows,
    outcome: NDArray[np.bool_],
    column_sets: Sequence[Sequence[int]],
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Return the AUC lost (set, permutation) when each set of columns is shuffled, together, among patients.

    `predict` maps (..., patient, input) to (..., patient), with the patients in the order of `rows`.
    """

    def score(inputs: Rows) -> NDArray[np.float64]:
        risk = predict(inputs)
        return auc(risk[..., outcome], risk[..., ~outcome])

    orders = np.array([rng.permutation(len(rows)) for _ in range(PERMUTATIONS)])
    shuffled, numbers = rows[orders], np.arange(rows.shape[1])
    scores = [score(np.where(np.isin(numbers, columns), shuffled, rows)) for columns in column_sets]
    return score(rows) - np.array(scores)


def shap_values(
    logits: Callable[[Rows], NDArray[np.float64]], rows: Rows, background: Rows, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return each input's share (patient, input) of a patient's logit less the background's mean logit.

    This is permutation SHAP: one walk from each background patient, in a random order. It is exact for an
    additive model, and for any model the shares sum to the whole.
    """
    count, values = rows.shape[1], np.empty(rows.shape)
    starts, ends = logits(background), logits(rows)
    for number, row in enumerate(rows):
        ranks = rng.random(background.shape).argsort(axis=1)
        between = logits(walk_steps(background[:, None], row, ranks)) if count > 1 else np.empty(0)
        values[number] = mean_steps(starts[:, None], between, ends[number], ranks)
    return values


def correlated(rows: Rows) -> list[NDArray[np.intp]]:
    """Return the columns in clusters, joined while their mean absolute rank correlation is `CLUSTERED`."""
    count = rows.shape[1]
    if count == 1:
        return [np.arange(1)]
    centred = np.nan_to_num(
        rankdata(rows, axis=0, nan_policy="omit") - (np.isfinite(rows).sum(axis=0) + 1) / 2
    )
    units = centred / np.linalg.norm(centred, axis=0).clip(min=1e-9)
    distances = (1 - np.abs(units.T @ units))[np.triu_indices(count, 1)].clip(min=0)
    labels = fcluster(linkage(distances, "average"), 1 - CLUSTERED, "distance")
    return [np.flatnonzero(labels == label) for label in dict.fromkeys(labels.tolist())]
