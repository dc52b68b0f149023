"""The table that ends `docs/features.md`. Run this module with that path to rewrite it."""

import sys
from pathlib import Path

from neurorad.features.names import FEATURES

_MARKER_END = "-->\n"


def with_current_table(page: str) -> str:
    """Return `page` with the table of features in place of all that follows its last comment."""
    rows = ["| Name | Definition | Unit | IBSI | PyRadiomics |", "|---|---|---|---|---|"]
    rows += ["| " + " | ".join((f"`{name}`", *rest)) + " |" for name, *rest in FEATURES]
    return "\n".join([page[: page.rindex(_MARKER_END)] + _MARKER_END, *rows, ""])


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_current_table(path.read_text("utf-8")), "utf-8")
