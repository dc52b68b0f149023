"""Axial slices saved as PNG, JPEG or TIFF, with the front up and the patient's right on the left."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from neurorad.core.errors import InputError, LimitError
from neurorad.core.geometry import Geometry
from neurorad.core.layout import UNSTATED, Layout, SliceOrder
from neurorad.core.limits import MAX_FILES, MAX_PICTURE_PIXELS, MAX_VOXELS
from neurorad.core.volume import Volume
from neurorad.formats.files import WARNING_FILTERS, Opener, refusing

# Stand-ins, as in a routine head protocol, so that the segmenter sees a head of about the usual size.
_NOMINAL_FIELD_MM, _NOMINAL_HEIGHT_MM = 240.0, 150.0
_MAX_TINT = 12  # grey levels between channels; JPEG leaves a few in a grey picture
_DAMAGED = "A picture is cut off or damaged; copy or export the slices again."


def read_pictures(openers: Sequence[Opener], as_mask: bool = False) -> Volume:
    """Return the pictures, and the pages of a TIFF, in the order given and with a nominal geometry.

    Text that is burnt into a scan's slices is erased.
    """
    planes: list[NDArray[Any]] = []
    coloured: list[NDArray[np.bool_]] = []
    for pixels, lossy in pages(openers):
        plane = _marked(pixels, lossy) if as_mask else _grey(pixels)
        if planes and (plane.shape, plane.dtype) != (planes[0].shape, planes[0].dtype):
            raise InputError("The pictures differ in size or bit depth; give the slices of one scan.")
        count = max(len(planes) + 1, len(openers))
        if count * plane.size > MAX_VOXELS or count > MAX_FILES:
            raise LimitError(f"The pictures hold more than {MAX_VOXELS:,} pixels or {MAX_FILES:,} slices.")
        planes.append(plane)
        if not as_mask:
            coloured.append(_coloured(pixels))
    if len(planes) == 1:
        raise InputError("The input is a single picture; give the folder or zip that holds every slice.")
    if as_mask:
        return _with_layout(np.stack(planes), UNSTATED)

    from neurorad.formats.lettering import without_text

    return _with_layout(without_text(np.stack(planes), np.stack(coloured)), UNSTATED)


def laid_out(volume: Volume, layout: Layout) -> Volume:
    """Return pictures with the user's layout in place of the nominal one. Other images keep their own."""
    return _with_layout(volume.voxels, layout) if volume.nominal and layout != UNSTATED else volume


def _with_layout(voxels: NDArray[Any], layout: Layout) -> Volume:
    slices, rows, columns = voxels.shape
    pixel_mm = _NOMINAL_FIELD_MM / max(rows, columns)
    width_mm, height_mm, step_mm = layout.spacing_mm or (pixel_mm, pixel_mm, _NOMINAL_HEIGHT_MM / slices)
    affine = np.array([[0, 0, -width_mm, 0], [0, -height_mm, 0, 0], [step_mm, 0, 0, 0], [0, 0, 0, 1.0]])
    if layout.slice_order is SliceOrder.DOWN:
        affine[2] = -step_mm, 0, 0, step_mm * (slices - 1)
    known = layout.spacing_mm and layout.slice_order
    return Volume(voxels, Geometry((slices, rows, columns), affine), nominal=not known, pictures=True)


def pages(openers: Iterable[Opener]) -> Iterator[tuple[NDArray[Any], bool]]:
    """Yield each picture upright, as grey levels or as RGBA, and whether it is a JPEG."""
    from PIL import Image, ImageOps

    for opener in openers:
        with refusing(_DAMAGED), opener() as stream:
            with WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
                try:
                    page = Image.open(stream, formats=("PNG", "JPEG", "TIFF"))
                except Image.DecompressionBombError:
                    raise _too_large() from None
                count = getattr(page, "n_frames", 1) if page.format == "TIFF" else 1
            for index in range(count):
                with WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
                    page.seek(index)
                    if page.width * page.height > MAX_PICTURE_PIXELS:
                        raise _too_large()
                    upright = ImageOps.exif_transpose(page)
                    deep = upright.mode.startswith(("I", "F"))
                    pixels = np.asarray(upright if deep or upright.mode == "L" else upright.convert("RGBA"))
                yield pixels, page.format == "JPEG"


def _too_large() -> LimitError:
    return LimitError(f"A picture has more than {MAX_PICTURE_PIXELS:,} pixels, which no slice has.")


def _grey(pixels: NDArray[Any]) -> NDArray[Any]:
    plane = pixels if pixels.ndim == 2 else pixels[..., 1].copy()
    return plane.astype(plane.dtype.newbyteorder("="), copy=False)


def _coloured(pixels: NDArray[Any]) -> NDArray[np.bool_]:
    if pixels.ndim == 2:
        return np.zeros(pixels.shape, np.bool_)
    red, green, blue = (pixels[..., channel].astype(np.int16) for channel in range(3))
    return np.asarray(np.maximum(np.abs(red - green), np.abs(blue - green)) > _MAX_TINT)


def _marked(pixels: NDArray[Any], lossy: bool) -> NDArray[np.uint8]:
    """Return 1 where a mask picture is neither black nor transparent. JPEG's ringing is cut at a half."""
    if pixels.ndim == 3:
        pixels = pixels[..., :3].max(axis=2) * (pixels[..., 3] > 0)
    marked = pixels > (max(16, pixels.max() / 2) if lossy else 0)
    shaded = _mid_grey_share(pixels) > 0.02 if lossy else len(np.unique(pixels[marked])) > 64
    if shaded or marked.mean() > 0.5:
        raise InputError(
            "A mask picture is mostly filled or has the shades of a scan; give lesions on black."
        )
    return np.asarray(marked, np.uint8)


def _mid_grey_share(pixels: NDArray[Any]) -> float:
    """Return the share of 5 x 5 patches that are all mid-grey. JPEG's blur and ringing are narrower."""
    grey = np.pad((pixels > 24) & (pixels < 0.7 * pixels.max()), 2)
    for axis in (0, 1):
        grey = sliding_window_view(grey, 5, axis).min(axis=-1)
    return float(grey.mean())
