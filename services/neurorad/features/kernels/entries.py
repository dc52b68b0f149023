"""The compiled functions that Python calls: one call for each family. They check no index.

Each works on the parts of a region, which are its slices or the whole of it. Part k is the voxels
`bounds[k]:bounds[k + 1]`, of which there is at least one, and has row k of the answer.
"""

import numpy as np

from neurorad.core.jit import Floats, Indices, Integers, Levels, entry_point
from neurorad.features.kernels import firstorder, glcm, neighbours, ngtdm, shape, zones
from neurorad.features.kernels.statistics import bin_evenly, discretise, limits
from neurorad.features.kernels.wavelet import BANDS, PER_BAND, band_statistics, wavelet_bands

_GLRLM = glcm.COUNT
_GLSZM = _GLRLM + zones.COUNT
_NGTDM = _GLSZM + zones.COUNT
_TEXTURE = _NGTDM + ngtdm.COUNT


@entry_point
def grey_levels(
    values: Floats, bounds: Integers, bins: int, width: float, start: float, precision: float
) -> tuple[Levels, Floats, Floats]:
    """Return each voxel's level, and each part's histogram and noise.

    Bins of `width` begin at `start`, or at the part's lowest value if that is infinite. With a width of 0
    they divide the part's range evenly. Values within the noise, `precision` times their size, are equal.
    """
    parts = len(bounds) - 1
    levels, histograms, noise = np.zeros(len(values), np.uint16), np.zeros((parts, bins + 1)), np.zeros(parts)
    for part in range(parts):
        own, own_levels = values[bounds[part] : bounds[part + 1]], levels[bounds[part] : bounds[part + 1]]
        low, high = limits(own)
        noise[part] = precision * (high if high > -low else -low)
        if width:
            counts = discretise(own, low if start == -np.inf else start, width, bins, own_levels)
        else:
            counts, _ = bin_evenly(own, low, high, bins, noise[part], own_levels)
        for level in range(bins + 1):
            histograms[part, level] = counts[level]
    return levels, histograms, noise


@entry_point
def first_order_rows(
    values: Floats, bounds: Integers, histograms: Floats, noise: Floats, is_sorted: bool
) -> Floats:
    """Return the first-order family. This reorders unsorted `values` within each part."""
    rows = np.zeros((len(noise), firstorder.COUNT))
    for part in range(len(noise)):
        own = values[bounds[part] : bounds[part + 1]]
        firstorder.first_order(own, histograms[part], noise[part], is_sorted, rows[part])
    return rows


@entry_point
def texture_rows(
    positions: Indices,
    levels: Levels,
    bounds: Integers,
    size: int,
    steps: Integers,
    bins: int,
    in_order: bool,
) -> Floats:
    """Return the four texture families in a row for each part and direction.

    A part's grid has `size` cells. Zones and tone differences have no direction, and are NaN in all but the
    first. Runs of one voxel are summed in one step, or `in_order` with the others: slower, and the same but
    for the last digit.
    """
    rows = np.zeros(((len(bounds) - 1) * len(steps), _TEXTURE))
    grid, sizes = np.zeros(size, np.uint16), np.empty(size, np.uint32)
    room = np.empty(len(positions), np.uint32)
    for part in range(len(bounds) - 1):
        own, own_levels = positions[bounds[part] : bounds[part + 1]], levels[bounds[part] : bounds[part + 1]]
        histogram = np.zeros(bins + 1, np.int64)
        for voxel in range(len(own)):
            grid[own[voxel]], sizes[own[voxel]] = own_levels[voxel], 1
            histogram[own_levels[voxel]] += 1
        parents = neighbours.separate_zones(size, own)
        for direction, step in enumerate(steps):
            out = rows[part * len(steps) + direction]
            for slot in range(_TEXTURE):
                out[slot] = np.nan
            pairs = np.zeros((bins + 1, bins + 1), np.int32)  # column 0 is for neighbours outside the region
            links = neighbours.scan(grid, own, own_levels, step, pairs, room)
            glcm.glcm(pairs, out)
            zones.glrlm(grid, links, step, own if in_order else links, histogram, sizes, out[_GLRLM:])
            neighbours.join(parents, links, step)
        out = rows[part * len(steps)]
        zones.glszm(grid, own, parents, histogram, sizes, out[_GLSZM:])
        ngtdm.ngtdm(grid, own, steps, bins, sizes, out[_NGTDM:])
        for position in own:
            grid[position] = 0
    return rows


@entry_point
def shape_rows(
    positions: Indices, bounds: Integers, size: int, steps: Integers, pixel_mm: tuple[float, float]
) -> Floats:
    """Return the 2-D shape family of each slice, whose grid has `size` cells."""
    rows = np.zeros((len(bounds) - 1, shape.COUNT))
    grid = np.zeros(size, np.uint16)
    for part in range(len(rows)):
        own = positions[bounds[part] : bounds[part + 1]]
        for position in own:
            grid[position] = 1
        shape.shape(grid, own, steps, steps[2], pixel_mm[0], pixel_mm[1], rows[part])
        for position in own:
            grid[position] = 0
    return rows


@entry_point
def wavelet_rows(
    image: Floats,
    positions: Integers,
    bounds: Integers,
    width: int,
    filters: Floats,
    bins: int,
    noise: Floats,
) -> Floats:
    """Return the statistics of each band of a flat `image` with `width` pixels a row."""
    rows = np.zeros((len(noise), BANDS * PER_BAND))
    levels = np.zeros(len(positions), np.uint16)
    for part in range(len(noise)):
        bands = wavelet_bands(image, positions[bounds[part] : bounds[part + 1]], width, filters)
        for band in range(BANDS):
            band_statistics(bands[band], bins, noise[part], levels, rows[part][band * PER_BAND :])
    return rows
