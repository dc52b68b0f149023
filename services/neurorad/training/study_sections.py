"""The report's sections about a study of any candidates."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from neurorad.core.manifest import Figure
from neurorad.evaluation.document import Block, Listing, Plot, Section
from neurorad.evaluation.importance import BACKGROUND, PERMUTATIONS
from neurorad.evaluation.plots import training_plot
from neurorad.evaluation.sections import Scored, cautions, comparison, with_interval
from neurorad.training.analysis import ENOUGH_TEST_PATIENTS, NESTED, Analysis
from neurorad.training.cohort_sections import by_site, figures_table, flow, site_caution
from neurorad.training.patients import Patient
from neurorad.training.split import Part
from neurorad.training.study import WITHHELD_SHARE


def summary(analysis: Analysis, figures: Sequence[Figure]) -> Section:
    """Return the headline, which is `figures[0]`, with what it cannot support."""
    rows, _ = analysis.headline
    chosen, tested = analysis.findings.chosen.candidate, int(analysis.among(Part.TEST).sum())
    why = (
        f"It was measured on the {tested} test patients."
        if analysis.test_set_leads
        else f"It comes from nested cross-validation of {rows.sum()} patients, because one split with "
        f"{tested} test patients (under {ENOUGH_TEST_PATIENTS}) gives an AUC that is mostly luck."
    )
    text = (
        f"The bundle holds model {chosen.name}, {chosen.description}. It predicts: "
        f"{analysis.settings.outcome}. The AUC, with its 95% interval, is {with_interval(figures[0])}. {why}"
    )
    warnings = cautions(figures[0], analysis.findings.table.outcome[rows])
    warnings += site_caution([one.patient for one in analysis.admitted])
    return Section("Summary", [text, *warnings, figures_table(figures)])


def study_flow(analysis: Analysis, patients: Sequence[Patient]) -> Section:
    admitted = [one.patient for one in analysis.admitted]
    groups = {
        f"{name} set": [one for one in admitted if one.part == part]
        for name, part in zip(("Training", "Validation", "Test"), Part, strict=True)
        if part in analysis.findings.table.part
    }
    withheld = [one for one, risk in zip(admitted, analysis.served, strict=True) if np.isnan(risk)]
    return flow(patients, groups | {"Of all those, risk withheld by the bundle": withheld})


def model_sections(analysis: Analysis, on_the_split: Sequence[Scored] = ()) -> list[Section]:
    """Return the choice of model and the comparisons.

    `on_the_split` are further models, fitted once on the training patients, with a risk for each row.
    """
    findings, table = analysis.findings, analysis.findings.table
    choices, first = Counter(findings.choices), table.first_scans
    rows = [
        {
            "Model": name + " (in the bundle)" * (trial is findings.chosen),
            "What it is": trial.candidate.description,
            "Development AUC": f"{trial.development_auc:.3f}",
            "Chosen in outer folds": f"{choices[name]} of {len(findings.choices)}"
            if trial.candidate.eligible
            else "not eligible",
        }
        for name, trial in findings.trials.items()
    ]
    choosing = sum(trial.candidate.eligible for trial in findings.trials.values()) > 1
    caption = "The models. The development AUC is out of fold among the patients outside the test set. " + (
        "It decides the choice, so it flatters the winner."
        if choosing
        else "The choice was fixed in advance."
    )
    models: list[Block] = [Listing("models", caption, rows)]
    if curves := {
        f"Model {name}": one.classifier.curves
        for name, one in findings.trials.items()
        if one.classifier.curves
    }:
        caption = "Training on the split. Each network keeps the weights of its lowest validation loss."
        models.append(Plot("training-curves", caption, training_plot(curves)))

    folded = [Scored(name, trial.out_of_fold) for name, trial in findings.trials.items()]
    if choosing:
        folded.append(Scored(NESTED, findings.nested))
    compared = comparison(
        "cross-validation", "cross-validation", table.outcome[first], [one.of(first) for one in folded]
    )
    sections = [Section("Models", models), Section("Cross-validation", compared)]
    for part, remark in (
        (Part.TEST, "These patients affected no weight, threshold or choice."),
        (
            Part.VALIDATION,
            "These patients set stopping points and helped to set thresholds, so the figures flatter.",
        ),
    ):
        if (own := analysis.among(part)).any():
            scored = [one.of(own) for one in (*analysis.on_the_split, *on_the_split)]
            blocks = comparison(part, f"the {part} set", table.outcome[own], scored, brief=part != Part.TEST)
            sections.append(Section(f"{part.capitalize()} set", [remark, *blocks]))
    return sections


def site_table(analysis: Analysis) -> Listing:
    rows, model = analysis.headline
    patients = [one.patient for one, counts in zip(analysis.admitted, rows, strict=True) if counts]
    caption = (
        "The headline's patients by site. Sites are mixed in training, so this is no external validation."
    )
    return by_site(patients, analysis.findings.table.outcome[rows], model.of(rows), caption)


def methods(analysis: Analysis, measuring: str, fitting: str) -> Section:
    """Return the methods paragraph, around a pipeline's own sentences on features and on fitting."""
    findings, settings = analysis.findings, analysis.settings
    parts = Counter(findings.table.part[findings.table.first_scans].tolist())
    eligible = [name for name, trial in findings.trials.items() if trial.candidate.eligible]
    folds = f"{settings.repeats} x {settings.folds}-fold stratified cross-validation"
    choice = (
        f"Of models {', '.join(eligible)}, the one with the highest AUC in {folds} among training and "
        f"validation patients was kept (model {findings.chosen.candidate.name}). The procedure was assessed "
        "by the same cross-validation of all patients, with the choice repeated by "
        f"{settings.inner_folds}-fold cross-validation inside each fold."
        if len(eligible) > 1
        else f"Model {eligible[0]} was fixed in advance, and assessed by {folds} of all patients."
    )
    clinical = ", ".join(one.name + f" ({one.unit})" * bool(one.unit) for one in settings.clinical) or "none"
    sentences = [
        f"The analysis used neurorad with seed {analysis.seed}.",
        measuring,
        f"The clinical inputs were: {clinical}."
        + " Patients who lacked a required one were left out."
        * any(not one.optional for one in settings.clinical),
        f"Patients were split into {parts[Part.TRAIN]} for training"
        + f", {parts[Part.VALIDATION]} for validation" * bool(parts[Part.VALIDATION])
        + f" and {parts[Part.TEST]} for testing, with all scans of a patient on one side of every split and "
        "fold.",
        "The models were "
        + "; ".join(f"{name}, {one.candidate.description}" for name, one in findings.trials.items())
        + ".",
        "Median imputation, z-scores and every other fitted step used only each fold's training patients.",
        fitting,
        choice,
        "Thresholds maximised Youden's index in out-of-fold predictions of the non-test patients, "
        f"which also set the outlier limit to withhold {WITHHELD_SHARE:.0%} of risks; withheld patients are "
        "outside the test and validation figures, and inside those of cross-validation.",
        "AUCs have percentile intervals from 1,000 bootstrap resamples within each outcome, pooled over any "
        "repeats (an AUC of 1 has an exact binomial limit), and were compared by DeLong's test.",
        "Calibration was assessed by the Brier score, "
        "intercept and slope, and clinical value by decision curves at thresholds from 0.01 to 0.99.",
        f"Inputs were ranked by permutation SHAP against up to {BACKGROUND} training patients, and by the "
        f"out-of-fold AUC lost in {PERMUTATIONS} permutations.",
    ]
    return Section("Methods", [" ".join(sentences)])
