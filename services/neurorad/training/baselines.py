"""Logistic models with a ridge penalty, which a network has to beat to be worth its complexity."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from neurorad.evaluation.logistic import fit_logistic, information, log_likelihood
from neurorad.training.classifier import Classifier
from neurorad.training.table import Fold, Table

PENALTIES = (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0)  # scikit-learn's 1 / C
_ON_INTERCEPT = 1e-6  # keeps it finite in a fold with one outcome


def fit_ridge(penalties: Sequence[float], table: Table, folds: Sequence[Fold], seed: int) -> list[Classifier]:
    """Return each fold's model, with the penalty of the highest marginal likelihood on its training rows.

    That needs no further split of a small cohort. It is Laplace's approximation (MacKay, 1992).
    """
    classifiers = []
    for fold in folds:
        training = table.rows(fold.training)
        classifier = Classifier.linear(training)
        design = np.column_stack([np.ones(len(fold.training)), classifier.z_scores(training.inputs)])
        classifier.set_weights(_most_likely(design, training.outcome, penalties))
        classifiers.append(classifier)
    return classifiers


def _most_likely(
    design: NDArray[np.float64], outcome: NDArray[np.bool_], penalties: Sequence[float]
) -> NDArray[np.float64]:
    fits, weights = [], None
    for penalty in penalties:
        ridge = np.append(_ON_INTERCEPT, np.full(design.shape[1] - 1, penalty))
        weights = fit_logistic(design, outcome, penalty=ridge, start=weights)
        volume = np.linalg.slogdet(information(design, weights) + np.diag(ridge))[1] - np.log(ridge).sum()
        evidence = log_likelihood(design, outcome, weights) - (ridge @ weights**2 + volume) / 2
        fits.append((evidence, weights))
    return max(fits, key=lambda fit: fit[0])[1]
