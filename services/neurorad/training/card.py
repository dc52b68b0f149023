"""A bundle's model card."""

from collections import Counter
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from neurorad.core.manifest import Manifest
from neurorad.core.result import NOTICE
from neurorad.training.patients import Patient
from neurorad.training.recipe import BaseRecipe


def model_card(
    manifest: Manifest,
    recipe: BaseRecipe,
    patients: Sequence[Patient],
    seed: int,
    scorings: int,
    model: object,
) -> str:
    """Return the card as Markdown. It counts patients and names none."""
    counts = Counter(
        (patient.case.site or "-", "left out" if patient.left_out else patient.part) for patient in patients
    )
    return (
        _templates()
        .get_template("card.md.jinja")
        .render(
            manifest=manifest,
            recipe=recipe,
            counts=counts,
            sites=sorted({site for site, _ in counts}),
            seed=seed,
            scorings=scorings,
            model=model,
            notice=NOTICE,
        )
    )


def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("neurorad.training", "templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
