"""Fitting a small network to many folds at once, each with its own patients, scaling and stopping point."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from math import ceil, cos, inf, pi

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from neurorad.evaluation.discrimination import auc
from neurorad.training.classifier import Classifier
from neurorad.training.recipe import ClassifierRecipe
from neurorad.training.stack import Stack, load_one
from neurorad.training.table import Fold, Rows, Table

_MAX_STACK = 100  # more would only take memory
_MIN_GAIN = 1e-3  # in the loss; without it, separable patients keep a fold going to the last epoch


def fit_networks(
    make: Callable[[], nn.Module], recipe: ClassifierRecipe, table: Table, folds: Sequence[Fold], seed: int
) -> list[Classifier]:
    """Return each fold's network at its lowest loss on the fold's stopping patients."""
    torch.manual_seed(seed)
    classifiers = [Classifier(table.rows(fold.training), make()) for fold in folds]
    stacks = ceil(len(folds) / _MAX_STACK)
    for first in range(stacks):
        _fit(classifiers[first::stacks], recipe, table, folds[first::stacks])
    return classifiers


def _fit(
    classifiers: Sequence[Classifier], recipe: ClassifierRecipe, table: Table, folds: Sequence[Fold]
) -> None:
    def padded(rows: list[Rows]) -> tuple[Tensor, Tensor, Tensor]:
        scores = [one.z_scores(table.inputs[own]) for one, own in zip(classifiers, rows, strict=True)]
        outcomes = [torch.from_numpy(table.outcome[own]).float() for own in rows]
        return pad_sequence(scores, True), pad_sequence(outcomes, True), torch.tensor(list(map(len, rows)))

    scores, outcome, sizes = padded([fold.training for fold in folds])
    held_scores, held_outcome, held_sizes = padded([fold.stopping for fold in folds])
    held_weight = (torch.arange(held_scores.shape[1]) < held_sizes[:, None]) / held_sizes[:, None]
    odds = (sizes / outcome.sum(1).clamp(min=1) - 1 if recipe.class_weights else torch.ones(len(folds)))[
        :, None
    ]

    def loss(logits: Tensor, truth: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(logits, truth, reduction="none", pos_weight=odds[active])

    stack, active = Stack([one.head for one in classifiers]), torch.arange(len(folds))
    best_state = deepcopy(stack.state)
    best_loss, best_epoch = torch.full((len(folds),), inf), torch.zeros(len(folds), dtype=torch.long)
    # By epoch: the training loss, the validation loss, then each stopping patient's logit.
    history = torch.full((recipe.epochs, len(folds), 2 + held_scores.shape[1]), torch.nan)
    longest = scores.shape[1]
    batches = min(
        ceil(longest / recipe.batch), longest // 2
    )  # batch normalisation cannot take a batch of one
    for epoch in range(recipe.epochs):
        rate = recipe.learning_rate * (0.01 + 0.99 * (1 + cos(pi * epoch / recipe.epochs)) / 2)
        # A fold with fewer patients than the longest sees a few of them twice.
        places, own = torch.arange(longest), sizes[active, None]
        order = (torch.rand(len(active), longest) + (places >= own)).argsort(1).gather(1, places % own)
        training_loss = torch.zeros(len(active))
        stack.train(True)
        for batch in order.tensor_split(batches, 1):
            clean = scores[active[:, None], batch]
            logits = stack.logits(clean + recipe.input_noise * torch.randn_like(clean))
            losses = loss(logits, outcome[active[:, None], batch]).mean(1)
            stack.descend(losses, rate, recipe.weight_decay)
            training_loss += losses.detach() / batches

        stack.train(False)
        logits = stack.logits(held_scores[active])
        held_loss = (loss(logits, held_outcome[active]) * held_weight[active]).sum(1)
        history[epoch, active] = torch.column_stack([training_loss, held_loss, logits])
        better = (held_loss < best_loss[active] - _MIN_GAIN).nonzero()[:, 0]
        if len(improved := active[better]):
            best_loss[improved], best_epoch[improved] = held_loss[better], epoch
            for name, tensor in stack.state.items():
                best_state[name].index_copy_(0, improved, tensor.index_select(0, better))
        if not (going := epoch - best_epoch[active] < recipe.patience).all():
            stack.keep(going)
            if not len(active := active[going]):
                break

    for number, (classifier, fold) in enumerate(zip(classifiers, folds, strict=True)):
        load_one(classifier.head, best_state, number)
        _note_curves(classifier, history[:, number], table.outcome[fold.stopping])


def _note_curves(classifier: Classifier, history: Tensor, outcome: NDArray[np.bool_]) -> None:
    epochs = history[~history[:, 0].isnan()].double().numpy()
    logits = epochs[:, 2 : 2 + len(outcome)]
    classifier.curves = {
        "Training loss": epochs[:, 0].copy(),
        "Validation loss": epochs[:, 1].copy(),
        "Validation accuracy": np.mean((logits >= 0) == outcome, axis=1),
    }
    if outcome.any() and not outcome.all():
        classifier.curves["Validation AUC"] = auc(logits[:, outcome], logits[:, ~outcome])
