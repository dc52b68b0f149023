"""The paper's three ways of finding an overlay, and its clean-up (section 2.3)."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.annotations.alignment import Marks, Plane
from neurorad.annotations.ink import Drawing
from neurorad.annotations.options import Method

MIN_PIXELS = 50
_MIN_DIFFERENCE = 25
_MIN_SATURATION = 50 / 255  # the paper says only "high"
_GAUSSIAN = np.array([1, 4, 6, 4, 1]) / 16  # OpenCV's kernel of size 5


def overlay(drawing: Drawing, expected: Plane, method: Method) -> Marks:
    """Return where `drawing` differs from the `expected` grey of its original, by one of the methods."""
    by_channel = np.abs(drawing.rgb - expected[..., None]).max(axis=2)
    difference: NDArray[np.floating] = np.maximum(np.abs(drawing.picture.grey - expected), by_channel)
    for axis in (0, 1):
        difference = ndimage.correlate1d(difference, _GAUSSIAN, axis, mode="mirror")
    subtracted = difference > _MIN_DIFFERENCE
    high, low = drawing.rgb.max(axis=2), drawing.rgb.min(axis=2)
    saturated = (high - low > _MIN_SATURATION * high) & (by_channel > _MIN_DIFFERENCE)
    found = {
        Method.SUBTRACTION: subtracted,
        Method.COLOUR: saturated,
        Method.COMBINED: subtracted | saturated,
    }
    return np.asarray(found[method])


def cleaned(mask: Marks) -> Marks:
    """Close twice and open once with a 3 x 3 ellipse, which is a cross, and drop what is under 50 pixels."""
    closed = ndimage.binary_erosion(ndimage.binary_dilation(mask, iterations=2), iterations=2, border_value=1)
    labels, _ = ndimage.label(ndimage.binary_opening(closed), np.ones((3, 3)))
    kept = np.bincount(labels.ravel()) >= MIN_PIXELS
    kept[0] = False
    return np.asarray(kept[labels])
