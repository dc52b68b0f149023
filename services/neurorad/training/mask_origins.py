"""A lesion model's figures on the segmenter's masks, beside those on drawn ones."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from neurorad.core.bundle import Bundle
from neurorad.core.manifest import Figure
from neurorad.core.result import Risk
from neurorad.evaluation.document import Block, Listing
from neurorad.evaluation.figures import mean_figure
from neurorad.evaluation.overlap import OVERLAP_LABELS
from neurorad.evaluation.sections import Outcome, Scored, by_group, served_figures, with_interval
from neurorad.training.measuring import Measured

PREFIX = "predicted_mask_"


def risks_of(measured: Sequence[Measured], bundle: Bundle, prefix: str = "") -> tuple[Outcome, Scored]:
    """Return the outcomes and served risks of those patients who get a risk."""
    assert bundle.manifest.classifier is not None
    answers = [(one.patient.outcome, one.serve(bundle, prefix)) for one in measured]
    given = [(outcome, answer.probability) for outcome, answer in answers if isinstance(answer, Risk)]
    risks = np.array([risk for _, risk in given])
    return np.array([outcome for outcome, _ in given], np.bool_), Scored(
        bundle.name, risks, bundle.manifest.classifier.threshold
    )


def on_predicted_masks(
    drawn: Sequence[Measured], predicted: Sequence[Measured], bundle: Bundle, who: str
) -> tuple[list[Figure], Listing]:
    """Return the figures on predicted masks, and a table that adds the same patients' drawn ones."""
    outcome, model = risks_of(predicted, bundle, PREFIX)
    same = [one for one in drawn if one.patient.results.get(f"{PREFIX}probability") is not None]
    caption = (
        f"The bundle's model by mask origin, in the {len(outcome)} {who} who got a risk from the "
        f"segmenter's mask, out of {len(predicted)} that the segmenter never saw."
    )
    groups = {"Drawn": risks_of(same, bundle), "Predicted": (outcome, model)} if len(outcome) else {}
    return served_figures("predicted masks", who, outcome, model), by_group(
        "by-mask-origin", "Masks", caption, groups
    )


def overlap_figures(predicted: Sequence[Measured], who: str) -> tuple[list[Figure], list[Block]]:
    """Return mean agreement with the drawn masks, and a table of it by site. Patients' own are noted."""
    compared = [one.patient for one in predicted if one.found.overlap]
    for one in predicted:
        one.patient.results |= asdict(one.found.overlap) if one.found.overlap else {}
    sites = sorted({one.case.site or "not stated" for one in compared})
    groups = {"All": compared} | {
        f"Site {site}": [one for one in compared if (one.case.site or "not stated") == site]
        for site in sites * (len(sites) > 1)
    }
    figures, rows = [], {label: dict[str, object](Measure=label) for label in OVERLAP_LABELS.values()}
    for group, members in groups.items():
        for name, label in OVERLAP_LABELS.items():
            if values := [float(value) for one in members if (value := one.results[name]) is not None]:
                figure = mean_figure(f"{label}, mean", who, values)
                rows[label][f"{group} (n = {len(members)})"] = with_interval(figure)
                figures += [figure] * (members is compared)
    caption = (
        f"The segmenter's masks against the drawn ones in {who} that it never saw: means with 95% intervals."
    )
    return figures, [Listing("overlap", caption, list(rows.values()))] if compared else []
