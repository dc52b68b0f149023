"""Where a voxel array lies in the patient."""

from dataclasses import dataclass
from itertools import permutations, product
from math import prod
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError, LimitError
from neurorad.core.limits import MAX_VOXELS

Scalar = TypeVar("Scalar", bound=np.generic)
Triple = tuple[float, float, float]

TOUCHING = np.ones((3, 3, 3), np.bool_)  # voxels that share a face, edge or corner are one lesion

# Columns are the axial frame's axes in RAS: foot to head, front to back, the patient's right to left.
_AXIAL = np.array([[0.0, 0.0, -1.0], [0.0, -1.0, 0.0], [1.0, 0.0, 0.0]])


@dataclass(frozen=True, eq=False)
class Geometry:
    """The size of a (slice, row, column) array, and the affine from that index to RAS millimetres."""

    shape: tuple[int, int, int]
    affine: NDArray[np.float64]

    def __post_init__(self) -> None:
        if min(self.shape) < 1:
            raise InputError(f"The image is {self.size_text} voxels, so it holds nothing.")
        if prod(self.shape) > MAX_VOXELS:
            raise LimitError(f"The image is {self.size_text} voxels; the limit is {MAX_VOXELS:,} in all.")
        if not np.isfinite(self.affine).all() or abs(np.linalg.det(self.affine[:3, :3])) < 1e-12:
            raise InputError("The image's header gives no usable voxel size or orientation; export it again.")

    @property
    def size_text(self) -> str:
        """Columns x rows x slices, as viewers show it."""
        return " x ".join(map(str, self.shape[::-1]))

    @property
    def spacing_mm(self) -> Triple:
        """Distance between slices, rows and columns."""
        slices, rows, columns = np.linalg.norm(self.affine[:3, :3], axis=0).tolist()
        return slices, rows, columns

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def axial(self) -> Self:
        """Return the same voxels with axes swapped and flipped to lie closest to the axial frame.

        Slices then run from foot to head, rows from front to back and columns from the patient's right
        to left, whatever order the file had. An oblique scan stays oblique.
        """
        return self._turned(*self._axes_along(_AXIAL))

    def reorder(self, voxels: NDArray[Scalar], target: "Geometry") -> NDArray[Scalar]:
        """Return `voxels`, which lie on this grid, in the axis order and directions of `target`."""
        order, flipped = self._axes_along(target._directions)
        return np.ascontiguousarray(np.flip(voxels.transpose(order), tuple(flipped)))

    def aligned_with(self, target: "Geometry") -> Self:
        """Return the grid that `reorder` puts voxels on."""
        return self._turned(*self._axes_along(target._directions))

    def distance_mm(self, other: "Geometry") -> float:
        """Return the largest distance between matching corner voxels of two grids of one shape."""
        corners = np.array([(*corner, 1) for corner in product(*((0, n - 1) for n in self.shape))])
        return float(np.linalg.norm(corners @ (self.affine - other.affine).T, axis=1).max())

    @property
    def _directions(self) -> NDArray[np.float64]:
        return np.asarray(self.affine[:3, :3] / self.spacing_mm)

    def _axes_along(self, directions: NDArray[np.float64]) -> tuple[list[int], list[int]]:
        cosines = directions.T @ self._directions
        order = list(max(permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum()))
        return order, [new for new, old in enumerate(order) if cosines[new, old] < 0]

    def _turned(self, order: list[int], flipped: list[int]) -> Self:
        slices, rows, columns = shape = [self.shape[axis] for axis in order]
        affine = self.affine[:, [*order, 3]]
        for axis in flipped:
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return type(self)((slices, rows, columns), affine)
