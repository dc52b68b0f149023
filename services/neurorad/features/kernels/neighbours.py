"""One pass over a region for each direction, from which pairs, runs and zones all follow.

A link is a voxel whose neighbour one step on has the same level. Few voxels are links, so runs and zones
cost little once they are listed. The loops avoid branches, which noise makes unpredictable.
"""

import numpy as np

from neurorad.core.jit import Counts, Indices, Integers, Levels, entry_point, kernel


@kernel
def scan(
    grid: Levels, positions: Indices, levels: Levels, step: int, pairs: Counts, room: Indices
) -> Indices:
    """Count each voxel's level against its neighbour's in `pairs`, and return the links, kept in `room`."""
    ahead, cells, side = grid[step:], pairs.ravel(), np.uint64(len(pairs))
    links = np.uint64(0)
    for voxel in range(len(positions)):
        position, level = positions[voxel], levels[voxel]
        neighbour = ahead[position]
        cells[level * side + neighbour] += 1
        room[links] = position
        links += np.uint64(level == neighbour)
    return room[:links]


@kernel
def separate_zones(size: int, positions: Indices) -> Indices:
    """Return parents for `join` in which each voxel is a zone of its own. Only `positions` are set."""
    parents = np.empty(size, np.uint32)
    for position in positions:
        parents[position] = position
    return parents


@kernel
def join(parents: Indices, links: Indices, step: int) -> None:
    """Unite the zones at the two ends of each link, overwriting `links`.

    A voxel's parents lead to its zone's first voxel, which is its own parent.
    """
    ahead = parents[step:]
    new = np.uint64(0)
    for link in links:  # most are already joined, which is quick to see
        links[new] = link
        new += np.uint64(parents[parents[link]] != parents[ahead[link]])
    for link in links[:new]:
        one, other = parents[parents[link]], parents[ahead[link]]
        while (parents[one] != one) | (parents[other] != other):
            parents[one], parents[other] = parents[parents[one]], parents[parents[other]]
            one, other = parents[one], parents[other]
        first = one if one < other else other
        parents[one] = parents[other] = parents[link] = ahead[link] = first


@entry_point
def count_zones(grid: Levels, positions: Indices, steps: Integers) -> int:
    """Return the number of connected pieces of a region whose levels are all 1."""
    parents = separate_zones(len(grid), positions)
    pairs, room = np.zeros((2, 2), np.int32), np.empty(len(positions), np.uint32)
    levels = np.zeros(len(positions), np.uint16)
    for voxel in range(len(levels)):
        levels[voxel] = 1
    for step in steps:
        join(parents, scan(grid, positions, levels, step, pairs, room), step)
    zones = 0
    for position in positions:
        zones += parents[position] == position
    return zones
