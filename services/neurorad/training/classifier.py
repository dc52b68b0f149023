"""What a study compares: candidates, and the classifiers that fitting one gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from neurorad.training.table import Fold, Table

MAX_Z = 5.0  # not in the paper; some texture features are so long-tailed that one would decide the risk


class Standardiser(nn.Module):
    """Fills missing values with the training median and turns inputs into z-scores."""

    median: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, training: NDArray[np.float32]) -> None:
        super().__init__()
        median = np.median(training, axis=0)
        for column in np.flatnonzero(np.isnan(median)):
            known = training[~np.isnan(training[:, column]), column]
            median[column] = np.median(known) if len(known) else 0
        filled = np.where(np.isnan(training), median, training).astype(np.float64)
        mean, spread = filled.mean(axis=0), filled.std(axis=0)
        # An input that never varied in training says nothing, whatever value it later takes.
        spread[spread <= 1e-6 * np.abs(mean)] = np.inf
        for name, values in (("median", median), ("mean", mean), ("spread", spread)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        return (torch.where(inputs.isnan(), self.median, inputs) - self.mean) / self.spread


class Classifier(nn.Module):
    """Raw inputs (patient, input) to logits and outlier scores, as a bundle serves them.

    `head` maps z-scores, cut at `max_z`, to logits (patient, 1). Imputation and scaling come from `training`.
    """

    def __init__(self, training: Table, head: nn.Module, max_z: float = MAX_Z) -> None:
        super().__init__()
        self.inputs, self.max_z = training.names, max_z
        self.standardise, self.head = Standardiser(training.inputs), head
        self.curves: dict[str, NDArray[np.float64]] = {}  # by epoch, for a model that has epochs
        self.eval()

    @classmethod
    def linear(cls, training: Table, max_z: float = MAX_Z) -> Self:
        """Return a logistic model, to be given its weights by `set_weights`."""
        return cls(training, nn.Linear(len(training.names), 1), max_z)

    def set_weights(self, weights: NDArray[np.float64]) -> None:
        """Give a linear model its intercept, then the weight of each z-score."""
        self.head.load_state_dict(
            {"bias": torch.tensor(weights[:1]), "weight": torch.tensor(weights[None, 1:])}
        )

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.standardise(inputs)
        logits = self.head(scores.clamp(-self.max_z, self.max_z)).squeeze(1)
        # The logarithm keeps one long-tailed input from making an outlier of an ordinary patient.
        return logits, scores.abs().log1p().square().mean(1).sqrt()

    def z_scores(self, inputs: NDArray[np.float32]) -> Tensor:
        """Return what the head is shown."""
        return torch.clamp(self.standardise(torch.from_numpy(inputs)), -self.max_z, self.max_z)

    @torch.inference_mode()
    def logits(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return a logit for each row of (..., input), whose columns are `self.inputs`."""
        flat = self.head(self.z_scores(inputs.reshape(-1, len(self.inputs))))
        return np.asarray(flat, np.float64).reshape(inputs.shape[:-1])

    @torch.inference_mode()
    def score(self, table: Table) -> NDArray[np.float64]:
        """Return the risks and the outlier scores (2, row) of a table that has this model's inputs."""
        logits, outlier_scores = self(torch.from_numpy(table.columns(self.inputs).inputs))
        return np.stack([logits.double().sigmoid(), outlier_scores])


Fit = Callable[[Table, Sequence[Fold], int], Sequence[Classifier]]


@dataclass(frozen=True)
class Candidate:
    """A way to make a classifier.

    `fit(table, folds, seed)` returns a classifier for each fold. It is given only the columns `inputs`, and
    may keep fewer. Every step that learns from data belongs in it, and must not look at a fold's `held` rows.
    """

    name: str  # short: it heads columns and legends
    description: str
    inputs: tuple[str, ...]
    fit: Fit
    eligible: bool = True  # may become the bundle's model
    explained: bool = True  # gets SHAP and permutation importance; the chosen model always does
