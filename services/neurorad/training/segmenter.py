"""Fitting the UNet++."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from math import cos, pi
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from neurorad.core.manifest import SegmenterSettings
from neurorad.core.scan import Scan
from neurorad.core.volume import Mask
from neurorad.evaluation.overlap import dice
from neurorad.segmentation.segmenter import lesion_probability, lesions
from neurorad.training.crops import Example, draw_batch
from neurorad.training.recipe import SegmenterRecipe
from neurorad.training.unetpp import UNetPlusPlus

_DICE_WEIGHT = 0.7  # the rest is cross-entropy (section 2.4)
_CROP_SMOOTHING = 30.0  # pixels; a stray pixel on a crop without lesion must not cost a whole Dice
_log = logging.getLogger(__name__)


def fit_segmenter(
    examples: Sequence[Example],
    validation: Sequence[tuple[Scan, Mask]],
    recipe: SegmenterRecipe,
    checkpoint: Path,
    seed: int,
) -> UNetPlusPlus:
    """Return the running average of the weights at the last step.

    Validation Dice is only reported: with few validation patients the best-looking step is mostly luck.
    Training resumes from `checkpoint` if it exists, and writes it at each validation.
    """
    torch.manual_seed(seed)
    network = UNetPlusPlus(recipe.network).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    decay = 1 - min(1.0, 25 / recipe.steps)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)  # type: ignore[no-untyped-call]
    optimiser = _Optimiser(network, recipe)
    stateful: list[nn.Module | torch.optim.Optimizer] = [network, average, *optimiser.parts]
    done = 0
    if checkpoint.exists():
        done, states = torch.load(checkpoint, weights_only=True)
        for part, state in zip(stateful, states, strict=True):
            part.load_state_dict(state)
        _log.info("Resuming after step %d.", done)

    losses = []
    for step in range(done + 1, recipe.steps + 1):
        images, truth = draw_batch(examples, recipe, np.random.default_rng([seed, step]))
        with torch.autocast("cpu", torch.bfloat16, recipe.bfloat16):
            heads = network.supervised_logits(images)
        loss = segmentation_loss(heads, truth)
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step(step)
        average.update_parameters(network)
        losses.append(loss.item())
        if step % recipe.validate_every == 0 or step == recipe.steps:
            unfinished = checkpoint.with_suffix(".part")
            torch.save((step, [part.state_dict() for part in stateful]), unfinished)
            unfinished.replace(checkpoint)
            scores = [
                dice(_predict(average.module, scan, recipe.network), mask.voxels) for scan, mask in validation
            ]
            _log.info(
                "Step %d of %d: loss %.3f, validation Dice %.3f (%s)",
                step,
                recipe.steps,
                np.mean(losses),
                np.mean(scores),
                " ".join(f"{score:.2f}" for score in scores),
            )
            losses.clear()
    fitted = deepcopy(average.module).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    assert isinstance(fitted, UNetPlusPlus)
    return fitted.eval()


def segmentation_loss(heads: Sequence[Tensor], truth: Tensor) -> Tensor:
    """Return the Dice and cross-entropy loss, with the served head counting as much as the others together.

    Half of the Dice term is taken crop by crop, or large lesions would drown out small ones.
    """
    losses = []
    for head in heads:
        logits = head.float()
        probability = logits.sigmoid()
        both, each = 2 * (probability * truth).sum((1, 2)), (probability + truth).sum((1, 2))
        by_crop = ((both + _CROP_SMOOTHING) / (each + _CROP_SMOOTHING)).mean()
        by_batch = (both.sum() + 1) / (each.sum() + 1)
        entropy = functional.binary_cross_entropy_with_logits(logits, truth)
        losses.append(_DICE_WEIGHT * (1 - (by_crop + by_batch) / 2) + (1 - _DICE_WEIGHT) * entropy)
    return (losses[-1] + torch.stack(losses[:-1] or losses).mean()) / 2


class _Optimiser:
    """AdamW, or Muon for the inner convolutions and AdamW for the rest, with warm-up and cosine decay."""

    def __init__(self, network: UNetPlusPlus, recipe: SegmenterRecipe) -> None:
        self._network, self._recipe = network, recipe
        inner = {
            name: weight
            for name, weight in network.named_parameters()
            if recipe.optimiser == "muon" and weight.shape[2:] == (3, 3) and weight.shape[1] > 3
        }
        rest = [weight for name, weight in network.named_parameters() if name not in inner]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(rest, weight_decay=recipe.weight_decay, fused=True)
        ]
        # Muon takes matrices only, so it is given a flat view of each kernel's own memory.
        self._views = [(_as_matrix(weight.detach()), weight) for weight in inner.values()]
        if inner:
            views = [view for view, _ in self._views]
            self.parts.append(
                torch.optim.Muon(views, weight_decay=recipe.weight_decay, adjust_lr_fn="match_rms_adamw")
            )

    def step(self, step: int) -> None:
        progress = step / self._recipe.steps
        rate = (
            self._recipe.learning_rate
            * min(1, progress / 0.02)
            * (0.01 + 0.99 * (1 + cos(pi * progress)) / 2)
        )
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        for view, weight in self._views:
            view.grad = None if weight.grad is None else _as_matrix(weight.grad)
        for part in self.parts:
            part.param_groups[0]["lr"] = rate
            part.step()
        self._network.zero_grad()


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


@torch.inference_mode()
def _predict(network: nn.Module, scan: Scan, settings: SegmenterSettings) -> NDArray[np.bool_]:
    network.eval()
    probability = lesion_probability(lambda slices: network(torch.from_numpy(slices)).numpy(), scan, settings)
    return lesions(probability, settings)
