"""Changes to a training crop that imitate other scanners and other lesions. Lengths are in pixels."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional

from neurorad.segmentation.view import MAX_INTENSITY
from neurorad.training.recipe import Augmentation

Planes = NDArray[np.float32]  # (channel, row, column)


@dataclass(frozen=True, eq=False)
class Crop:
    image: Planes
    lesion: Planes
    brain: Planes


def augmented(crop: Crop, shares: Augmentation, rng: np.random.Generator) -> Crop:
    """Return the crop with the recipe's changes, then a random gain, gamma, bias field, blur and noise."""
    image, lesion = crop.image, crop.lesion
    if rng.random() < shares.lesion_contrast and lesion.any():
        excess = np.maximum(image - 1, 0) * _blur(lesion, 1.0)
        image = image + np.float32(rng.uniform(-0.4, 0.7)) * excess
    if rng.random() < shares.synthetic_lesions:
        image, lesion = _add_lesions(image, lesion, crop.brain, rng)

    image = image ** np.float32(1.45 ** rng.uniform(-1, 1))
    image = image * np.exp(rng.normal(0, 0.06) + rng.uniform(0, 0.09) * _field(image.shape[-1], 3, rng))
    if rng.random() < 0.2:
        image = _blur(image, rng.uniform(0.4, 1.1))
    elif rng.random() < 0.3:
        # Warping blurs every crop a little, and served slices are sharper than that.
        image = image + np.float32(rng.uniform(0.3, 1.2)) * (image - _blur(image, 1.0))
    if rng.random() < 0.4:
        image = np.abs(
            image + np.float32(rng.uniform(0, 0.09)) * rng.standard_normal(image.shape, np.float32)
        )
    if rng.random() < shares.skull_stripping:
        image = image * crop.brain
    return Crop(np.clip(image, 0, MAX_INTENSITY).astype(np.float32), lesion, crop.brain)


def _add_lesions(
    image: Planes, lesion: Planes, brain: Planes, rng: np.random.Generator
) -> tuple[Planes, Planes]:
    """Paint a few small, bright, irregular ovals into normal-looking tissue well below the cortex."""
    middle, size = len(image) // 2, image.shape[-1]
    deep = ndimage.minimum_filter(brain[middle], 25, mode="constant") > 0.5
    places = np.argwhere(deep & (np.abs(_blur(image, 1.5)[middle] - 0.95) < 0.15) & (lesion[middle] == 0))
    if not len(places):
        return image, lesion
    rows, columns = np.ogrid[:size, :size]
    roughness = 1 + 0.15 * _field(size, size // 5, rng)
    paint = np.zeros_like(image)
    for row, column in rng.choice(places, rng.integers(1, 7)):
        radius, length, turn = 1.5 * 4 ** rng.random(), rng.uniform(1, 1.9), rng.uniform(0, np.pi)
        along = (rows - row) * np.cos(turn) + (columns - column) * np.sin(turn)
        across = (columns - column) * np.cos(turn) - (rows - row) * np.sin(turn)
        distance = np.hypot(along / length, across) * roughness
        for channel, plane in enumerate(paint):
            own_radius = radius if channel == middle else radius - rng.uniform(0, 7)
            np.maximum(plane, np.clip(0.5 + (own_radius - distance) / 2.5, 0, 1), out=plane)
    paint *= (image > 0.6) * (1 - lesion)
    contrast = rng.uniform(0.3, 0.8) * (1 + 0.15 * _field(size, size // 8, rng))
    return (image + contrast * paint).astype(np.float32), np.maximum(lesion, paint > 0.45)


def _field(size: int, knots: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return smooth noise with about unit spread."""
    noise = torch.from_numpy(rng.standard_normal((1, 1, knots, knots), np.float32))
    return functional.interpolate(noise, (size, size), mode="bicubic", align_corners=True)[0, 0].numpy()


def _blur(planes: Planes, sigma: float) -> Planes:
    return ndimage.gaussian_filter(planes, sigma, axes=(1, 2), truncate=2.5)
