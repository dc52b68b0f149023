"""An explained risk from features and clinical values."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from neurorad.classification.shapley import contributions, walks
from neurorad.core.bundle import Bundle
from neurorad.core.errors import InputError
from neurorad.core.onnx import Runtime, open_session
from neurorad.core.result import Features, Risk, Withheld

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

CLASSIFIER_FILE = "classifier.onnx"


def classify(bundle: Bundle, features: Features, clinical: Mapping[str, float]) -> Risk | Withheld:
    """Return the risk and each input's contribution in log-odds, unless the patient is an outlier.

    An undefined feature or an absent clinical value takes the training median.
    """
    settings = bundle.manifest.classifier
    if settings is None:
        raise InputError(f"Model {bundle.name} has no classifier.")
    patient = input_row(settings.inputs, features, clinical)
    rows = walks(np.array(settings.training_mean, np.float32), patient)
    walked, outlier_scores = _session(bundle).run(None, {"inputs": rows})
    if not outlier_scores[1] <= settings.outlier_limit:
        who, what = ("person", "maps") if bundle.manifest.networks else ("lesion", "scan and the mask")
        return Withheld(
            (
                f"This {who} is unlike those that the model was trained on (outlier score "
                f"{outlier_scores[1]:.2f}, limit {settings.outlier_limit:.2f}); check the {what}.",
            )
        )
    shares = zip(
        settings.inputs, contributions(walked.astype(np.float64), len(patient)).tolist(), strict=True
    )
    return Risk(
        outcome=settings.outcome,
        probability=float(np.exp(-np.logaddexp(0, -float(walked[1])))),
        threshold=settings.threshold,
        baseline=float(walked[0]),
        contributions=dict(sorted(shares, key=lambda share: -abs(share[1]))),
    )


def logits(bundle: Bundle, rows: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the classifier's logit for each row of (..., input), with no check."""
    flat, _ = _session(bundle).run(None, {"inputs": rows.reshape(-1, rows.shape[-1])})
    return np.asarray(flat, np.float64).reshape(rows.shape[:-1])


def input_row(
    inputs: Sequence[str], features: Features, clinical: Mapping[str, float]
) -> NDArray[np.float32]:
    """Return the named values in the network's order, with NaN for those that are missing."""
    values = {**features, **clinical}
    return np.array([values.get(name) for name in inputs], np.float32)


@lru_cache(maxsize=8)
def _session(bundle: Bundle) -> "InferenceSession":
    # The network is too small to gain from a GPU or a second thread.
    return open_session(bundle.read(CLASSIFIER_FILE), Runtime("cpu", threads=1))
