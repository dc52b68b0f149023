"""A BOLD volume to the same person's T1.

The BOLD is modelled as a mixture of the T1's tissues, each with an intensity of its own, so the fit holds
whichever way a short TR turns the contrast.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage

from neurorad.core.volume import Volume
from neurorad.preprocessing.registration import space, template
from neurorad.preprocessing.registration.anatomy import Anatomy
from neurorad.preprocessing.registration.linear import Fixed, Moving, least_squares, polynomial, register
from neurorad.preprocessing.registration.sampling import Floats, Matrix, blurred, coarser, positions, sample
from neurorad.preprocessing.registration.search import distinct, likely_poses

MIN_MATCH = 0.33
_BIAS_SIGMA_MM, _BROAD_SIGMA_MM = 15.0, 4.5
_DROPOUT = 0.5  # of the local mean


@dataclass(frozen=True, eq=False)
class Alignment:
    matrix: Matrix  # rigid, from the T1 to the BOLD
    match: float  # how well the T1's folds show in the BOLD, from 0 to 1


def align(bold: Volume, anatomy: Anatomy) -> Alignment:
    """Return the best of the headers' own alignment and of a search that ignores the headers."""
    bold = _flattened(coarser(bold.axial(), template.STEP_MM))
    tissues, points = _tissues(anatomy), anatomy.warp(positions(template.GRID))
    outside_mm = template.outside_mm()

    def fixed(layers: list[Floats], rim_mm: float, every: int) -> Fixed:
        lattice = (slice(None, None, every),) * 3
        chosen = ((outside_mm < rim_mm) & np.isfinite(anatomy.fine))[lattice]
        shares = np.stack([layer[lattice][chosen] for layer in layers], axis=1)
        trends = polynomial(positions(template.GRID)[lattice][chosen], 1)
        model = (shares[:, :, None] * trends[:, None]).reshape(len(shares), -1)
        return Fixed(points[lattice][chosen], np.column_stack([trends, model]))

    soft = blurred(bold, 4)
    brain = np.where(outside_mm < 15, _blur(template.layer("brain").voxels, 4), np.nan)
    to_t1 = anatomy.warp.matrix
    poses = likely_poses(Volume(brain, template.GRID), soft, linalg.polar(to_t1[:3, :3])[1], 8)
    starts = [np.eye(4), *(pose @ np.linalg.inv(to_t1) for pose in poses)]
    outline, moving = fixed([_blur(tissue, 4.5) for tissue in tissues], 10, every=4), Moving.of(soft)
    starts = distinct([*(register(outline, moving, start, 20).matrix for start in starts), np.eye(4)])

    # Dropout and shading are smooth and would draw the fit away, so from here only detail counts.
    signal, inside = ndimage.binary_erosion(bold.voxels > _DROPOUT, border_value=1), outside_mm < -2
    for sigma_mm, every in ((2.0, 3), (1.0, 2)):
        # The BOLD's own voxels blur it by about 1 mm more.
        layers = [
            _detail(Volume(tissues[index], template.GRID), inside, np.hypot(sigma_mm, 1)) for index in (0, 2)
        ]
        detail, moving = (
            fixed([layer.voxels for layer in layers], -3, every),
            Moving.of(_detail(bold, signal, sigma_mm)),
        )
        starts = distinct([register(detail, moving, start, 30, robust=True).matrix for start in starts])
    found = [Alignment(matrix, _match(bold, tissues, points, matrix)) for matrix in starts]
    return max(found, key=lambda alignment: alignment.match)


def _flattened(bold: Volume) -> Volume:
    """Return the image over its local mean in tissue, which removes the coil's shading."""
    voxels = np.maximum(bold.voxels, 0) / np.float32(space.bright_level(bold.voxels))
    gain = np.ones_like(voxels)
    for _ in range(2):
        tissue = voxels > 0.4 * gain
        total, share = (
            blurred(Volume(one, bold.geometry), _BIAS_SIGMA_MM).voxels for one in (voxels * tissue, tissue)
        )
        gain = (total + 0.01) / (share + 0.01)
    return Volume(np.minimum(voxels / gain, 2), bold.geometry)


def _detail(image: Volume, mask: NDArray[np.bool_], sigma_mm: float) -> Volume:
    """Return what a blur of `sigma_mm` keeps and a broad one loses, from the mask's voxels; 0 elsewhere."""

    def mean(sigma_mm: float) -> Floats:
        total, share = (blurred(Volume(one, image.geometry), sigma_mm) for one in (image.voxels * mask, mask))
        return np.asarray(total.voxels / np.maximum(share.voxels, 1e-3))

    return Volume((mean(sigma_mm) - mean(_BROAD_SIGMA_MM)) * mask, image.geometry)


def _tissues(anatomy: Anatomy) -> list[Floats]:
    """Return the shares of fluid, grey and white matter in the brain, and of dark and bright round it."""
    t1, inside = np.nan_to_num(anatomy.fine), np.clip(1 - template.outside_mm() / 2, 0, 1).astype(np.float32)
    outside = np.float32(1) - inside
    shares = [np.interp(t1, anatomy.levels, one).astype(np.float32) for one in np.eye(3)]
    return [*(share * inside for share in shares), shares[0] * outside, (shares[1] + shares[2]) * outside]


def _blur(voxels: Floats, sigma_mm: float) -> Floats:
    return blurred(Volume(voxels, template.GRID), sigma_mm).voxels


def _match(bold: Volume, tissues: list[Floats], points: Floats, matrix: Matrix) -> float:
    """Return the multiple correlation of the BOLD's fine detail with that of the tissues, inside the brain.

    The outline and the smooth parts are left out, because any two heads share those.
    """
    values = np.nan_to_num(sample(bold, points, matrix))
    known = (template.outside_mm() < -3) & ndimage.binary_erosion(values > _DROPOUT)
    if known.sum() < 10_000:
        return 0.0
    own, fluid, white = (
        _detail(Volume(one, template.GRID), known, sigma_mm).voxels[known]
        for one, sigma_mm in ((values, 1.0), (tissues[0], 1.8), (tissues[2], 1.8))
    )
    model = np.column_stack([fluid, white])
    return float(np.linalg.norm(model @ least_squares(model, own)) / (np.linalg.norm(own) + 1e-12))
