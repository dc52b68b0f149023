"""The paper's model D (section 2.6), with its imputation and scaling inside it."""

import warnings
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_EMBEDDING = 64
_DROPOUT = 0.3
_MAX_Z = 5.0  # not in the paper; some texture features are so long-tailed that one would decide the risk


class Standardiser(nn.Module):
    """Fills missing values with the training median and turns inputs into z-scores."""

    median: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, training: NDArray[np.float32]) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):  # a column may be missing for everyone
            median = np.nan_to_num(np.nanmedian(training, axis=0))
        filled = np.where(np.isnan(training), median, training).astype(np.float64)
        mean, spread = filled.mean(axis=0), filled.std(axis=0)
        # An input that never varied in training says nothing, whatever value it later takes.
        spread[spread <= 1e-6 * np.abs(mean)] = np.inf
        for name, values in (("median", median), ("mean", mean), ("spread", spread)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        return (torch.where(inputs.isnan(), self.median, inputs) - self.mean) / self.spread


def _layers(*widths: int) -> list[nn.Module]:
    return [
        layer
        for before, after in pairwise(widths)
        for layer in (nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU(), nn.Dropout(_DROPOUT))
    ]


class GatedFusion(nn.Module):
    """Raw inputs (patient, input) to logits and outlier scores.

    `sizes` counts the radiomic, location and clinical inputs, which come in that order. With no clinical
    input that branch is left out.
    """

    def __init__(self, training: NDArray[np.float32], sizes: Sequence[int]) -> None:
        super().__init__()
        self.standardise = Standardiser(training)
        branches = [(size, hidden) for size, hidden in zip(sizes, (64, 32, 64), strict=True) if size]
        self.sizes = [size for size, _ in branches]
        self.branches = nn.ModuleList(nn.Sequential(*_layers(*branch, _EMBEDDING)) for branch in branches)
        fused = _EMBEDDING * len(branches)
        self.gate = nn.Sequential(nn.Linear(fused, fused), nn.Sigmoid())
        self.backbone = nn.Sequential(*_layers(fused, 64, 32), nn.Linear(32, 1))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.standardise(inputs)
        # The logarithm keeps one long-tailed input from making an outlier of an ordinary patient.
        return self.logits(scores), scores.abs().log1p().square().mean(1).sqrt()

    def logits(self, z_scores: Tensor) -> Tensor:
        parts = z_scores.clamp(-_MAX_Z, _MAX_Z).split(self.sizes, 1)  # type: ignore[no-untyped-call]
        fused = torch.cat([branch(part) for branch, part in zip(self.branches, parts, strict=True)], 1)
        return torch.squeeze(self.backbone(fused * self.gate(fused)), 1)
