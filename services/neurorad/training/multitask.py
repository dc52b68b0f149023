"""The paper's multi-task network (section 2.6): one encoder for segmentation and classification."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurorad.training.unetpp import PRIOR_LOGIT, double_convolution

_DROPOUT = 0.3


class MultiTaskNetwork(nn.Module):
    """A U-Net whose bottleneck also gives each slice a logit of the outcome. `clinical` is a count."""

    def __init__(self, widths: Sequence[int], clinical: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(double_convolution(*pair, False) for pair in pairwise([1, *widths]))
        rising = list(pairwise(widths[::-1]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(deep, width, 2, 2) for deep, width in rising)
        self.decoder = nn.ModuleList(double_convolution(2 * width, width, False) for _, width in rising)
        self.mask = nn.Conv2d(widths[0], 1, 1)
        assert self.mask.bias is not None
        nn.init.constant_(self.mask.bias, PRIOR_LOGIT)
        hidden = [
            layer
            for before, after in pairwise([widths[-1] + clinical, 256, 128])
            for layer in (nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU(), nn.Dropout(_DROPOUT))
        ]
        self.head = nn.Sequential(*hidden, nn.Linear(128, 1))

    def forward(self, slices: Tensor) -> tuple[Tensor, Tensor]:
        """Return lesion logits (slice, row, column) and the bottleneck (slice, channel, row, column)."""
        levels: list[Tensor] = []
        for block in self.encoder:
            levels.append(block(functional.max_pool2d(levels[-1], 2) if levels else slices[:, None]))
        maps = bottleneck = levels.pop()
        for enlarge, block in zip(self.enlarge, self.decoder, strict=True):
            maps = block(torch.cat([levels.pop(), enlarge(maps)], 1))
        return self.mask(maps).squeeze(1), bottleneck

    def slice_logits(self, pooled: Tensor, clinical: Tensor) -> Tensor:
        """Return the outcome's logit from a slice's mean bottleneck and its patient's clinical z-scores."""
        return torch.squeeze(self.head(torch.cat([pooled, clinical.expand(len(pooled), -1)], 1)), 1)


def chunks(count: int, size: int) -> list[slice]:
    """Cut a range into runs of `size`. A last singleton joins the run before, as batch norm needs two.

    >>> [run.stop - run.start for run in chunks(17, 4)]
    [4, 4, 4, 5]
    """
    return [slice(*ends) for ends in pairwise([*range(0, max(1, count - 1), size), count])]
