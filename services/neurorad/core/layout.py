"""What the user must say about pictures of slices, because the files do not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self, TypeAlias

from neurorad.core.errors import InputError
from neurorad.core.geometry import Triple

# Pixel width, pixel height and the distance between slice centres, in mm: numbers, or "0.9x0.9x6".
Spacing: TypeAlias = str | Sequence[float] | None

LAYOUT_FIELDS = ("spacing", "slice_order")  # as arguments, cohort columns and parts of a request


class SliceOrder(StrEnum):
    """Which way the slices run as the pictures' numbers rise."""

    UP = "foot-to-head"
    DOWN = "head-to-foot"


@dataclass(frozen=True)
class Layout:
    spacing_mm: Triple | None = None  # as in `Spacing`
    slice_order: SliceOrder | None = None

    @classmethod
    def parse(cls, spacing: Spacing = None, slice_order: str | None = None) -> Self:
        """Read what a user typed. Empty text means not stated."""
        try:
            order = SliceOrder(re.sub("[ _]", "-", slice_order.strip().lower())) if slice_order else None
        except (AttributeError, ValueError):
            raise InputError(f"The slice order must be {' or '.join(SliceOrder)}.") from None
        return cls(_spacing_mm(spacing), order)

    def to_fields(self) -> dict[str, str]:
        """Return what is stated, as text that `parse` reads back exactly."""
        texts = "x".join(map(repr, self.spacing_mm or ())), self.slice_order
        return {name: str(text) for name, text in zip(LAYOUT_FIELDS, texts, strict=True) if text}


UNSTATED = Layout()


def _spacing_mm(spacing: Spacing) -> Triple | None:
    if spacing is None or (isinstance(spacing, str) and not spacing.strip()):
        return None
    try:
        if isinstance(spacing, str):
            text = spacing.lower().replace("mm", "").strip()
            parts = (
                text.split(",")
                if text.count(",") == 2 and "x" not in text
                else re.split(r"[x\xd7*; ]+", text)
            )
            spacing = [float(part.replace(",", ".")) for part in parts]
        width, height, step = map(float, spacing)
    except (TypeError, ValueError):
        width = height = step = 0
    if not all(0.01 <= mm <= 50 for mm in (width, height, step)):
        raise InputError(
            "The spacing must be pixel width, pixel height and slice distance in mm, each from 0.01 to 50, "
            "such as 0.9x0.9x6."
        )
    return width, height, step
