"""UNet++ (Zhou et al., 2018) with deep supervision and optional squeeze-and-excitation."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from neurorad.core.manifest import SegmenterSettings

PRIOR_LOGIT = -4.0  # lesions are about 2% of pixels; starting there saves the first epoch


class SqueezeExcitation(nn.Module):
    """Channel attention (Hu et al., 2018)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        squeezed = max(4, width // 16)
        self.gate = nn.Sequential(
            nn.Conv2d(width, squeezed, 1), nn.ReLU(), nn.Conv2d(squeezed, width, 1), nn.Sigmoid()
        )

    def forward(self, maps: Tensor) -> Tensor:
        return torch.mul(maps, self.gate(maps.mean((2, 3), keepdim=True)))


def double_convolution(inputs: int, width: int, attention: bool, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, width, stride + 2, stride, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        *([SqueezeExcitation(width)] if attention else []),
    )


class UNetPlusPlus(nn.Module):
    """Slices (batch, channel, row, column) to lesion probabilities (batch, row, column).

    With a stem stride of 2, which the paper does not have, the nested network works at half resolution
    for a quarter of the cost, and each head predicts the 2 x 2 pixels under each of its positions.
    """

    def __init__(self, settings: SegmenterSettings) -> None:
        super().__init__()
        widths, attention = settings.widths, settings.squeeze_excitation
        self.stride = settings.stem_stride
        self.encoder = nn.ModuleList(
            [double_convolution(settings.channels, widths[0], attention, self.stride)]
            + [double_convolution(above, width, attention) for above, width in pairwise(widths)]
        )
        self.decoder = nn.ModuleDict(
            {
                f"{level}_{column}": double_convolution(
                    column * widths[level] + widths[level + 1], widths[level], attention
                )
                for level in range(len(widths) - 1)
                for column in range(1, len(widths) - level)
            }
        )
        self.heads = nn.ModuleList(nn.Conv2d(widths[0], self.stride**2, 1) for _ in widths[1:])
        for name, parameter in self.heads.named_parameters():
            if name.endswith("bias"):
                nn.init.constant_(parameter, PRIOR_LOGIT)

    def forward(self, slices: Tensor) -> Tensor:
        return self._head(-1, self._top_row(slices)[-1]).sigmoid()

    def supervised_logits(self, slices: Tensor) -> list[Tensor]:
        """Return every head's logits, the deepest last."""
        return [self._head(index, maps) for index, maps in enumerate(self._top_row(slices))]

    def _head(self, index: int, maps: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.heads[index](maps), self.stride).squeeze(1)

    def _top_row(self, slices: Tensor) -> list[Tensor]:
        rows: list[list[Tensor]] = []
        for depth, block in enumerate(self.encoder):
            rows.append([block(functional.max_pool2d(rows[-1][0], 2) if rows else slices)])
            for level in reversed(range(depth)):
                below = functional.interpolate(rows[level + 1][-1], scale_factor=2.0)
                rows[level].append(
                    self.decoder[f"{level}_{depth - level}"](torch.cat([*rows[level], below], 1))
                )
        return rows[0][1:]
