"""Training a classifier on a cohort's outcomes, and measuring it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from neurorad.classification.classifier import CLASSIFIER_FILE, classify, input_row
from neurorad.core.bundle import Bundle
from neurorad.core.clinical import clinical_values, missing_values
from neurorad.core.errors import InputError
from neurorad.core.manifest import ClassifierSettings, Figure
from neurorad.core.result import Features, Risk, Status
from neurorad.core.volume import MaskOrigin
from neurorad.evaluation.discrimination import youden_threshold
from neurorad.evaluation.figures import auc_figure, share_figure
from neurorad.features.names import FEATURE_NAMES, LOCATION_NAMES, RADIOMIC_NAMES
from neurorad.model import Model
from neurorad.training.classifier import Table, fit_classifier, out_of_fold
from neurorad.training.export import to_onnx, write_network
from neurorad.training.patients import Patient, first_left_out
from neurorad.training.recipe import ClassifierRecipe
from neurorad.training.split import Part

_WITHHELD_SHARE = 0.01
_MIN_TESTED = 3  # of each outcome; fewer give no figure, and so open no mask origin
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Measured:
    """A patient who passed the checks that serving applies."""

    patient: Patient
    features: Features
    clinical: dict[str, float]


def train_classifier(
    patients: Sequence[Patient], bundle: Bundle, recipe: ClassifierRecipe, seed: int
) -> tuple[Bundle, list[Figure]]:
    """Add a classifier to `bundle`, and return it with its figures, the headline AUC first.

    It learns from drawn masks if the cohort has any, and from predicted ones otherwise. Test patients
    affect no weight, threshold or limit.
    """
    model = Model(bundle)
    origin = MaskOrigin.DRAWN if any(patient.case.mask for patient in patients) else MaskOrigin.PREDICTED
    _log.info("Measuring %d patients on %s masks.", len(patients), origin)
    measured = []
    for patient in patients:
        with patient.leave_out_on_error():
            if origin == MaskOrigin.PREDICTED and patient.seen_by_segmenter:
                raise InputError(
                    "The segmenter saw this patient, or has no segmenter-split.csv beside it to say; "
                    "its mask may be better than a new patient's."
                )
            measured.append(_measure(patient, model, recipe, origin))

    inputs = (*FEATURE_NAMES, *(variable.name for variable in recipe.clinical))
    table = Table(
        np.array([input_row(inputs, one.features, one.clinical) for one in measured]),
        np.array([one.patient.outcome for one in measured], np.bool_),
        (len(RADIOMIC_NAMES), len(LOCATION_NAMES), len(recipe.clinical)),
    )
    parts = np.array([one.patient.part for one in measured], str)
    _require_enough(table.rows(parts != Part.TEST), recipe, patients, parts)

    _log.info("Fitting and cross-validating on %d patients.", len(measured))
    network = fit_classifier(
        table.rows(parts == Part.TRAIN), table.rows(parts == Part.VALIDATION), recipe, seed
    )
    development = table.rows(parts != Part.TEST)
    risks, outlier_scores = out_of_fold(development, recipe, seed)
    settings = ClassifierSettings(
        outcome=recipe.outcome,
        inputs=inputs,
        clinical=recipe.clinical,
        training_mean=network.standardise.mean.tolist(),
        threshold=youden_threshold(risks[:, development.outcome], risks[:, ~development.outcome]),
        outlier_limit=float(np.quantile(outlier_scores, 1 - _WITHHELD_SHARE)),
        origins=(origin,),
    )
    onnx = to_onnx(network, torch.from_numpy(table.inputs[:2]), "inputs", (0,), ["logit", "outlier_score"])
    write_network(bundle.folder / CLASSIFIER_FILE, onnx, network.state_dict())
    served = Bundle.seal(bundle.folder, bundle.manifest.model_copy(update={"classifier": settings}))

    risks, _ = out_of_fold(table, recipe, seed)
    for one, risk in zip(measured, risks.mean(axis=0).tolist(), strict=True):
        one.patient.results["out_of_fold_probability"] = risk
    who = f"all patients, {recipe.repeats} x {recipe.folds}-fold nested cross-validation"
    figures = [
        auc_figure(f"AUC, {origin} masks", who, table.outcome, risks),
        *_test_figures(measured, served, origin, ""),
    ]

    if origin == MaskOrigin.DRAWN:
        unseen = [
            one.patient
            for one in measured
            if one.patient.part == Part.TEST and not one.patient.seen_by_segmenter
        ]
        if predicted := _test_figures(
            _remeasured(unseen, model, recipe), served, MaskOrigin.PREDICTED, "predicted_mask_"
        ):
            figures += predicted
            settings = settings.model_copy(update={"origins": tuple(MaskOrigin)})
    return Bundle.seal(bundle.folder, bundle.manifest.model_copy(update={"classifier": settings})), figures


def _measure(patient: Patient, model: Model, recipe: ClassifierRecipe, origin: MaskOrigin) -> Measured:
    if patient.outcome is None:
        raise InputError("The outcome is blank.")
    clinical, _ = clinical_values(recipe.clinical, patient.case.values)
    result = model.predict(
        patient.case.require("flair"),
        patient.case.require("mask") if origin == MaskOrigin.DRAWN else None,
        spacing=patient.case.layout.spacing_mm,
        slice_order=patient.case.layout.slice_order,
    )
    doubts = [message for message in result.messages if message not in result.notes]
    if reasons := [*doubts, *missing_values(recipe.clinical, clinical)]:
        raise InputError(" ".join(reasons))
    return Measured(patient, result.features, clinical)


def _remeasured(patients: Sequence[Patient], model: Model, recipe: ClassifierRecipe) -> list[Measured]:
    measured = []
    for patient in patients:
        try:
            measured.append(_measure(patient, model, recipe, MaskOrigin.PREDICTED))
        except InputError:
            # Every other check passed on the drawn mask.
            patient.results["predicted_mask_status"] = Status.NO_LESION
    return measured


def _test_figures(
    measured: Sequence[Measured], bundle: Bundle, origin: MaskOrigin, prefix: str
) -> list[Figure]:
    """Note what the bundle serves each patient, and return figures on the test patients given a risk."""
    tested = []
    for one in measured:
        answer = classify(bundle, one.features, one.clinical)
        risk = answer if isinstance(answer, Risk) else None
        one.patient.results[f"{prefix}status"] = Status.OK if risk else Status.RISK_WITHHELD
        one.patient.results[f"{prefix}probability"] = risk.probability if risk else None
        if risk and one.patient.part == Part.TEST:
            tested.append((one.patient.outcome, risk))
    outcome = np.array([truth for truth, _ in tested], np.bool_)
    if min(outcome.sum(), (~outcome).sum()) < _MIN_TESTED:
        return []
    positive = np.array([risk.positive for _, risk in tested])
    return [
        auc_figure(
            f"AUC, {origin} masks",
            "test patients",
            outcome,
            np.array([risk.probability for _, risk in tested]),
        ),
        share_figure(f"Sensitivity, {origin} masks", "positive test patients", positive[outcome]),
        share_figure(f"Specificity, {origin} masks", "negative test patients", ~positive[~outcome]),
    ]


def _require_enough(
    development: Table, recipe: ClassifierRecipe, patients: Sequence[Patient], parts: NDArray[np.str_]
) -> None:
    positives, negatives = int(development.outcome.sum()), int((~development.outcome).sum())
    needed = max(5, recipe.folds)
    if min(positives, negatives) < needed or Part.VALIDATION not in parts or np.sum(parts == Part.TRAIN) < 2:
        raise InputError(
            f"Outside the test set the cohort has {positives} usable positives and {negatives} negatives; "
            f"a classifier needs {needed} of each, in both training and validation.{first_left_out(patients)}"
        )
