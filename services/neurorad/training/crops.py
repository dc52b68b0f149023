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
from torch.utils.data import Dataset

from neurorad.core.geometry import TOUCHING
from neurorad.core.manifest import SegmenterSettings
from neurorad.core.scan import Scan
from neurorad.core.volume import Mask
from neurorad.segmentation.view import View, channel_offsets
from neurorad.training import augment
from neurorad.training.segmenter_loss import lesion_shares
from neurorad.training.segmenter_recipe import SegmenterRecipe

_MAX_SLICE_MM = 8.0
_SCATTERED_LESIONS = 5


@dataclass(frozen=True, eq=False)
class Example:
    """One patient as the network sees them."""

    layers: NDArray[np.float16]  # (image, lesion share, brain) x (slice, row, column)
    step_mm: float
    lesion_slices: NDArray[np.intp]
    end_slices: NDArray[np.intp]  # the top and bottom fifth of those that show the head
    scattered: bool  # it has several lesions, which can be lent to other patients
    weight: float

    @classmethod
    def of(cls, scan: Scan, mask: Mask, settings: SegmenterSettings, weight: float) -> Self:
        view = View.of(scan, settings)
        image, lesion = view.image(scan), view.from_native(mask.voxels)
        brain = _rough_brain(image, lesion > 0.5, settings.pixel_mm)
        layers = np.stack([image, lesion, brain], dtype=np.float16)
        marked, head = (np.flatnonzero((layer > 0.5).any(axis=(1, 2))) for layer in (lesion, image))
        ends = np.concatenate([head[: len(head) // 5 + 1], head[-len(head) // 5 :]])
        scattered = ndimage.label(lesion > 0.5, TOUCHING)[1] >= _SCATTERED_LESIONS
        return cls(layers, view.axes[0].step_mm, marked, ends, scattered, weight)


class Batches(Dataset[tuple[Tensor, Tensor, Tensor]]):
    """Each step's crops (batch, channel, row, column), with their middle slices' lesions and pixel weights.

    A batch depends on the seed and its step alone, so a resumed run sees what an unbroken one would.
    """

    def __init__(self, examples: Sequence[Example], recipe: SegmenterRecipe, seed: int) -> None:
        self._examples, self._recipe, self._seed = examples, recipe, seed
        weights = np.array([example.weight for example in examples])
        self._chances = weights / weights.sum()
        self._donors = [example for example in examples if example.scattered]

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        rng = np.random.default_rng([self._seed, step])
        chosen = rng.choice(len(self._examples), self._recipe.batch, p=self._chances)
        crops = [self._draw(self._examples[index], rng) for index in chosen]
        lesions = np.stack([crop.lesion[len(crop.lesion) // 2] for crop in crops])
        return (
            torch.from_numpy(np.stack([crop.image for crop in crops])),
            torch.from_numpy(lesions),
            torch.from_numpy(np.stack([lesion_shares(lesion) for lesion in lesions])),
        )

    def _draw(self, example: Example, rng: np.random.Generator) -> augment.Crop:
        recipe = self._recipe
        crop = _crop(example, recipe, rng.random() < recipe.lesion_share, rng)
        if self._donors and rng.random() < recipe.augmentation.transplanted_lesions:
            donor = _crop(self._donors[rng.integers(len(self._donors))], recipe, True, rng)
            crop = augment.transplanted(crop, donor, rng)
        return augment.augmented(crop, recipe.augmentation, rng)


def _crop(
    example: Example, recipe: SegmenterRecipe, on_lesion: bool, rng: np.random.Generator
) -> augment.Crop:
    _, slices, rows, columns = example.layers.shape
    if on_lesion and len(example.lesion_slices):
        index = rng.choice(example.lesion_slices)
        centre = (
            rng.choice(np.argwhere(example.layers[1, index] > 0.5))
            + rng.uniform(-0.35, 0.35, 2) * recipe.crop
        )
    else:
        # Scalp, eyes and nerves cut at a slant are what most resembles a lesion.
        index = rng.choice(example.end_slices) if rng.random() < recipe.end_share else rng.integers(slices)
        centre = rng.uniform(0.25, 0.75, 2) * (rows, columns)
    if recipe.crop >= max(rows, columns):
        centre = np.array([rows, columns]) / 2

    changes, thickness = recipe.augmentation, 1
    if rng.random() < changes.thick_slices:
        thickness = int(rng.integers(max(1, int(_MAX_SLICE_MM / example.step_mm)))) + 1
    offsets = channel_offsets(thickness * example.step_mm, recipe.network) * thickness * rng.choice([-1, 1])
    taken = index + offsets[:, None] + np.arange(thickness) - thickness // 2
    planes = torch.from_numpy(example.layers.take(taken, axis=1, mode="clip")).float().mean(2)

    turn, zoom = np.radians(changes.turn_degrees) * rng.uniform(-1, 1), changes.zoom ** rng.uniform(-1, 1)
    flips = np.where(rng.random(2) < (0.5, changes.vertical_flips), -1, 1)
    stretch = np.diag(flips * changes.zoom ** rng.uniform(-0.3, 0.3, 2))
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
