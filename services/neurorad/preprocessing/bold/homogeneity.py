"""Regional homogeneity: Kendall's W of each voxel and its neighbours (Zang et al., 2004), as in DPABI 5.1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurorad.core.errors import InputError, LimitError
from neurorad.core.jit import entry_point
from neurorad.core.progress import checkpoint
from neurorad.preprocessing.bold.spectrum import blocks

MAX_VOLUMES = 2**15  # ranks are 16-bit
_STEPS_AWAY = {7: 1, 19: 2, 27: 3}  # neighbours share a face, an edge or a corner
_BLOCK_VOXELS = 2**14


def reho(series: NDArray[Any], mask: NDArray[np.bool_], neighbours: int = 27) -> NDArray[np.float64]:
    """Return W for a (time, voxel) series of the mask's voxels.

    Ties share their ranks, with no correction. Only neighbours in the mask count. Voxels on the faces of the
    array get 0, but count as neighbours.
    """
    if neighbours not in _STEPS_AWAY:
        raise InputError(f"neighbours is {neighbours!r}; give 7, 19 or 27.")
    if len(series) > MAX_VOLUMES:
        raise LimitError(f"The run has {len(series):,} volumes; the limit is {MAX_VOLUMES:,}.")
    ranks = np.empty(series.shape[::-1], np.int16)
    for voxels, block in blocks(series):
        _rank(block, np.argsort(block, axis=1), ranks[voxels])

    row_at = np.full(mask.shape, -1, np.int64)
    row_at[mask] = np.arange(len(ranks))
    offsets = np.argwhere(np.ones((3, 3, 3))) - 1
    offsets = offsets[np.abs(offsets).sum(axis=1) <= _STEPS_AWAY[neighbours]]
    strides = offsets @ [mask.shape[1] * mask.shape[2], mask.shape[2], 1]
    centres = np.flatnonzero(mask & off_the_faces(mask.shape))
    result = np.zeros(len(ranks))
    for start in range(0, len(centres), _BLOCK_VOXELS):
        checkpoint()
        _concordance(ranks, row_at.ravel(), centres[start : start + _BLOCK_VOXELS], strides, result)
    return result


def off_the_faces(shape: tuple[int, ...]) -> NDArray[np.bool_]:
    inner = np.zeros(shape, np.bool_)
    inner[1:-1, 1:-1, 1:-1] = True
    return inner


@entry_point
def _rank(values: NDArray[np.float64], order: NDArray[np.int64], ranks: NDArray[np.int16]) -> None:
    """Store twice each rank's distance from the mean rank, which is a whole number even for ties."""
    voxels, volumes = values.shape
    for voxel in range(voxels):
        first = 0
        while first < volumes:
            last = first
            while (
                last + 1 < volumes
                and values[voxel, order[voxel, last + 1]] == values[voxel, order[voxel, first]]
            ):
                last += 1
            for place in range(first, last + 1):
                ranks[voxel, order[voxel, place]] = first + last + 1 - volumes
            first = last + 1


@entry_point
def _concordance(
    ranks: NDArray[np.int16],
    row_at: NDArray[np.int64],
    centres: NDArray[np.int64],
    strides: NDArray[np.int64],
    result: NDArray[np.float64],
) -> None:
    volumes = ranks.shape[1]
    sums = np.empty(volumes, np.int32)
    for centre in centres:
        for time in range(volumes):
            sums[time] = 0
        raters = 0
        for stride in strides:
            row = row_at[centre + stride]
            if row >= 0:
                raters += 1
                own = ranks[row]
                for time in range(volumes):
                    sums[time] += own[time]
        squares = 0
        for time in range(volumes):
            squares += sums[time] * sums[time]
        result[row_at[centre]] = 3 * squares / (raters * raters * (volumes * volumes - 1) * volumes)
