"""Changes to a training crop that imitate other scanners and other lesions. Lengths are in pixels."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional

from neurorad.segmentation.view import MAX_INTENSITY
from neurorad.training.segmenter_recipe import Augmentation

Planes = NDArray[np.float32]  # (channel, row, column)


@dataclass(frozen=True, eq=False)
class Crop:
    image: Planes
    lesion: Planes
    brain: Planes


def augmented(crop: Crop, shares: Augmentation, rng: np.random.Generator) -> Crop:
    """Return the crop with the recipe's changes to its lesions, its intensities and its skull."""
    image, lesion = crop.image, crop.lesion
    if rng.random() < shares.lesion_contrast and lesion.any():
        excess = np.maximum(image - 1, 0) * _blur(lesion, 1.0)
        image = image + np.float32(rng.uniform(-0.4, 0.7)) * excess
    if rng.random() < shares.synthetic_lesions:
        image, lesion = _add_lesions(image, lesion, _normal_tissue(crop), rng)
    if rng.random() < shares.scanner:
        image = _other_scanner(image, rng)
    if rng.random() < shares.brightness_contrast:
        image = image * np.float32(rng.uniform(0.9, 1.1)) + np.float32(rng.uniform(-0.1, 0.1))
    if shares.noise:
        image = image + np.float32(shares.noise) * rng.standard_normal(image.shape, np.float32)
    if rng.random() < shares.clipping and (lesion > 0.5).any():
        # No lower than the lesions' own dim parts, or they would be as grey as the cortex.
        image = np.minimum(image, max(1.3, float(np.percentile(image[lesion > 0.5], rng.uniform(10, 90)))))
    if rng.random() < shares.skull_stripping:
        kept = crop.brain * (_uncut(crop, rng) if rng.random() < shares.brain_cuts else 1)
        image, lesion = image * kept, lesion * kept
    return Crop(np.clip(image, 0, MAX_INTENSITY).astype(np.float32), lesion, crop.brain)


def transplanted(crop: Crop, donor: Crop, rng: np.random.Generator) -> Crop:
    """Return the crop with those of the donor's small lesions that fall on its normal tissue."""
    middle = len(crop.image) // 2
    labels, count = ndimage.label(donor.lesion[middle] > 0.5)
    sizes = np.bincount(labels.ravel())
    fits = (np.bincount(labels[_normal_tissue(crop)], minlength=count + 1) > 0.8 * sizes) & (sizes < 400)
    fits &= np.bincount(labels.ravel(), donor.image[middle].ravel()) > 1.25 * sizes  # not lost in the move
    fits[0] = False
    if not fits.any():
        return crop
    lent = donor.lesion * ndimage.maximum_filter(fits[labels], 7)
    lent[middle] *= ndimage.maximum_filter(fits[labels], 3)
    window = np.minimum(3 * _blur(lent, 1.3), 1)
    around = donor.image[middle][(window[middle] > 0.01) & (donor.lesion[middle] < 0.1)]
    if not around.size:
        return crop
    excess = np.maximum(donor.image - max(0.85, np.percentile(around, 40)), 0) * window * (crop.image > 0.6)
    image = crop.image + np.float32(rng.uniform(0.85, 1.3)) * excess
    return Crop(image.astype(np.float32), np.maximum(crop.lesion, lent), crop.brain)


def _other_scanner(image: Planes, rng: np.random.Generator) -> Planes:
    """Return the image with a random gamma, gain, bias field, blur and noise."""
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
    return image


def _uncut(crop: Crop, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return what is left when ragged pieces are cut from the brain's surface, in each slice others."""
    size = crop.image.shape[-1]
    depth = np.stack([ndimage.distance_transform_cdt(brain > 0.5, "taxicab") for brain in crop.brain])
    bites = np.stack([_field(size, 5, rng) + 0.25 * _field(size, size // 6, rng) for _ in depth])
    return np.asarray((depth < 0) | (depth > rng.uniform(4, 22) * bites) | (crop.lesion > 0.5))


def _normal_tissue(crop: Crop) -> NDArray[np.bool_]:
    """Return the middle slice's normal-looking tissue well below the cortex."""
    middle = len(crop.image) // 2
    deep = ndimage.minimum_filter(crop.brain[middle], 25, mode="constant") > 0.5
    plain = np.abs(_blur(crop.image[middle, None], 1.5)[0] - 0.95) < 0.15
    return np.asarray(deep & plain & (crop.lesion[middle] == 0))


def _add_lesions(
    image: Planes, lesion: Planes, tissue: NDArray[np.bool_], rng: np.random.Generator
) -> tuple[Planes, Planes]:
    """Paint a few small, bright, irregular ovals into `tissue`."""
    middle, size = len(image) // 2, image.shape[-1]
    places = np.argwhere(tissue)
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
