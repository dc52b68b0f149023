"""One study's result as a page that needs no network and runs no script."""

from collections import defaultdict

from neurorad.core.clinical import clinical_values
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import Features, Result
from neurorad.core.study import Clinical
from neurorad.core.volume import Volume
from neurorad.features.names import FEATURES
from neurorad.report.explanation import explain
from neurorad.report.overlays import overlays
from neurorad.report.page import render

TITLE = "FLAIR lesion report"

_FAMILIES = {
    "firstorder": "Intensity",
    "shape": "Shape",
    "location": "Location",
    "glcm": "Co-occurrence (GLCM)",
    "glrlm": "Run length (GLRLM)",
    "glszm": "Size zone (GLSZM)",
    "ngtdm": "Neighbourhood (NGTDM)",
    "wavelet": "Wavelet",
}


def render_report(
    result: Result,
    image: Volume,
    model: ModelInfo | None = None,
    title: str = TITLE,
    synthetic: bool = False,
    clinical: Clinical | None = None,
) -> str:
    """Return the HTML report of `result`, whose mask lies on the grid of `image`.

    `model` adds its population and measured figures. With `clinical` too, the values that were
    sent with the study appear beside their contributions; a Result does not keep them.
    """
    variables = model.clinical if model else ()
    given, _ = clinical_values(variables, clinical or {})
    return render(
        "study.html",
        title=title,
        synthetic=synthetic,
        result=result,
        model=model,
        stored=image.geometry,
        axial=image.geometry.axial(),
        overlays=overlays(image, result.mask),
        explanation=result.risk and explain(result.risk),
        values={**result.features, **given},
        means=model.training_mean if model else {},
        units={entry.name: entry.unit for entry in FEATURES}
        | {entry.name: entry.unit for entry in variables},
        definitions={feature.name: feature.definition for feature in FEATURES},
        families=_by_family(result.features),
    )


def _by_family(features: Features) -> dict[str, list[str]]:
    """Return feature names under their family's heading; nothing if no feature has a value."""
    if all(value is None for value in features.values()):
        return {}
    families = defaultdict(list)
    for name in features:
        prefix = name.partition("_")[0]
        families[_FAMILIES.get(prefix, prefix)].append(name)
    return families
