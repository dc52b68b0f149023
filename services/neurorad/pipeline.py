"""The chain of four stages, written once for the Python API, training and the gateway."""

from collections.abc import Awaitable, Mapping
from math import prod
from time import perf_counter
from typing import Protocol, TypeVar

import numpy as np

from neurorad.core.bundle import Bundle
from neurorad.core.clinical import clinical_values, missing_values
from neurorad.core.result import Features, Measurements, ModelId, Result, Risk, Status, Withheld
from neurorad.core.scan import Scan
from neurorad.core.study import Clinical, Study
from neurorad.core.volume import Mask
from neurorad.features.names import FEATURES

Answer = TypeVar("Answer")
_MAX_CUT_MM2 = 300.0


class Stages(Protocol):
    """The four stages, in this process or behind gRPC. The bundle pins one model through all of them."""

    async def preprocess(self, bundle: Bundle, study: Study) -> Scan: ...

    async def segment(self, bundle: Bundle, scan: Scan) -> Mask: ...

    async def measure(self, bundle: Bundle, scan: Scan, mask: Mask) -> Measurements: ...

    async def classify(
        self, bundle: Bundle, features: Features, clinical: Mapping[str, float]
    ) -> Risk | Withheld: ...


async def predict(stages: Stages, bundle: Bundle, study: Study, clinical: Clinical) -> Result:
    """Run one study through the stages. A stage with nothing to do is not called and has no timing."""
    classifier = bundle.manifest.classifier
    values, messages = clinical_values(classifier.clinical if classifier else (), clinical)
    timings_ms: dict[str, float] = {}

    async def timed(stage: str, call: Awaitable[Answer]) -> Answer:
        start = perf_counter()
        answer = await call
        timings_ms[stage] = round(1000 * (perf_counter() - start), 1)
        return answer

    scan = await timed("preprocessing", stages.preprocess(bundle, study))
    mask = scan.mask or await timed("segmentation", stages.segment(bundle, scan))
    measured = await timed("features", stages.measure(bundle, scan, mask))

    risk: Risk | None = None
    status, reasons = Status.OK, [*scan.concerns, *_cut_off(mask)]
    if measured.count == 0:
        status = Status.NO_LESION
        messages.append("The supplied mask is empty." if scan.mask else "No lesion was found.")
    elif classifier:
        reasons += missing_values(classifier.clinical, values)
        if mask.origin not in classifier.origins:
            reasons.append(f"This model was not evaluated on {mask.origin} masks.")
        if not reasons:
            match await timed("classification", stages.classify(bundle, measured.features, values)):
                case Risk() as risk:
                    pass
                case Withheld() as withheld:
                    reasons += withheld.reasons
        if reasons:
            status = Status.RISK_WITHHELD

    return Result(
        status=status,
        model=ModelId(bundle.name, bundle.digest),
        mask=mask.on(scan.source),
        volume_ml=None if scan.image.nominal else measured.volume_ml,
        count=measured.count,
        features=_without_lengths(measured.features) if scan.image.nominal else measured.features,
        risk=risk,
        messages=(*reasons, *messages, *scan.notes),
        timings_ms=timings_ms,
        notes=scan.notes,
    )


def _cut_off(mask: Mask) -> list[str]:
    """Return a reason if the lowest slice or a side of the scan cuts through a lesion."""
    voxels, spacing_mm = mask.voxels, mask.geometry.spacing_mm
    faces = (0, voxels[0]), (1, voxels[:, [0, -1]]), (2, voxels[:, :, [0, -1]])
    cut_mm2 = sum(np.count_nonzero(face) * prod(spacing_mm) / spacing_mm[axis] for axis, face in faces)
    return (
        ["A lesion runs over the edge of the scan, so part of it is missing."]
        if cut_mm2 > _MAX_CUT_MM2
        else []
    )


def _without_lengths(features: Features) -> Features:
    """Blank what would only repeat a nominal geometry: millimetres, and positions along the slices."""
    blank = {one.name for one in FEATURES if "mm" in one.unit or one.name.startswith("location_")}
    return {name: None if name in blank else value for name, value in features.items()}
