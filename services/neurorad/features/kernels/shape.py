"""The shape of a region in one slice.

The outline is the marching-squares contour at 0.5: it joins the midpoints of the pixels' outer edges, and
passes between pixels that share only a corner.
"""

from math import pi, sqrt

import numpy as np

from neurorad.core.jit import Floats, Indices, Integers, Levels, kernel
from neurorad.features.kernels.neighbours import count_zones

COUNT = 13


@kernel
def shape(
    grid: Levels,
    positions: Indices,
    steps: Integers,
    width: int,
    row_mm: float,
    column_mm: float,
    out: Floats,
) -> None:
    """Write the shape family. `grid` has `width` columns, and holds 1 in the region."""
    count = len(positions)
    top = positions[0] // width
    height = positions[-1] // width - top + 1
    # The outline's reach to each side, on a lattice of half pixels.
    left, right = np.zeros(2 * height + 1, np.int64), np.zeros(2 * height + 1, np.int64)
    first = last = origin = positions[0] - top * width
    row = 0
    sum_r = sum_c = sum_rr = sum_cc = sum_rc = 0.0
    for position in positions:
        while position >= (top + row + 1) * width:
            row += 1
        column = position - (top + row) * width
        if grid[position - 1] == 0 or grid[position + 1] == 0:  # only the end of a run can reach furthest
            first = column if column < first else first
            last = column if column > last else last
            for line, reach in ((2 * row, 0), (2 * row + 1, 1), (2 * row + 2, 0)):
                if right[line] == 0 or 2 * column - reach < left[line]:
                    left[line] = 2 * column - reach
                if 2 * column + reach > right[line]:
                    right[line] = 2 * column + reach
        # Whole numbers from a pixel of the region: the sums are exact, wherever the region lies.
        shifted = column - origin
        sum_r += row
        sum_c += shifted
        sum_rr += row * row
        sum_cc += shifted * shifted
        sum_rc += row * shifted

    rr = (count * sum_rr - sum_r * sum_r) * row_mm * row_mm / (count * count)
    cc = (count * sum_cc - sum_c * sum_c) * column_mm * column_mm / (count * count)
    rc = (count * sum_rc - sum_r * sum_c) * row_mm * column_mm / (count * count)
    gap = sqrt((rr - cc) * (rr - cc) + 4 * rc * rc)
    major = (rr + cc + gap) / 2
    minor = major - gap if gap < major * (1 - 1e-14) else 0.0  # a line has no width, whatever the rounding
    area, perimeter = _outline(grid, positions, width, row_mm, column_mm)
    hull_area, hull_perimeter, diameter = _hull(left, right, row_mm / 2, column_mm / 2)

    out[0] = count * row_mm * column_mm
    out[1] = perimeter
    out[2] = 4 * pi * area / (perimeter * perimeter)
    out[3] = sqrt(1 - minor / major) if count > 1 else 0.0
    out[4] = hull_perimeter / perimeter
    out[5] = count / (height * (last - first + 1))
    out[6] = area / hull_area
    out[7] = 4 * sqrt(major)
    out[8] = 4 * sqrt(minor)
    out[9] = sqrt(minor / major)
    out[10] = diameter
    out[11] = perimeter / area
    out[12] = count_zones(grid, positions, steps)


@kernel
def _outline(
    grid: Levels, positions: Indices, width: int, row_mm: float, column_mm: float
) -> tuple[float, float]:
    """Return the area inside the outline and its length, from the four corners of each pixel."""
    convex = concave = along_row = along_column = 0
    for position in positions:
        around = np.int64(0)
        for step in (1, width - 1, width, width + 1):
            around += np.int64(grid[np.uint64(position - step)] + grid[np.uint64(position + step)])
        if around == 8:
            continue
        for down, across in ((-width, -1), (-width, 1), (width, -1), (width, 1)):
            beside, beyond = grid[position + across], grid[position + down]
            open_corner = 1 - grid[position + down + across]
            convex += (1 - beside) * (1 - beyond)
            concave += beside * beyond * open_corner
            along_row += beside * (1 - beyond) * open_corner
            along_column += (1 - beside) * beyond * open_corner
    # The outline cuts an eighth of a pixel off a convex corner, and adds one to a concave corner.
    area = (len(positions) + (concave - convex) / 8) * row_mm * column_mm
    diagonal_mm = sqrt(row_mm * row_mm + column_mm * column_mm)
    return area, ((convex + concave) * diagonal_mm + along_row * column_mm + along_column * row_mm) / 2


@kernel
def _hull(left: Integers, right: Integers, y_mm: float, x_mm: float) -> tuple[float, float, float]:
    """Return the convex hull's area, length and diameter, by Andrew's monotone chain on whole numbers."""
    lines = len(left)
    xs, ys = np.zeros(2 * lines, np.int64), np.zeros(2 * lines, np.int64)
    size = 0
    for turn in range(2 * lines):  # down the right side, then up the left
        y = turn if turn < lines else 2 * lines - 1 - turn
        if right[y] == 0:
            continue
        x = right[y] if turn < lines else left[y]
        while size > 1:
            dx, dy = xs[size - 1] - xs[size - 2], ys[size - 1] - ys[size - 2]
            if dx * (y - ys[size - 1]) > dy * (x - xs[size - 1]):
                break
            size -= 1
        xs[size], ys[size] = x, y
        size += 1

    doubled_area, length, longest = 0, 0.0, 0.0
    for a in range(size):
        following = a + 1 if a + 1 < size else 0
        doubled_area += xs[a] * ys[following] - xs[following] * ys[a]
        for b in range(size):
            across, down = (xs[a] - xs[b]) * x_mm, (ys[a] - ys[b]) * y_mm
            square = across * across + down * down
            longest = square if square > longest else longest
            if b == following:
                length += sqrt(square)
    return doubled_area * x_mm * y_mm / 2, length, sqrt(longest)
