"""Whether a lesion classifier serves pictures, scanner volumes or both."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from neurorad.core.volume import ScanOrigin
from neurorad.evaluation.document import Listing
from neurorad.evaluation.sections import MIN_OF_EACH, by_group
from neurorad.training.analysis import Analysis
from neurorad.training.measuring import Measured
from neurorad.training.split import Part


def served_scans(admitted: Sequence[Measured]) -> tuple[ScanOrigin, ...]:
    """Return the origins with enough patients outside the test set for a figure, or else the commonest."""
    people = {one.patient.person: one for one in admitted if one.patient.part != Part.TEST}.values()
    counts = Counter((one.found.scan_origin, one.patient.outcome) for one in people)
    enough = (own for own in ScanOrigin if min(counts[own, True], counts[own, False]) >= MIN_OF_EACH)
    return tuple(enough) or (max(ScanOrigin, key=lambda own: counts[own, True] + counts[own, False]),)


def scan_origin_table(analysis: Analysis) -> list[Listing]:
    """Return the headline's figures by origin, if the cohort has both."""
    rows, model = analysis.headline
    origins = np.array([one.found.scan_origin for one in analysis.admitted])
    if len(set(origins)) < 2:
        return []
    chosen = {own.value: rows & (origins == own.value) for own in ScanOrigin}
    groups = {name: (analysis.findings.table.outcome[own], model.of(own)) for name, own in chosen.items()}
    caption = "The headline's patients by how their scan was saved. A model can learn that difference."
    return [by_group("scan-origins", "Scan", caption, groups)]
