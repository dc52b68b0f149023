"""Where in an outline's width the lesion ends. On a small lesion, one pixel is a third of the area."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.annotations.alignment import Plane
from neurorad.annotations.options import Line
from neurorad.annotations.shapes import Shape, depth

_SHARE_OUTSIDE = {Line.INSIDE: 0.0, Line.CENTRED: 0.5, Line.OUTSIDE: 1.0}


@dataclass(frozen=True, eq=False)
class Outline:
    """Each pixel of a line, by its distance from the two sides."""

    to_outside: NDArray[np.float64]
    to_inside: NDArray[np.float64]
    radius: float  # of the lesion
    blur: float  # pixels that JPEG has added to the width

    @classmethod
    def of(cls, shape: Shape, strength: Plane, lossy: bool) -> Self | None:
        """Return None for a fill that has no stronger rim."""
        ink, to_outside = strength[shape.box] * shape.marks, depth(shape.area)
        if shape.radius < 2:
            return None
        middle = np.percentile(ink[to_outside >= max(2, 0.8 * shape.radius)], 25)
        peak = np.percentile(ink[shape.marks & (to_outside <= shape.scene.line_width / 2)], 75)
        if middle > 0.65 * peak:
            return None
        inside = shape.area & (ink < (middle + peak) / 2 if middle else ~shape.marks) & (to_outside > 1)
        rimmed = ndimage.maximum_filter(ink, 5)[to_outside == 1] > (middle + peak) / 2
        if not inside.any() or rimmed.mean() < 0.7:
            return None
        to_inside = ndimage.distance_transform_edt(~inside)
        return cls(
            to_outside[shape.area & ~inside], to_inside[shape.area & ~inside], shape.radius, float(lossy)
        )


def line_width(outlines: Sequence[Outline]) -> float:
    """Return the usual number of pixels across a line."""
    across = np.concatenate(
        [outline.to_inside + outline.to_outside - 1 - outline.blur for outline in outlines]
    )
    narrow, usual = np.percentile(across, [10, 35])
    # On a slant, lines of one pixel and of two can both measure 1.41.
    return 1.0 if narrow < 1.2 and usual < 1.5 else float(usual)


def line_position(outlines: Sequence[Outline]) -> Line:
    """Return how a viewer placed its lines, where their pixels show it, and otherwise `CENTRED`.

    A line inside the edge is never far from the outside, but in a narrow spur it is far from the inside.
    For a line outside the edge, the same holds in a narrow bay with the sides swapped.
    """
    width = round(line_width(outlines))
    outlines = [one for one in outlines if one.to_outside.max() <= 3 * width + 2]  # no ruler runs through
    for reach in (width, width * np.sqrt(2)):  # viewers grow a line with a cross, a disc or a square
        spurs = sum(np.count_nonzero(outline.to_inside > reach + 0.01) for outline in outlines)
        bays = sum(np.count_nonzero(outline.to_outside > reach + 0.01) for outline in outlines)
        if spurs > 30 * bays + 2:
            return Line.INSIDE
        if bays > 30 * spurs + 2:
            return Line.OUTSIDE
        # A square leaves many pixels that far from each side. Without them, the longer reach hides the bays.
        if min(spurs, bays) < 0.06 * sum(len(outline.to_inside) for outline in outlines):
            break
    return Line.CENTRED


def inset(outlines: Sequence[Outline], position: Line) -> float:
    """Return how many pixels the lesion's edge lies within an outline's outer edge."""
    return max(0.0, _SHARE_OUTSIDE[position] * line_width(outlines) - 0.15)
