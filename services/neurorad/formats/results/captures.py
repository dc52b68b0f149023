"""Pictures that any viewer shows: a summary, then slices with the outline. They hold no identifier."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from neurorad.core.result import NOTICE
from neurorad.formats.results.findings import UNVERIFIED, Findings
from neurorad.report.overlays import OUTLINE_RGB, Overlay

_SIDE, _MARGIN, _LINE = 512, 20, 19
_LABEL_WIDTH = 60
_WHITE, _GREY = (240, 243, 246), (160, 172, 184)


def pictures(findings: Findings, slices: Sequence[Overlay]) -> Iterator[Image.Image]:
    yield _summary(findings)
    for overlay in slices:
        picture, pen = _page(findings)
        width, height = overlay.picture.size
        picture.paste(overlay.picture, ((_SIDE - width) // 2, (_SIDE - height) // 2))
        pen.text((_MARGIN, _SIDE // 2), "R", _WHITE, _font(16), "mm")
        pen.text((_SIDE - _MARGIN, _SIDE // 2), "L", _WHITE, _font(16), "mm")
        caption = f"Slice {overlay.number} from the feet: {overlay.lesion_ml:.3g} ml"
        pen.text((_SIDE - _MARGIN, 16), caption, _WHITE, _font(13), "rm")
        yield picture


def _summary(findings: Findings) -> Image.Image:
    picture, pen = _page(findings)
    pen.text((_MARGIN, 52), findings.headline, _WHITE, _font(30))
    lines = [
        (label * (number == 0), line)
        for label, fact in findings.facts()
        for number, line in enumerate([*textwrap.wrap(fact, 58), ""])
    ]
    top, bottom = 112.0, _SIDE - 3 * _LINE
    for label, line in lines:
        if line and top + 2 * _LINE > bottom:
            pen.text((_MARGIN, top), "The PDF and the structured report have the rest.", _GREY, _font(14))
            break
        pen.text((_MARGIN, top), label, _GREY, _font(14))
        pen.text((_MARGIN + _LABEL_WIDTH, top), line, _WHITE, _font(14))
        top += _LINE if line else _LINE / 2
    pen.text((_SIDE // 2, _SIDE - 36), UNVERIFIED, _GREY, _font(13), "mm")
    return picture


def _page(findings: Findings) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    picture = Image.new("RGB", (_SIDE, _SIDE))
    pen = ImageDraw.Draw(picture)
    pen.text((_MARGIN, 16), f"neurorad. {findings.history}", _GREY, _font(13), "lm")
    pen.text((_SIDE // 2, _SIDE - 16), NOTICE, OUTLINE_RGB, _font(13), "mm")
    return picture, pen


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
