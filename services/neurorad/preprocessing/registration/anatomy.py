"""A T1, with or without its skull and neck, to MNI space."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core import mni
from neurorad.core.progress import checkpoint
from neurorad.core.volume import Volume
from neurorad.preprocessing.registration import space, template
from neurorad.preprocessing.registration.linear import (
    Fixed,
    Moving,
    least_squares,
    polynomial,
    register,
    robust_weights,
)
from neurorad.preprocessing.registration.nonlinear import Warp, refine
from neurorad.preprocessing.registration.sampling import (
    Floats,
    Matrix,
    blurred,
    coarser,
    moved,
    positions,
    sample,
)
from neurorad.preprocessing.registration.search import distinct, likely_poses

MIN_DICE = 0.76
_SIZES = (0.95, 0.82)  # of a brain against the template's, along each axis
_SCALP_MM = 10.0
_LEVELS = ((6.0, 20), (4.0, 25), (2.0, 15))  # voxel size in mm, and steps
_BIAS_DEGREE = 3


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A T1 in MNI space with its bias field removed. Outside the scan it is NaN."""

    warp: Warp
    fine: Floats  # on `template.GRID`
    on_grid: Floats  # on `mni.GRID`
    levels: NDArray[np.float64]  # the intensities of fluid, grey matter and white matter
    dice: float  # of its white matter with the template's
    warped_before: bool

    @property
    def concerns(self) -> tuple[str, ...]:
        if self.dice >= MIN_DICE and _is_plausible(self.warp.matrix):
            return ()
        return (
            f"The T1 could not be registered to the template (white-matter Dice {self.dice:.2f}, where "
            f"{MIN_DICE} is needed); check that it is a T1 of the whole brain, with the right orientation.",
        )

    @property
    def notes(self) -> tuple[str, ...]:
        done = "was in MNI space already" if self.warped_before else "was warped to MNI space"
        return (f"The T1 {done}; its white-matter Dice with the template is {self.dice:.2f}.",)


def normalise(t1: Volume) -> Anatomy:
    """Return a T1 in MNI space. One that another program has put there is not warped again."""
    t1 = coarser(t1.axial(), 1.0)
    checkpoint()
    voxels = np.maximum(np.nan_to_num(t1.voxels, posinf=0), 0)
    t1 = Volume(voxels / np.float32(space.bright_level(voxels)), t1.geometry)
    # To the sharpness of the template at 2 mm.
    sharp = blurred(t1, 0.6)
    if space.has_standard_box(t1.geometry):
        as_it_is = _through(_affine_warp(np.eye(4)), sharp, warped_before=True)
        if as_it_is.dice >= MIN_DICE:
            return as_it_is
    small = coarser(t1, template.STEP_MM)
    small, matrix = _settled(small, _affine(small))
    warp = _affine_warp(matrix)
    for step_mm, steps in _LEVELS:
        moving = sharp if step_mm == template.STEP_MM else blurred(small, 0.27 * step_mm)
        warp = refine(warp, template.layer("t1", step_mm), template.outside_mm(step_mm) < 3, moving, steps)
    return _through(warp, sharp, warped_before=False)


def _affine_warp(matrix: Matrix) -> Warp:
    return Warp(np.zeros((*template.GRID.shape, 3), np.float32), template.GRID, matrix)


def _affine(t1: Volume) -> Matrix:
    """Find the brain by its bulk, with the scalp filtered away, then choose among poses by its detail."""
    bulk, own_bulk = _bulk(template.layer("t1")), _bulk(t1)
    pattern = Volume(np.where(template.outside_mm() < 12, bulk.voxels, np.nan), template.GRID)
    poses = [pose for size in _SIZES for pose in likely_poses(pattern, own_bulk, size * np.eye(3), 6)]

    fixed, moving = _fixed(bulk, 12, every=4, degree=2), Moving.of(own_bulk)
    poses = distinct([register(fixed, moving, pose, 12).matrix for pose in poses])
    # The bulk sets the size well, unless a thick scalp survived the filter.
    poses += distinct([register(fixed, moving, pose, 15, affine=True).matrix for pose in poses])
    fixed = _fixed(blurred(template.layer("t1"), 2.5), 3, every=3, degree=2)
    moving = Moving.of(blurred(t1, 2.5))
    fits = [register(fixed, moving, pose, 20, affine=True) for pose in poses]
    # An outline laid on the scalp explains as much as one on the brain, so the inside decides.
    inside = template.outside_mm()[::2, ::2, ::2] < -6
    points = positions(template.GRID)[::2, ::2, ::2][inside]
    expected, folds = _folds(template.layer("t1")).voxels[::2, ::2, ::2][inside], _folds(t1)

    def likeness(matrix: Matrix) -> float:
        own = np.nan_to_num(sample(folds, points, matrix))
        return float(own @ expected / (np.linalg.norm(own) + 1e-12)) if _is_plausible(matrix) else -np.inf

    return max((fit.matrix for fit in fits), key=likeness)


def _folds(image: Volume) -> Volume:
    """Return detail of the size of gyri, capped so that no single edge outweighs them."""
    return Volume(np.clip(blurred(image, 2).voxels - blurred(image, 5).voxels, -0.05, 0.05), image.geometry)


def _settled(t1: Volume, matrix: Matrix) -> tuple[Volume, Matrix]:
    """Return the T1 without most of its bias field, and the affine transform refined on that."""
    points = positions(template.GRID)
    fixed = _fixed(blurred(template.layer("t1"), 1), 2, every=2, degree=1)
    for _ in range(2):
        field = _bias_field(points, sample(t1, points, matrix))
        gain = _gain(moved(np.linalg.inv(matrix), positions(t1.geometry)), field)
        even = Volume(t1.voxels / gain, t1.geometry)
        matrix = register(fixed, Moving.of(blurred(even, 1.5)), matrix, 15, affine=True, robust=True).matrix
    return even, matrix


def _is_plausible(matrix: Matrix) -> bool:
    scales = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    return bool(scales.min() > 0.6 and scales.max() < 1.25)


def _bulk(image: Volume) -> Volume:
    """Return what is thicker than a scalp, with bright parts capped so that a bias field counts less."""
    size = tuple(max(1, round(_SCALP_MM / step)) for step in image.geometry.spacing_mm)
    opened = ndimage.grey_opening(image.voxels, size)
    return blurred(Volume(np.minimum(opened, 0.7 * space.bright_level(opened)), image.geometry), 4)


def _fixed(image: Volume, rim_mm: float, every: int, degree: int) -> Fixed:
    """Model a T1 as the template times a smooth field."""
    lattice = (slice(None, None, every),) * 3
    chosen = template.outside_mm()[lattice] < rim_mm
    points, values = positions(template.GRID)[lattice][chosen], image.voxels[lattice][chosen]
    return Fixed(points, np.c_[np.ones_like(values), values[:, None] * polynomial(points, degree)])


def _through(warp: Warp, t1: Volume, warped_before: bool) -> Anatomy:
    checkpoint()
    points, centres = positions(template.GRID), positions(mni.GRID)
    fine = sample(t1, warp(points))
    white = template.layer("wm").voxels
    field = _bias_field(points, fine)
    fine /= _gain(points, field)
    # Eight samples average the T1 over each 3 mm voxel.
    corners = 0.75 * (2 * np.indices((2, 2, 2), np.float32).reshape(3, -1).T - 1)
    at = [centres + corner for corner in corners]
    on_grid = np.mean([sample(t1, warp(corner)) for corner in at], axis=0) / _gain(centres, field)

    brain = (template.outside_mm() < 0) & (fine > 0)
    levels = _tissue_levels(fine[brain])
    own, expected = fine[brain] > levels[1:].mean(), white[brain] > 0.5
    dice = 2 * (own & expected).sum() / max(own.sum() + expected.sum(), 1)
    return Anatomy(warp, fine, on_grid, levels, float(dice), warped_before)


def _bias_field(points: Floats, t1: Floats) -> Floats:
    """Fit the log of the T1 over the template, in white matter only so that the cortex keeps its signal."""
    white = (template.layer("wm").voxels > 0.9) & (t1 > 0)
    model = polynomial(points[white], _BIAS_DEGREE)
    ratio = np.log(t1[white] / template.layer("t1").voxels[white])
    field = least_squares(model, ratio)
    for _ in range(4 if white.any() else 0):
        weights = robust_weights(ratio - model @ field)
        field = least_squares(model * weights[:, None], ratio * weights)
    return field


def _gain(points: Floats, field: Floats) -> Floats:
    log_gain = polynomial(points.reshape(-1, 3), _BIAS_DEGREE) @ field
    return np.asarray(np.exp(np.clip(log_gain, field[0] - 1.5, field[0] + 1.5))).reshape(points.shape[:-1])


def _tissue_levels(brain: Floats) -> NDArray[np.float64]:
    """Return three k-means of the intensities, which owe nothing to where the template's tissues lie."""
    counts, edges = np.histogram(brain, 256, (0, 1.2))
    values, levels = (edges[1:] + edges[:-1]) / 2, np.array([0.3, 0.6, 0.85])
    for _ in range(30):
        nearest = np.abs(values[:, None] - levels).argmin(axis=1)
        levels = (np.bincount(nearest, counts * values, 3) + levels) / (np.bincount(nearest, counts, 3) + 1)
    return levels
