"""Fitting and cross-validating model D."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import ceil, inf
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.model_selection import RepeatedStratifiedKFold, train_test_split
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from neurorad.training.fusion import GatedFusion
from neurorad.training.recipe import ClassifierRecipe

_INNER_VALIDATION = 0.15  # 12% of all against 68%, as in the main split


@dataclass(frozen=True, eq=False)
class Table:
    """Patients' inputs, with NaN for missing values, and their outcomes."""

    inputs: NDArray[np.float32]
    outcome: NDArray[np.bool_]
    sizes: Sequence[int]  # of the radiomic, location and clinical groups

    def rows(self, chosen: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return type(self)(self.inputs[chosen], self.outcome[chosen], self.sizes)


def fit_classifier(training: Table, validation: Table, recipe: ClassifierRecipe, seed: int) -> GatedFusion:
    """Return the network at its lowest validation loss. Imputation and scaling see `training` alone."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # on a network this small, threads only wait for each other
    network = GatedFusion(training.inputs, training.sizes)
    scores, held_out = (
        network.standardise(torch.from_numpy(table.inputs)) for table in (training, validation)
    )
    outcome, held_outcome = (torch.from_numpy(table.outcome).float() for table in (training, validation))
    optimiser = torch.optim.AdamW(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimiser, recipe.epochs, recipe.learning_rate / 100
    )

    best_loss, best_epoch, best_state = inf, 0, network.state_dict()
    for epoch in range(recipe.epochs):
        network.train()
        # Even batches: batch normalisation cannot take a last batch of one.
        batches = min(ceil(len(outcome) / recipe.batch), len(outcome) // 2)
        for batch in torch.randperm(len(outcome)).tensor_split(batches):
            noisy = scores[batch] + recipe.input_noise * torch.randn_like(scores[batch])
            optimiser.zero_grad()
            binary_cross_entropy_with_logits(network.logits(noisy), outcome[batch]).backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
        schedule.step()
        with torch.no_grad():
            loss = binary_cross_entropy_with_logits(network.eval().logits(held_out), held_outcome).item()
        if loss < best_loss:
            best_loss, best_epoch, best_state = loss, epoch, deepcopy(network.state_dict())
        elif epoch - best_epoch >= recipe.patience:
            break
    network.load_state_dict(best_state)
    return network.eval()


def out_of_fold(
    table: Table, recipe: ClassifierRecipe, seed: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return probabilities and outlier scores (repeat, patient) from networks that never saw the patient.

    The folds are nested: early stopping uses patients from inside each training fold.
    """
    probability, outlier_score = np.empty((2, recipe.repeats, len(table.outcome)))
    folds = RepeatedStratifiedKFold(n_splits=recipe.folds, n_repeats=recipe.repeats, random_state=seed)
    for number, (inside, held) in enumerate(folds.split(table.inputs, table.outcome)):
        stopping = max(2, round(_INNER_VALIDATION * len(inside)))
        parts = train_test_split(
            inside, test_size=stopping, stratify=table.outcome[inside], random_state=seed + number
        )
        network = fit_classifier(table.rows(parts[0]), table.rows(parts[1]), recipe, seed + number)
        with torch.no_grad():
            logits, scores = network(torch.from_numpy(table.inputs[held]))
        probability[number // recipe.folds, held] = logits.sigmoid()
        outlier_score[number // recipe.folds, held] = scores
    return probability, outlier_score
