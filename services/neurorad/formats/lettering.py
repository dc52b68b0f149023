"""Erasing the text that a viewer burns into exported slices. It often names the patient."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core.errors import InputError

_LEGIBLE_PIXELS = 64  # a smaller picture has no room for text
_FIXED_SLICES = 5  # in fewer slices, anatomy stays in place as text does
_MAX_COLOURED = 0.1  # of a picture


def without_text(planes: NDArray[Any], coloured: NDArray[np.bool_]) -> NDArray[Any]:
    """Return slices without the text beside the head, or the text that crosses it in every slice.

    Slices without text come back as they are. Colour that is not such text is refused.
    """
    if coloured.mean(axis=(1, 2)).max() > _MAX_COLOURED:
        raise _in_colour()
    if min(planes.shape[1:]) < _LEGIBLE_PIXELS or not np.isfinite(planes).all():
        if coloured.any():
            raise _in_colour()
        return planes
    unit = max(1, round(max(planes.shape[1:]) / 256))
    brightest, darkest = planes.max(axis=0).astype(np.float32), planes.min(axis=0).astype(np.float32)
    air, span = float(np.percentile(darkest, 5)), float(brightest.max() - np.percentile(darkest, 5))
    tissue = brightest - air > 0.3 * (np.median(brightest[brightest >= brightest.mean()]) - air)
    head = _head(tissue, unit)
    beside = ~ndimage.maximum_filter(
        ndimage.binary_dilation(head, iterations=10 * unit, mask=tissue), 4 * unit + 1
    )

    fixed = np.zeros_like(beside)
    if len(planes) >= _FIXED_SLICES:
        strokes = ndimage.white_tophat(darkest, (5 * unit,) * 2) > 0.35 * span
        fixed = _in_rows(strokes & (brightest - darkest < 0.25 * span), unit) | coloured.all(axis=0)
    # Whole lines go, or the gaps would spell the words; a counter may follow the words that stay.
    lines = ndimage.maximum_filter(fixed, (7 * unit, 25 * unit))
    if (coloured & ~beside & ~lines).any():
        raise _in_colour()
    # An ear or the nose may be as bright as text, but hangs on the head.
    loose = (ndimage.white_tophat(brightest, (5 * unit,) * 2) > 0.4 * span) & ~ndimage.binary_propagation(
        head, mask=tissue
    )
    if not (coloured.any() or lines.any() or _in_rows(loose, unit).any()):
        return planes

    rows, columns = ndimage.distance_transform_edt(lines, return_distances=False, return_indices=True)
    erased: NDArray[Any] = planes[:, rows, columns]
    if beside.any():
        erased[:, beside] = np.median(planes[:, beside], axis=1, keepdims=True)
    return erased


def _head(tissue: NDArray[np.bool_], unit: int) -> NDArray[np.bool_]:
    """Return the largest solid part of `tissue`, or everything if there is none."""
    solid = ndimage.maximum_filter(ndimage.minimum_filter(tissue, 15 * unit), 15 * unit)
    labels, count = ndimage.label(solid)
    if not count:
        return np.ones_like(tissue)
    return np.asarray(ndimage.binary_fill_holes(labels == np.bincount(labels[solid]).argmax()))


def _in_rows(strokes: NDArray[np.bool_], unit: int) -> NDArray[np.bool_]:
    """Return the strokes that lie as in a line of text: many side by side, which the scalp's do not."""
    starts = strokes & ~np.roll(strokes, 1, axis=1)
    crowded = ndimage.uniform_filter1d(starts.astype(np.float32), 30 * unit, axis=1) > 4.5 / (30 * unit)
    crowded = ndimage.uniform_filter1d(crowded.astype(np.float32), 5, axis=0) > 0.5
    lines, _ = ndimage.label(ndimage.maximum_filter(strokes, (1, 15 * unit)))
    return np.asarray(strokes & np.isin(lines, lines[crowded]))


def _in_colour() -> InputError:
    return InputError(
        "The pictures are in colour, as with a drawn overlay or several sequences in one file; give the "
        "plain grey slices. `neurorad masks` turns a drawn overlay into a mask."
    )
