"""Which parts of a slice a network's answer rests on (section 2.8)."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from torch import Tensor
from torch.nn import functional

Plane = NDArray[np.float32]
LIME_REGIONS = 20
_KERNEL_WIDTH = 0.25  # of the cosine distance, as in the lime package


def grad_cams(maps: Tensor, score: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> tuple[Plane, Plane]:
    """Return Grad-CAM (Selvaraju et al., 2017) and Grad-CAM++ (Chattopadhay et al., 2018) at `shape`.

    `maps` (channel, row, column) are a layer's output, and `score` is the rest of the network, to one logit.
    """
    maps = maps.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(score(maps), maps)
    maps = maps.detach()
    # Grad-CAM++'s alphas, g^2 / (2 g^2 + sum(A) g^3), times the positive slopes.
    rising = slopes.relu()
    shares = rising / (2 + maps.sum((1, 2), keepdim=True) * rising)
    weights = torch.stack([slopes.mean((1, 2)), shares.sum((1, 2))])
    cams = torch.einsum("kc,chw->khw", weights, maps).relu()
    plain, plus = functional.interpolate(cams[None], shape, mode="bilinear")[0].cpu().numpy()
    return plain, plus


def lime(
    image: Plane,
    regions: NDArray[np.integer],
    answer: Callable[[Plane], NDArray[np.floating]],
    samples: int,
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Return each region's weight (output, region) in a local linear model (Ribeiro et al., 2016).

    `regions` labels the pixels from 0, and `answer` maps images to outputs (image, output). Regions are
    blacked out at random. The 20 that weigh most are fitted again alone, and the others get 0.
    """
    shown = rng.integers(2, size=(samples, int(regions.max()) + 1)).astype(np.bool_)
    shown[0] = True
    answers = np.concatenate(
        [answer(image * part[:, regions]) for part in np.array_split(shown, -(-samples // 32))]
    )
    distance = 1 - np.sqrt(shown.mean(axis=1))
    closeness = np.exp(-0.5 * (distance / _KERNEL_WIDTH) ** 2)
    weights = np.zeros((answers.shape[1], shown.shape[1]))
    for own, values in zip(weights, answers.T, strict=True):
        kept = np.argsort(-np.abs(Ridge(0.01).fit(shown, values, closeness).coef_))[:LIME_REGIONS]
        own[kept] = Ridge(1.0).fit(shown[:, kept], values, closeness).coef_
    return weights
