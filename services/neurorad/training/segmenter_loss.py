"""What the segmenter is trained to lower."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from neurorad.training.segmenter_recipe import Loss

_CROP_SMOOTHING = 30.0  # pixels; a stray pixel on a crop without lesion must not cost a whole Dice
_SMALLEST_LESION = 8  # pixels; smaller specks count in proportion, as they are often a lesion's fringe


def segmentation_loss(heads: Sequence[Tensor], truth: Tensor, shares: Tensor, weights: Loss) -> Tensor:
    """Return the loss of every head's logits, the served one last. `shares` come from `lesion_shares`."""
    losses = []
    for head in heads:
        logits = head.float()
        probability = logits.sigmoid()
        both, each = 2 * (probability * truth).sum((1, 2)), (probability + truth).sum((1, 2))
        by_crop = ((both + _CROP_SMOOTHING) / (each + _CROP_SMOOTHING)).mean()
        by_batch = (both.sum() + 1) / (each.sum() + 1)
        entropy = functional.binary_cross_entropy_with_logits(logits, truth)
        missed = (shares * (1 - probability)).sum() / shares.sum().clamp(min=1)
        losses.append(
            weights.dice * (1 - torch.lerp(by_batch, by_crop, weights.by_crop))
            + (1 - weights.dice) * entropy
            + weights.each_lesion * missed
        )
    if weights.served_head is None:
        return torch.stack(losses).mean()
    return torch.lerp(torch.stack(losses[:-1] or losses).mean(), losses[-1], weights.served_head)


def lesion_shares(lesion: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return weights for a slice's pixels that sum to 1 over each lesion, and are 0 elsewhere."""
    labels, _ = ndimage.label(lesion > 0.5)
    shares = 1 / np.maximum(np.bincount(labels.ravel()), _SMALLEST_LESION, dtype=np.float32)
    shares[0] = 0
    return np.asarray(shares[labels])
