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
    # Converters that know no position give every patient one origin, and then only the slice count differs.
    same_matrix = all(own.shape[axis] == grid.shape[axis] for axis in range(3) if axis != foot_to_head)

    inside = start.min() >= 0 and (stop <= grid.shape).all()
    if inside and own.distance_mm(Geometry(own.shape, part)) <= tolerance_mm:
        planes = np.flatnonzero(voxels.any(axis=tuple({0, 1, 2} - {foot_to_head})))
        tight = planes.size and np.ptp(planes) + 1 >= own.shape[foot_to_head] - 4
        if not same_matrix or tight or own.shape[foot_to_head] <= 0.8 * grid.shape[foot_to_head]:
            whole = np.zeros(grid.shape, np.bool_)
            whole[tuple(map(slice, start.astype(int), stop.astype(int)))] = voxels
            return whole
    elif not same_matrix and np.abs(_box_mm(own) - _box_mm(grid)).max() <= tolerance_mm:
        old, new = ([Axis(count, 1 / count, 0.5 / count) for count in one.shape] for one in (own, grid))
        return resample(voxels, old, new) >= 0.5 - 1e-4
    raise InputError(f"{sizes}, and it is neither a crop nor a resampled copy, {_ADVICE}")


def _box_mm(geometry: Geometry) -> NDArray[np.float64]:
    """Return the outer corners of the outermost voxels."""
    corners = [(*corner, 1) for corner in product(*((-0.5, count - 0.5) for count in geometry.shape))]
    return np.asarray(np.array(corners) @ geometry.affine.T)
