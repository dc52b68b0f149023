"""What was drawn on a picture, colour by colour."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.annotations.alignment import Marks, Picture, Plane

_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]], np.float32)
_MIN_CHROMA = 5.0  # of 128; a fill at a tenth of full strength has 13
_MIN_JPEG_CHROMA = 2.5  # it spreads a thin line's colour
_HUES = 36
_JPEG_BLUR = 1.0  # pixels, of chroma that is stored at half size
_CHROMA_NOISE = 3.0


@dataclass(frozen=True, eq=False)
class Drawing:
    """An annotated picture."""

    rgb: NDArray[np.uint8]
    picture: Picture
    chroma: NDArray[np.complex64]  # Cb + i Cr. A grey scan adds nothing to it, whatever its window
    lossy: bool

    @classmethod
    def of(cls, pixels: NDArray[Any], lossy: bool) -> Self:
        if pixels.dtype != np.uint8:
            pixels = np.interp(pixels, (pixels.min(), pixels.max()), (0, 255)).astype(np.uint8)
        rgb = np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels[..., :3]
        grey, blue, red = np.ascontiguousarray(np.moveaxis(rgb @ _YCBCR.T, 2, 0))
        chroma = (blue + 1j * red).astype(np.complex64)
        plain = np.abs(chroma) < (_MIN_JPEG_CHROMA if lossy else _MIN_CHROMA)
        return cls(rgb, Picture(grey, plain), chroma, lossy)


@dataclass(frozen=True, eq=False)
class Ink:
    marks: Marks
    strength: Plane  # in proportion to the ink's opacity


def coloured_inks(drawing: Drawing, expected: Plane, noise: float) -> list[Ink]:
    """Return each colour's marks, so that a ruler or label in one does not join an outline in another."""
    if drawing.picture.plain.all():
        return []
    strength, present = np.abs(drawing.chroma), ~drawing.picture.plain
    if drawing.lossy:  # JPEG rings with false colours across a block of 16 pixels
        present &= (strength > 0.25 * ndimage.maximum_filter(strength, 17)) | ndimage.minimum_filter(
            present, 5
        )
    hues = (np.angle(drawing.chroma[present]) * _HUES / (2 * np.pi)).round().astype(int) % _HUES
    counts = np.bincount(hues, strength[present] ** 2, _HUES)
    counts = ndimage.gaussian_filter1d(counts, 1.5 if drawing.lossy else 0.7, mode="wrap")
    peaks = np.flatnonzero((counts == ndimage.maximum_filter1d(counts, 5, mode="wrap")) & (counts > 0))
    nearest = np.full(present.shape, -1)
    nearest[present] = np.abs((hues[:, None] - peaks + _HUES // 2) % _HUES - _HUES // 2).argmin(axis=1)

    inks = []
    for own in (nearest == index for index in range(len(peaks))):
        ink = _sharpened(drawing, own, expected, noise) if drawing.lossy else strength * own
        if (marks := _marks(ink, ink > _MIN_CHROMA, 5 if drawing.lossy else 3)).any():
            inks.append(Ink(marks, ink))
    return inks


def _sharpened(drawing: Drawing, own: Marks, expected: Plane, noise: float) -> Plane:
    """Return a colour's strength before JPEG blurred it, with the help of brightness, which stays sharp.

    Ink of opacity a and brightness b adds a * (b - expected) to a pixel. That fixes the ink wherever it
    contrasts with the scan, and the blurred chroma does elsewhere; both are met by least squares.
    """
    near = ndimage.maximum_filter(own, 5)
    strength = np.zeros(own.shape, np.float32)
    direction = drawing.chroma[own].sum()
    chroma = (drawing.chroma * np.conj(direction) / max(abs(direction), 1e-6)).real * near
    excess = drawing.picture.grey - expected
    blur = partial(ndimage.gaussian_filter, sigma=_JPEG_BLUR, truncate=2.5)
    terms = np.column_stack([chroma[own], (chroma * expected)[own]])
    offset, slope = np.linalg.lstsq(terms, blur(excess)[own])[0]
    weight = (_CHROMA_NOISE / (2 + 2 * noise)) ** 2
    for box in ndimage.find_objects(ndimage.label(ndimage.maximum_filter(near, 5))[0]):
        gain = (offset + slope * expected[box]).astype(np.float32)
        ink = last = np.maximum(chroma[box], 0)
        for _ in range(15):
            ahead = ink + 0.7 * (ink - last)
            proposal = ahead + blur(chroma[box] - blur(ahead)) + 0.15 * (blur(ahead) - ahead)
            update = (proposal + weight * gain * excess[box]) / (1 + weight * gain**2)
            last, ink = ink, np.maximum(update, 0) * near[box]
        strength[box] = np.maximum(strength[box], ink)
    return strength * (strength > 0.15 * ndimage.maximum_filter(strength, 9))


def grey_noise(drawing: Drawing, expected: Plane, head: Marks) -> float:
    """Return how far three quarters of the head's uncoloured pixels are from their `expected` grey."""
    errors = np.abs(drawing.picture.grey - expected)[head & drawing.picture.plain]
    return float(np.percentile(errors, 75)) if len(errors) else 0.0


def grey_ink(drawing: Drawing, expected: Plane, noise: float) -> Ink:
    """Return white and black marks: where the picture departs from the `expected` grey of the original."""
    excess = drawing.picture.grey - expected
    plain = ndimage.minimum_filter(drawing.picture.plain, 3 if drawing.lossy else 1)
    # Resampling and JPEG err most at edges.
    edge = ndimage.maximum_filter(expected, 3) - ndimage.minimum_filter(expected, 3)
    clear = np.abs(excess) > 10 + 4 * noise + min(0.5, 0.3 * noise) * edge
    opacity = np.abs(excess) / np.maximum(np.where(excess > 0, 255 - expected, expected), 1) * clear * plain
    return Ink(_marks(opacity, opacity > 0.2, 3), opacity)


def _marks(strength: Plane, present: Marks, reach: int) -> Marks:
    """Cut blurred edges at half their height, but keep a faint fill that runs up to a strong outline."""
    highest, lowest = ndimage.maximum_filter(strength, reach), ndimage.minimum_filter(strength, reach)
    return np.asarray(present & ((strength >= 0.5 * highest) | (lowest > 0.2 * highest)))
