"""The lesion paper's models A to D (section 2.6). Each maps z-scores to logits (patient, 1).

The inputs come in the order radiomic, location, clinical; a constructor takes the size of each group it uses.
Axes are counted from the last, so that `stack` can put one for the folds in front.
"""

from itertools import pairwise
from math import sqrt

import torch
from torch import Tensor, nn

_EMBEDDING, _HEADS = 64, 4
DROPOUT = 0.3


def _layers(*widths: int) -> list[nn.Module]:
    """Batch normalisation would cancel a bias."""
    return [
        layer
        for before, after in pairwise(widths)
        for layer in (
            nn.Linear(before, after, bias=False),
            nn.BatchNorm1d(after),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
        )
    ]


def backbone(inputs: int) -> nn.Sequential:
    """Return the classifier that every model ends with. Alone on the radiomics, it is model A."""
    return nn.Sequential(*_layers(inputs, 64, 32), nn.Linear(32, 1))


class _Branches(nn.Module):
    """Embeds each group of inputs through layers of its own widths, and joins the embeddings."""

    def __init__(self, *widths: tuple[int, ...]) -> None:
        super().__init__()
        self.sizes = [branch[0] for branch in widths]
        self.branches = nn.ModuleList(nn.Sequential(*_layers(*branch)) for branch in widths)

    def forward(self, z_scores: Tensor) -> Tensor:
        groups = torch.split(z_scores, self.sizes, -1)
        return torch.cat([branch(group) for branch, group in zip(self.branches, groups, strict=True)], -1)


def two_branches(radiomic: int, location: int) -> nn.Sequential:
    """Return model B."""
    return nn.Sequential(_Branches((radiomic, 48), (location, 16)), backbone(64))


class CrossAttention(nn.Module):
    """Model C: the radiomics attend to the clinical embedding.

    That is a single token, so its weight is always 1 and the radiomics cannot reach the output. `residual`
    adds their embedding back; without it, this is the paper's model to the letter.
    """

    def __init__(self, radiomic: int, clinical: int, residual: bool = True) -> None:
        super().__init__()
        self.residual, self.embed = residual, _Branches((radiomic, _EMBEDDING), (clinical, _EMBEDDING))
        self.query, self.key, self.value, self.mix = (nn.Linear(_EMBEDDING, _EMBEDDING) for _ in range(4))
        self.backbone = backbone(2 * _EMBEDDING)

    def forward(self, z_scores: Tensor) -> Tensor:
        radiomic, clinical = self.embed(z_scores).chunk(2, -1)
        query, key, value = (
            projected.unflatten(-1, (_HEADS, 1, -1))  # (patient, head, token, channel)
            for projected in (self.query(radiomic), self.key(clinical), self.value(clinical))
        )
        weights = ((query * key).sum(-1, keepdim=True) / sqrt(_EMBEDDING / _HEADS)).softmax(-2)
        attended = self.mix((weights * value).sum(-2).flatten(-2))
        fused = torch.cat([attended + radiomic if self.residual else attended, clinical], -1)
        return self.backbone(fused)  # type: ignore[no-any-return]


class GatedFusion(nn.Module):
    """Model D. With no clinical input that branch is left out."""

    def __init__(self, radiomic: int, location: int, clinical: int) -> None:
        super().__init__()
        branches = [(radiomic, 64, _EMBEDDING), (location, 32, _EMBEDDING), (clinical, 64, _EMBEDDING)]
        self.embed = _Branches(*(branch for branch in branches if branch[0]))
        fused = _EMBEDDING * len(self.embed.sizes)
        self.gate = nn.Sequential(nn.Linear(fused, fused), nn.Sigmoid())
        self.backbone = backbone(fused)

    def forward(self, z_scores: Tensor) -> Tensor:
        fused = self.embed(z_scores)
        return self.backbone(fused * self.gate(fused))  # type: ignore[no-any-return]
