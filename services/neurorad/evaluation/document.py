"""A report made of sections, written as one page and as a file for each table and figure."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from warnings import catch_warnings, filterwarnings

from matplotlib import rc_context
from matplotlib.figure import Figure as Canvas

from neurorad.formats.tables import write_table
from neurorad.report.page import render

REPORT, FILES = "report.html", "report-files"
PAGE_INCHES = 7.2  # a journal's two columns
_STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a column's name may hold a dollar sign
    "svg.fonttype": "none",  # text stays editable, and the reader's fonts show any script
    "svg.hashsalt": "neurorad",  # the same ids in every run
}


@dataclass(frozen=True)
class Caution:
    """A paragraph that the reader must not miss."""

    text: str


@dataclass(frozen=True)
class Listing:
    """A numbered table, also written as `name`.csv. Its columns are the rows' keys."""

    name: str
    caption: str
    rows: Sequence[Mapping[str, object]]
    shown: int | None = None  # the page stops after this many rows; the file has all

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))


@dataclass(frozen=True)
class Plot:
    """A numbered figure, also written as `name`.svg and `name`.png. Draw it under `plot_style`."""

    name: str
    caption: str
    canvas: Canvas


Block = str | Caution | Listing | Plot  # text is a paragraph


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def plot_style() -> AbstractContextManager[None]:
    """Return the context in which to make and fill a `Canvas`, so that all figures look alike."""
    return rc_context(_STYLE)


def write_report(folder: Path, title: str, sections: Iterable[Section]) -> None:
    """Write `report.html`, which loads nothing, and `report-files/`. Whatever is empty is skipped."""
    (folder / FILES).mkdir(exist_ok=True)
    counts = {"Table": 0, "Figure": 0}

    def shown(block: Block) -> dict[str, object]:
        if isinstance(block, str):
            return {"kind": "text", "text": block}
        if isinstance(block, Caution):
            return {"kind": "caution", "text": block.text}
        kind = "Table" if isinstance(block, Listing) else "Figure"
        counts[kind] += 1
        stem, content = folder / FILES / block.name, {"kind": kind, "number": counts[kind], "block": block}
        if isinstance(block, Listing):
            write_table(f"{stem}.csv", block.rows)
            return content
        return content | {"svg": b64encode(_save(block.canvas, stem)).decode()}

    filled = [
        (section.title, [shown(one) for one in section.blocks if not isinstance(one, Listing) or one.rows])
        for section in sections
    ]
    page = render("document.html", title=title, sections=[one for one in filled if one[1]], files=FILES)
    (folder / REPORT).write_text(page, encoding="utf-8")


def _save(canvas: Canvas, stem: Path) -> bytes:
    with plot_style(), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing from")  # the SVG has that text all the same
        canvas.draw_without_rendering()
        canvas.set_layout_engine(None)  # laying out is half the cost of saving, so do it once
        canvas.savefig(f"{stem}.png", dpi=300, pil_kwargs={"compress_level": 1})
        canvas.savefig(f"{stem}.svg", dpi=200, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Path(f"{stem}.svg").read_bytes()
