"""Fitting the multi-task network (section 2.7)."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import radians

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from neurorad.core.errors import InputError
from neurorad.training.device import mixed_precision, training_device
from neurorad.training.multitask import MultiTaskNetwork, chunks
from neurorad.training.multitask_recipe import MultiTaskRecipe
from neurorad.training.segmenter_loss import segmentation_loss
from neurorad.training.segmenter_recipe import Loss

_PAPERS_LOSS = Loss(dice=0.7, by_crop=0, each_lesion=0, served_head=None)
_MAX_TURN, _NOISE = radians(15), 0.02
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Subject:
    """One scan as the network sees it."""

    slices: Tensor  # (slice, row, column)
    lesion: Tensor  # the same shape; true or 1 for lesion
    clinical: Tensor  # z-scores
    outcome: bool


def fit_multitask(
    training: Sequence[Subject], validation: Sequence[Subject], recipe: MultiTaskRecipe, seed: int
) -> tuple[MultiTaskNetwork, NDArray[np.float64]]:
    """Return the network at its lowest validation loss, and the (training, validation) loss by epoch."""
    torch.manual_seed(seed)
    device = training_device()
    network = MultiTaskNetwork(recipe.widths, len(training[0].clinical))
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimiser, recipe.epochs, recipe.learning_rate / 100
    )
    best, best_epoch, lowest, curve = None, 0, np.inf, []
    for epoch in range(1, recipe.epochs + 1):
        network.train()
        order, losses = torch.randperm(len(training)).tolist(), []
        for batch in chunks(len(order), recipe.batch):
            loss = joint_loss(
                network, [_augmented(training[index], device) for index in order[batch]], recipe
            )
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.item())
        schedule.step()
        with torch.no_grad():
            held = np.mean([joint_loss(network.eval(), [one], recipe).item() for one in validation])
        curve.append((np.mean(losses), held))
        _log.info("Multi-task epoch %d of %d: loss %.3f, validation %.3f.", epoch, recipe.epochs, *curve[-1])
        if held < lowest:
            best, best_epoch, lowest = deepcopy(network), epoch, float(held)
        if epoch - best_epoch >= recipe.patience:
            break
    if best is None:
        raise InputError("The multi-task network's loss is not finite; lower its learning rate.")
    return best, np.array(curve).T


def joint_loss(network: MultiTaskNetwork, subjects: Sequence[Subject], recipe: MultiTaskRecipe) -> Tensor:
    """Return the weighted sum of the segmentation loss and the cross-entropy of each patient's mean logit.

    Only one chunk's maps are held at a time; the backward pass makes them again. The head is then given all
    the patients together. Within one patient's chunk, its batch norm would cancel the clinical values and
    whatever else tells patients apart.
    """
    device = next(network.parameters()).device

    def encode(slices: Tensor, lesion: Tensor) -> tuple[Tensor, Tensor]:
        with mixed_precision(device):
            logits, bottleneck = network(slices)
        loss = segmentation_loss([logits], lesion, torch.zeros_like(lesion), _PAPERS_LOSS)
        return loss, bottleneck.float().mean((2, 3))

    losses, pooled = [], []
    for one in subjects:
        for run in chunks(len(one.slices), recipe.chunk):
            inputs = (layer[run].to(device, torch.float32) for layer in (one.slices, one.lesion))
            loss, means = checkpoint(encode, *inputs, use_reentrant=False, preserve_rng_state=False)
            losses.append(loss)
            pooled.append(means)
    clinical = torch.cat([one.clinical.expand(len(one.slices), -1) for one in subjects]).to(device)
    by_slice = network.slice_logits(torch.cat(pooled), clinical)
    logits = torch.stack([own.mean() for own in torch.split(by_slice, [len(one.slices) for one in subjects])])
    entropy = functional.binary_cross_entropy_with_logits(
        logits, logits.new_tensor([one.outcome for one in subjects])
    )
    return torch.lerp(entropy, torch.stack(losses).mean(), recipe.segmentation_weight)


@torch.no_grad()
def predict(network: MultiTaskNetwork, slices: Tensor, clinical: Tensor) -> tuple[Tensor, Tensor]:
    """Return each slice's logit of the outcome, and each pixel's probability of lesion."""
    device, logits, lesions = next(network.parameters()).device, [], []
    for run in chunks(len(slices), 16):
        lesion, bottleneck = network(slices[run].to(device, torch.float32))
        logits.append(network.slice_logits(bottleneck.mean((2, 3)), clinical.to(device)))
        lesions.append(lesion.sigmoid())
    return torch.cat(logits).cpu(), torch.cat(lesions).cpu()


def _augmented(subject: Subject, device: torch.device) -> Subject:
    """Return the slices flipped, turned, brightened and with noise (section 2.4), and in random order.

    Chunks of neighbouring slices would each have batch statistics far from those used in prediction.
    """
    count, rows, columns = subject.slices.shape
    layers = torch.stack([subject.slices.float(), subject.lesion.float()], 1)[torch.randperm(count)].to(
        device
    )
    turn, gain, offset = 2 * torch.rand(3, count) - 1
    cos, sin = (_MAX_TURN * turn).cos(), (_MAX_TURN * turn).sin()
    # torch's grids are (x, y), each from -1 to 1.
    matrix = torch.stack([cos, -sin * rows / columns, 0 * cos, sin * columns / rows, cos, 0 * cos], 1)
    matrix = matrix.view(count, 2, 3) * (2 * torch.randint(2, (count, 2, 1)) - 1)
    grid = functional.affine_grid(matrix.to(device), list(layers.shape), align_corners=False)
    slices, lesion = functional.grid_sample(layers, grid, align_corners=False).unbind(1)
    gain, offset = (0.1 * one.view(-1, 1, 1).to(device) for one in (gain, offset))
    slices = slices * (1 + gain) + offset + _NOISE * torch.randn_like(slices)
    return Subject(slices, lesion, subject.clinical, subject.outcome)
