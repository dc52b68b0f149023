"""The choices of `neurorad masks`."""

from enum import StrEnum


class Method(StrEnum):
    SHAPES = "shapes"
    SUBTRACTION = "subtraction"  # this and the next two are the paper's (section 2.3)
    COLOUR = "colour"
    COMBINED = "combined"


class Line(StrEnum):
    """Where a viewer draws an outline, against the lesion's edge."""

    INSIDE = "inside"
    CENTRED = "centred"
    OUTSIDE = "outside"
