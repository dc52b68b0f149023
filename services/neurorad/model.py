"""Running a bundle in this process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from neurorad import pipeline
from neurorad.classification.classifier import classify
from neurorad.core.bundle import DEFAULT_MODEL, MANIFEST, Bundle, ModelStore
from neurorad.core.layout import Layout, Spacing
from neurorad.core.onnx import Device, Runtime
from neurorad.core.result import Features, Measurements, Result, Risk, Withheld
from neurorad.core.scan import Scan
from neurorad.core.study import Clinical, ImageSource, Study
from neurorad.core.volume import Mask
from neurorad.features.measure import measure
from neurorad.preprocessing.prepare import preprocess
from neurorad.segmentation.segmenter import segment


@dataclass(frozen=True)
class LocalStages:
    """The functions that the four services call, without the services."""

    runtime: Runtime

    async def preprocess(self, bundle: Bundle, study: Study) -> Scan:
        return preprocess(bundle, study)

    async def segment(self, bundle: Bundle, scan: Scan) -> Mask:
        return segment(bundle, scan, self.runtime)

    async def measure(self, bundle: Bundle, scan: Scan, mask: Mask) -> Measurements:
        return measure(scan, mask, bundle.manifest.features)

    async def classify(
        self, bundle: Bundle, features: Features, clinical: Mapping[str, float]
    ) -> Risk | Withheld:
        return classify(bundle, features, clinical)


@dataclass(frozen=True)
class Model:
    """A bundle, ready to predict. Several threads may share one."""

    bundle: Bundle
    runtime: Runtime = field(default_factory=Runtime)

    def predict(
        self,
        flair: ImageSource,
        mask: "ImageSource | None" = None,
        clinical: Clinical | None = None,
        *,
        spacing: Spacing = None,
        slice_order: str | None = None,
    ) -> Result:
        """Return the mask, features and risk of one scan. A supplied `mask` takes the segmenter's place.

        `spacing` and `slice_order` describe pictures, as for `neurorad.read`.
        """
        study = Study(flair, mask, Layout.parse(spacing, slice_order))
        chain = pipeline.predict(
            LocalStages(self.runtime), self.bundle, study, {} if clinical is None else clinical
        )
        # Local stages never wait, so one step ends the chain. With no event loop, this works in a notebook's.
        try:
            chain.send(None)
        except StopIteration as finished:
            result: Result = finished.value
            return result
        raise RuntimeError("A local stage waited on an event loop.")


def load_model(
    model: str | PathLike[str] = DEFAULT_MODEL, device: Device = "auto", threads: int = 0
) -> Model:
    """Return a model from a bundle's folder, from the output folder of `neurorad train`, or by name.

    `device="cuda"` fails rather than falling back to the CPU; `threads=0` uses every core.
    """
    runtime = Runtime(device, threads)
    for folder in (Path(model), Path(model, "model")):
        if (folder / MANIFEST).is_file():
            return Model(Bundle.open(folder), runtime)
    return Model(ModelStore().by_name(str(model)), runtime)
