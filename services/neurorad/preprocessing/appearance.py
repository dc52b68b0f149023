"""What the image itself shows, measured for the checks. Intensities have air at 0 and brain at 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core.resample import Axis, resample
from neurorad.preprocessing.head import IN_PLANE, Outline

_PIXEL_MM = 2.0
_CENTRAL_MM = np.linspace(30, 75, 6)  # below the top of the head: hemispheres and ventricles, and no face
_CORE_MM = 20.0  # scalp and skull lie shallower
_MIN_PIXELS = 25


@dataclass(frozen=True)
class Slices:
    """Slices by their depth below the top of the head, with pixels of 2 mm."""

    voxels: NDArray[np.float32]
    axes: list[Axis]
    outline: Outline

    @property
    def top_mm(self) -> float:
        """The position of the highest slice of the outline."""
        return float(self.outline.axes[0].positions_mm[self.outline.inside.any(axis=(1, 2))][-1])

    def at(self, depths_mm: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the nearest slices; thin ones are averaged to 2 mm, for the same noise."""
        slices, *plane = self.axes
        coarse = [axis.respaced(_PIXEL_MM) for axis in plane]
        indices = np.abs(slices.positions_mm - self.top_mm + depths_mm[:, None]).argmin(axis=1)
        count = max(1, round(_PIXEL_MM / slices.step_mm))
        return np.stack(
            [resample(self.voxels[at : at + count].mean(axis=0), plane, coarse) for at in indices]
        )


def open_top(slices: Slices) -> float:
    """Return how far the head is from closing in its highest slice: 0 at a point, 1 at its widest.

    Two parts weigh in: the outline's area against that 40 mm lower, and twice as much, the area of brain
    well inside the outline against its largest. The outline alone is misled by a thick scalp.
    """
    outline = slices.outline
    areas = outline.inside.sum(axis=(1, 2))
    top, lower = np.interp(slices.top_mm - np.array([0, 40]), outline.axes[0].positions_mm, areas)
    planes = slices.at(np.array([0.0, 30, 40, 50, 60]))
    brain = ((_depth_mm(planes) > _CORE_MM + _PIXEL_MM) & (planes > 0.75)).sum(axis=(1, 2))
    return float(top / max(lower, top, 1) + 2 * brain[0] / max(brain.max(), 1)) / 3


@dataclass(frozen=True)
class Appearance:
    """The central slices. A lesion can fill a quadrant, so signs of another sequence count in the weakest."""

    filled: float  # share of the field of view inside the outline
    ovalness: float  # the outline's area over that of an ellipse with its moments; 1 at most
    width_mm: float
    length_mm: float
    structure: float  # median deviation of the smoothed core, which is near 0 in a phantom
    skull: float  # depth of the dark ring under the scalp
    white_matter_rank: float  # share of tissue darker than its smoothest quarter, which is white matter
    white_matter_ratio: float  # that quarter's intensity over that of the roughest half, the cortex
    bright_fluid: float  # share of the core above 1.6 and as thin as a sulcus, which a tumour is not
    dark_fluid: float  # share of the whole core below 0.4

    @classmethod
    def of(cls, slices: Slices) -> Self | None:
        """Return None if nothing in these slices is thick enough to be a brain."""
        planes = slices.at(_CENTRAL_MM)
        depth_mm = _depth_mm(planes)
        core = depth_mm > _CORE_MM
        tissue = core & (planes > 0.4)
        section = ndimage.label((depth_mm > 0).mean(axis=0) >= 0.5)[0]
        if tissue.sum() < _MIN_PIXELS or np.count_nonzero(section) < _MIN_PIXELS:
            return None
        planes = planes / np.median(planes[tissue])

        points = np.array(np.nonzero(section == 1 + np.bincount(section.ravel())[1:].argmax()))
        width, length = 4 * np.sqrt(np.linalg.eigvalsh(np.cov(points, bias=True)) + 1 / 12)
        rows, columns = np.indices(section.shape)
        row, column = np.median(np.nonzero(tissue)[1:], axis=1)
        quadrant = 2 * (rows > row) + (columns > column)
        roughness = ndimage.morphological_gradient(planes, (1, 3, 3))
        parts = [part for index in range(4) if (part := tissue & (quadrant == index)).any()]
        rank, ratio = np.min([_contrast(planes[part], roughness[part]) for part in parts], axis=0)
        thin_and_bright = (planes > 1.6) & ~ndimage.binary_opening(planes > 1.6, IN_PLANE, iterations=3)

        smooth = ndimage.uniform_filter(planes, (1, 3, 3))[core]
        rings = np.ceil(depth_mm[~core] / _PIXEL_MM).astype(np.intp)
        profile = (np.bincount(rings, planes[~core], 2) / np.maximum(np.bincount(rings, minlength=2), 1))[1:]
        return cls(
            filled=float((depth_mm > 0).mean()),
            ovalness=float(points.shape[1] / (np.pi / 4 * width * length)),
            width_mm=float(width * _PIXEL_MM),
            length_mm=float(length * _PIXEL_MM),
            structure=float(np.median(np.abs(smooth - np.median(smooth)))),
            skull=float((np.maximum.accumulate(profile) - profile).max()),
            white_matter_rank=float(rank),
            white_matter_ratio=float(ratio),
            bright_fluid=float(min(thin_and_bright[part].mean() for part in parts)),
            dark_fluid=float((planes[core] < 0.4).mean()),
        )


def _depth_mm(planes: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return each pixel's distance from the air round the head, within its own slice."""
    padded = np.pad(planes > 0.3, ((0, 0), (3, 3), (3, 3)))
    inside = ndimage.binary_fill_holes(ndimage.binary_closing(padded, IN_PLANE, iterations=2), IN_PLANE)
    return np.array([ndimage.distance_transform_edt(plane, _PIXEL_MM) for plane in inside])[:, 3:-3, 3:-3]


def _contrast(values: NDArray[np.float32], roughness: NDArray[np.float32]) -> tuple[float, float]:
    quarter, half = np.percentile(roughness, (25, 50))
    smooth, rough = np.median(values[roughness <= quarter]), np.median(values[roughness >= half])
    return float((values < smooth).mean()), float(smooth / rough)
