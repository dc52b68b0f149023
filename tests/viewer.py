"""A stand-in for a radiologist's viewer, which exports slices with annotations burnt in.

It draws with Pillow and scikit-image, and shares no code with what reads the pictures back.
"""

import io
from dataclasses import dataclass

import nibabel as nib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage.measure import find_contours
from skimage.segmentation import find_boundaries

COLOURS = [
    (255, 0, 0),
    (0, 255, 0),
    (255, 255, 0),
    (0, 255, 255),
    (60, 90, 255),
    (255, 0, 255),
    (128, 174, 128),
]
SMOOTHING = 4


@dataclass(frozen=True)
class Export:
    outline: str = ""  # "inner", "outer" or "thick" on the scan's pixels, or a "smooth" curve along the edge
    width: int = 2  # of a smooth curve
    gap: float = 0.0  # the share of each smooth curve that is left undrawn
    fill: float = 0.0  # opacity
    colour: tuple = COLOURS[0]
    zoom: float = 1.0
    shift: tuple = (0, 0)  # right and down, in exported pixels
    size: tuple | None = None  # of the exported picture, if it is cropped or padded
    window: tuple = (0, 255)
    text: tuple | None = None  # the colour of a name in the corner, and of a label, arrow and ruler
    quality: int | None = None  # of a JPEG


def slices_of(flair, mask):
    """Return a NIfTI scan as 8-bit axial slices in the radiologist's view, and its mask likewise."""
    scan, lesion = (
        nib.as_closest_canonical(nib.load(path)).get_fdata()[::-1, ::-1].T for path in (flair, mask)
    )
    return np.rint(255 * np.clip(scan / np.percentile(scan, 99.9), 0, 1)).astype(np.uint8), lesion > 0


def annotated(plane, lesion, export):
    low, high = export.window
    grey = np.clip((plane.astype(float) - low) * 255 / (high - low), 0, 255)
    size = tuple(round(n * export.zoom) for n in plane.shape[::-1])
    shown = Image.fromarray(np.rint(grey).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    inside = np.asarray(Image.fromarray(lesion).resize(size, Image.Resampling.NEAREST))
    opacity = export.fill * inside
    if export.outline == "smooth":
        opacity = np.maximum(opacity, _curves(lesion, size, export))
    elif export.outline:
        opacity = np.maximum(opacity, find_boundaries(inside, mode=export.outline))
    blend = np.asarray(shown)[..., None] * (1 - opacity[..., None]) + opacity[..., None] * export.colour
    drawn = Image.fromarray(np.rint(blend).astype(np.uint8))
    if export.text and inside.any():
        _label(drawn, inside, export)
    picture = Image.new("RGB", export.size or size)
    picture.paste(drawn, export.shift)
    if export.text:
        write(picture, (4, 4), "DOE^JANE 1968-08-06\nID 80096 FLAIR", export.text, 8 + 3 * export.zoom)
    if export.quality:
        picture.save(buffer := io.BytesIO(), "JPEG", quality=export.quality)
        return Image.open(buffer)
    return picture


def write(picture, place, text, colour, size):
    ImageDraw.Draw(picture).text(place, text, colour, ImageFont.load_default(size))


def _curves(lesion, size, export):
    canvas = Image.new("L", (size[0] * SMOOTHING, size[1] * SMOOTHING))
    for contour in find_contours(np.pad(lesion, 1), 0.5, fully_connected="high"):
        points = (contour[:, ::-1] - 0.5) * export.zoom * SMOOTHING - 0.5
        points = points[: len(points) - int(export.gap * len(points))]
        ImageDraw.Draw(canvas).line(points.ravel().tolist(), 255, export.width * SMOOTHING, "curve")
    return np.asarray(canvas.resize(size, Image.Resampling.BOX)) / 255


def _label(picture, inside, export):
    """Draw a ruler across the largest lesion, an arrow that points at it, and a label, all over the brain."""
    labels, _ = ndimage.label(inside)
    rows, columns = np.nonzero(labels == np.bincount(labels[inside]).argmax())
    unit, pen, width = export.zoom, ImageDraw.Draw(picture), max(1, round(export.zoom / 1.5))
    y, side = rows.mean(), 1 if columns.mean() < picture.width / 2 else -1
    left, right = columns.min() - 6 * unit, columns.max() + 6 * unit
    if len(rows) > 200 * unit**2:
        pen.line([left, y, right, y], export.text, width)
    tip = (right if side > 0 else left) + 3 * side * unit, y + 6 * unit
    pen.line([tip, (tip[0] + 24 * side * unit, tip[1])], export.text, width)
    pen.polygon([tip, *((tip[0] + 6 * side * unit, tip[1] + way * 3 * unit) for way in (-1, 1))], export.text)
    place = tip[0] + (4 if side > 0 else -62) * unit, tip[1] + 6 * unit
    write(picture, place, "ROI 1: 20.8 mm\nDOE 0968", export.text, 7 + 2 * unit)
