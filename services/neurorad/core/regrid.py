"""Putting a mask on a scan's grid, where the two geometries show that it was drawn on that scan."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError
from neurorad.core.geometry import Geometry
from neurorad.core.resample import Axis, resample

_ADVICE = "so it may belong to another scan; export the mask on this scan's grid."


def onto_grid(voxels: NDArray[np.bool_], own: Geometry, grid: Geometry) -> NDArray[np.bool_]:
    """Return `voxels`, which lie on `own`, on `grid`.

    They may be flipped, reordered or cropped, or fill the same box with another matrix. Any other grid is
    refused: patients lie in much the same place in a scanner, so an overlap proves nothing.
    """
    sizes = f"The mask is {own.size_text} voxels but the scan is {grid.aligned_with(own).size_text}"
    voxels, own = own.reorder(voxels, grid), own.aligned_with(grid)
    tolerance_mm = min(grid.spacing_mm) / 2
    if own.shape == grid.shape:
        if (distance_mm := own.distance_mm(grid)) > tolerance_mm:
            raise InputError(
                f"The mask lies up to {distance_mm:.1f} mm away from the scan's voxels, {_ADVICE}"
            )
        return voxels

    start = np.rint(np.linalg.solve(grid.affine, own.affine[:, 3])[:3])
    stop = start + own.shape
    part = grid.affine.copy()
    part[:, 3] = grid.affine @ [*start, 1]
    foot_to_head = int(np.abs(grid.affine[2, :3] / grid.spacing_mm).argmax())
    same_matrix = all(own.shape[axis] == grid.shape[axis] for axis in range(3) if axis != foot_to_head)

    inside = start.min() >= 0 and (stop <= grid.shape).all()
    if inside and own.distance_mm(Geometry(own.shape, part)) <= tolerance_mm:
        # An array that was cropped and saved with the scan's affine lands in a corner, where no lesion is.
        if ((start == 0) | (stop == grid.shape)).all() and np.not_equal(own.shape, grid.shape).sum() > 1:
            raise InputError(
                f"{sizes}, and it lies in the scan's corner, as a crop does that has lost its position; "
                "export the mask on this scan's grid."
            )
        holding = np.asarray(voxels.any(axis=tuple({0, 1, 2} - {foot_to_head})))
        if not same_matrix or _is_slab(holding, int(start[foot_to_head]), grid.shape[foot_to_head]):
            whole = np.zeros(grid.shape, np.bool_)
            whole[tuple(map(slice, start.astype(int), stop.astype(int)))] = voxels
            return whole
    elif not same_matrix and np.abs(_box_mm(own) - _box_mm(grid)).max() <= tolerance_mm:
        old, new = ([Axis(count, 1 / count, 0.5 / count) for count in one.shape] for one in (own, grid))
        return resample(voxels, old, new) >= 0.5 - 1e-4
    raise InputError(f"{sizes}, and it is neither a crop nor a resampled copy, {_ADVICE}")


def _is_slab(holding: NDArray[np.bool_], first: int, slices: int) -> bool:
    """Whether a run of whole slices, some `holding` lesion, shows two of three signs of a deliberate crop.

    Converters that know no position give all patients one origin, so only their slice counts differ.
    """
    below, above = first > 0, first + len(holding) < slices
    close_to_lesion = (not below or holding[:3].any()) and (not above or holding[-3:].any())
    return sum((below and above, bool(close_to_lesion), len(holding) <= 0.75 * slices)) >= 2


def _box_mm(geometry: Geometry) -> NDArray[np.float64]:
    """Return the outer corners of the outermost voxels."""
    corners = [(*corner, 1) for corner in product(*((-0.5, count - 0.5) for count in geometry.shape))]
    return np.asarray(np.array(corners) @ geometry.affine.T)
