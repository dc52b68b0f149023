"""The tables that end `docs/features.md`. Run this module with that path to rewrite them."""

import sys
from pathlib import Path

from neurorad.features.names import FEATURES, SHAPE_3D, Feature

_MARKER_END = "-->\n"


def with_current_table(page: str) -> str:
    """Return `page` with the tables of features in place of all that follows its last comment."""
    tables = [*_table("All features, with 2-D shape", FEATURES), *_table("3-D shape", SHAPE_3D)]
    return "\n".join([page[: page.rindex(_MARKER_END)] + _MARKER_END, *tables])


def _table(title: str, features: tuple[Feature, ...]) -> list[str]:
    head = [f"### {title}", "", "| Name | Definition | Unit | IBSI | PyRadiomics |", "|---|---|---|---|---|"]
    return [*head, *("| " + " | ".join((f"`{name}`", *rest)) + " |" for name, *rest in features), ""]


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_current_table(path.read_text("utf-8")), "utf-8")
