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
from neurorad.preprocessing.registration.linear import Fixed, Moving, polynomial, register
from neurorad.preprocessing.registration.sampling import Floats, Matrix, blurred, coarser, positions, sample
from neurorad.preprocessing.registration.search import distinct, likely_poses

MIN_MATCH = 0.3
_BIAS_SIGMA_MM = 15.0


@dataclass(frozen=True, eq=False)
class Alignment:
    matrix: Matrix  # rigid, from the T1 to the BOLD
    match: float  # how well the T1's folds show in the BOLD, from 0 to 1


def align(bold: Volume, anatomy: Anatomy) -> Alignment:
    """Return the best of the headers' own alignment and of a search that ignores the headers."""
    bold = coarser(bold.axial(), template.STEP_MM)
    bold = _flattened(bold)
    tissues, points = _tissues(anatomy), anatomy.warp(positions(template.GRID))
    outside_mm = template.outside_mm()

    def fixed(sigma_mm: float, rim_mm: float, every: int) -> Fixed:
        lattice = (slice(None, None, every),) * 3
        chosen = ((outside_mm < rim_mm) & np.isfinite(anatomy.fine))[lattice]
        shares = np.stack([_blur(tissue, sigma_mm)[lattice][chosen] for tissue in tissues], axis=1)
        trends = polynomial(positions(template.GRID)[lattice][chosen], 1)
        model = (shares[:, :, None] * trends[:, None]).reshape(len(shares), -1)
        return Fixed(points[lattice][chosen], model)

    soft = blurred(bold, 4)
    brain = np.where(outside_mm < 15, _blur(template.layer("brain").voxels, 4), np.nan)
    to_t1 = anatomy.warp.matrix
    poses = likely_poses(Volume(brain, template.GRID), soft, linalg.polar(to_t1[:3, :3])[1], 8)
    starts = [np.eye(4), *(pose @ np.linalg.inv(to_t1) for pose in poses)]

    coarse, moving = fixed(4.5, 10, every=4), Moving.of(soft)
    starts = [register(coarse, moving, start, 20).matrix for start in starts]
    middle, moving = fixed(2.5, 3, every=3), Moving.of(blurred(bold, 2))
    fits = [register(middle, moving, start, 15) for start in distinct(starts)]
    best = max(fits, key=lambda fit: _match(bold, tissues, points, fit.matrix))
    matrix = register(
        fixed(1.5, -1, every=2), Moving.of(blurred(bold, 1)), best.matrix, 40, robust=True
    ).matrix
    return Alignment(matrix, _match(bold, tissues, points, matrix))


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
    values = sample(bold, points, matrix)
    known: NDArray[np.bool_] = (template.outside_mm() < -3) & (values > 0.4)
    if known.sum() < 10_000:
        return 0.0
    share = ndimage.uniform_filter(known.astype(np.float32), 5)[known]
    detail = np.array(
        [
            one[known] - ndimage.uniform_filter(np.where(known, one, 0), 5)[known] / share
            for one in (values, _blur(tissues[0], 1.2), _blur(tissues[2], 1.2))
        ],
        np.float64,
    )
    fitted = np.linalg.lstsq(detail[1:].T, detail[0])[0] @ detail[1:]
    return float(np.linalg.norm(fitted) / (np.linalg.norm(detail[0]) + 1e-12))
