"""Random training crops for the segmenter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from neurorad.core.manifest import SegmenterSettings
from neurorad.core.scan import Scan
from neurorad.core.volume import Mask
from neurorad.segmentation.view import View, channel_offsets
from neurorad.training import augment
from neurorad.training.recipe import SegmenterRecipe

_MAX_SLICE_MM = 8.0
_MAX_TURN = np.radians(20)
_MAX_ZOOM = 1.25


@dataclass(frozen=True, eq=False)
class Example:
    """One patient as the network sees them."""

    layers: NDArray[np.float16]  # (image, lesion share, brain) x (slice, row, column)
    step_mm: float
    lesion_slices: NDArray[np.intp]
    weight: float

    @classmethod
    def of(cls, scan: Scan, mask: Mask, settings: SegmenterSettings, weight: float) -> Self:
        view = View.of(scan, settings)
        image, lesion = view.image(scan), view.from_native(mask.voxels)
        brain = _rough_brain(image, lesion > 0.5, settings.pixel_mm)
        layers = np.stack([image, lesion, brain], dtype=np.float16)
        return cls(layers, view.axes[0].step_mm, np.flatnonzero((lesion > 0.5).any(axis=(1, 2))), weight)


def draw_batch(
    examples: Sequence[Example], recipe: SegmenterRecipe, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return augmented crops (batch, channel, row, column) and their lesion shares (batch, row, column)."""
    weights = np.array([example.weight for example in examples])
    chosen = rng.choice(len(examples), recipe.batch, p=weights / weights.sum())
    crops = [augment.augmented(_crop(examples[i], recipe, rng), recipe.augmentation, rng) for i in chosen]
    images = torch.from_numpy(np.stack([crop.image for crop in crops]))
    lesions = torch.from_numpy(np.stack([crop.lesion[len(crop.lesion) // 2] for crop in crops]))
    return images.contiguous(memory_format=torch.channels_last), lesions


def _crop(example: Example, recipe: SegmenterRecipe, rng: np.random.Generator) -> augment.Crop:
    _, slices, rows, columns = example.layers.shape
    if len(example.lesion_slices) and rng.random() < recipe.lesion_share:
        index = rng.choice(example.lesion_slices)
        centre = (
            rng.choice(np.argwhere(example.layers[1, index] > 0.5))
            + rng.uniform(-0.35, 0.35, 2) * recipe.crop
        )
    else:
        index = rng.integers(slices)
        centre = rng.uniform(0.15, 0.85, 2) * (rows, columns)

    thickness = 1
    if rng.random() < recipe.augmentation.thick_slices:
        thickness = int(rng.integers(max(1, int(_MAX_SLICE_MM / example.step_mm)))) + 1
    offsets = channel_offsets(thickness * example.step_mm, recipe.network) * thickness * rng.choice([-1, 1])
    taken = index + offsets[:, None] + np.arange(thickness) - thickness // 2
    planes = torch.from_numpy(example.layers.take(taken, axis=1, mode="clip")).float().mean(2)

    turn, zoom = rng.uniform(-_MAX_TURN, _MAX_TURN), _MAX_ZOOM ** rng.uniform(-1, 1)
    stretch = np.diag(np.array([rng.choice([-1, 1]), 1]) * rng.uniform(0.93, 1.07, 2))
    linear = (
        np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) @ stretch * zoom * recipe.crop
    )
    size = np.array([columns, rows])  # torch's grids are (x, y), from -1 to 1
    matrix = np.column_stack([linear / size[:, None], 2 * centre[::-1] / size - 1])
    grid = functional.affine_grid(torch.tensor(matrix[None]).float(), [1, 1, recipe.crop, recipe.crop], False)
    warped = functional.grid_sample(planes.flatten(0, 1)[None], grid, align_corners=False)
    image, lesion, brain = warped.reshape(3, -1, recipe.crop, recipe.crop).numpy()
    return augment.Crop(image, lesion, brain)


def _rough_brain(image: NDArray[np.float32], lesion: NDArray[np.bool_], pixel_mm: float) -> NDArray[np.bool_]:
    """Return a brain mask that is good enough to imitate skull stripping; the dark skull is what parts it."""
    cross = ndimage.generate_binary_structure(2, 1)[None]
    reach = max(1, round(4 / pixel_mm))
    core = ndimage.binary_erosion(((image > 0.6) & (image < 1.6)) | lesion, cross, reach)
    labels, _ = ndimage.label(core)
    largest = labels == np.bincount(labels[core], minlength=1).argmax()
    grown = ndimage.binary_fill_holes(ndimage.binary_dilation(largest, cross, 4 * reach), cross)
    return np.asarray(ndimage.binary_erosion(grown, cross, 3 * reach - 1, border_value=1) | lesion)
