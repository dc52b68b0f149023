"""The report's sections about a RadScore: what it is, what it adds, and how much its own fit flatters it."""

import logging
from collections import Counter, defaultdict
from dataclasses import asdict
from itertools import compress

import numpy as np
from threadpoolctl import threadpool_limits

from neurorad.core.errors import InputError
from neurorad.core.regions import Regions
from neurorad.core.variable import Variable
from neurorad.evaluation.brain_picture import brain_picture
from neurorad.evaluation.discrimination import auc, delong
from neurorad.evaluation.document import Block, Caution, Listing, Plot, Section
from neurorad.evaluation.figures import auc_figure
from neurorad.evaluation.group_tables import feature_table, p_text
from neurorad.evaluation.logistic import Floats, with_intercept
from neurorad.evaluation.nomogram import Nomogram, nomogram_plot
from neurorad.evaluation.optimism import optimism, resamples
from neurorad.evaluation.sections import Outcome, counted, enough, with_interval
from neurorad.features.regional import map_of
from neurorad.formats.variables import Sheet
from neurorad.training.analysis import Analysis
from neurorad.training.recipe import SelectionRecipe
from neurorad.training.selection import MIN_OF_EACH, fit_radscore, logistic_weights, select
from neurorad.training.split import Part
from neurorad.training.table import Rows, Table

_STEPS = ("Candidates", "Missingness", "Variance", "Correlation", "Mann-Whitney", "Elastic net", "Kept")
_MOST_REGIONS = 20
_MEASURED_MOTION = "mean_fd_jenkinson_mm"
_log = logging.getLogger(__name__)


def radscore_section(analysis: Analysis, settings: SelectionRecipe, regions: Regions) -> Section:
    """Return the selection's counts, the formula, the regions, the nomogram and the groups' scores."""
    findings, training = analysis.findings, _training(analysis)
    model, counts = findings.chosen.classifier, []
    for name, trial in findings.trials.items():
        if name != "clinical":
            found = select(training.columns(trial.candidate.inputs), settings.selection, analysis.seed)
            left = (len(trial.candidate.inputs), *found.left, len(found.names))
            penalty = {"C": f"{found.c:.3g}", "L1 ratio": f"{found.l1_ratio:g}"}
            counts.append({"Model": name} | dict(zip(_STEPS, left, strict=True)) | penalty)

    weights, intercept = (one.detach().double().numpy().ravel() for one in model.head.parameters())
    scaling = model.standardise
    median, mean, spread = (one.double().numpy() for one in (scaling.median, scaling.mean, scaling.spread))
    folds = findings.chosen.first_repeat
    kept = Counter(name for fold, _ in folds for name in fold.inputs)
    formula: list[dict[str, object]] = [{"Input": "Intercept", "Coefficient": f"{intercept[0]:.5f}"}]
    notes = defaultdict(list)
    for at in np.argsort(-np.abs(weights)):
        name = model.inputs[at]
        numbers = {"Mean": mean[at], "SD": spread[at], "Median": median[at]}
        formula.append(
            {"Input": name, "Coefficient": f"{weights[at]:.5f}"}
            | {heading: f"{value:.6g}" for heading, value in numbers.items()}
            | {"Also kept in folds": f"{kept[name]} of {len(folds)}"}
        )
        if (kind := map_of(name)) and (parts := name.removeprefix(f"{kind}_").rpartition("_"))[
            0
        ] in regions.names:
            notes[parts[0]].append(f"{kind} {parts[2]}  {weights[at]:+.2f}".replace("-", "\N{MINUS SIGN}"))

    inputs = training.columns(model.inputs).inputs.astype(np.float64)
    nomogram = Nomogram.of(intercept[0] - (weights / spread) @ mean, weights / spread, inputs)
    blocks: list[Block] = [
        Listing("selection", "Inputs left after each step of the selection, in the training set.", counts),
        Listing(
            "radscore",
            "The RadScore is the intercept plus each coefficient times (value \N{MINUS SIGN} mean) / SD, "
            "with the median for a missing value. The risk is 1 / (1 + exp(\N{MINUS SIGN}RadScore)). An "
            "input that few folds of the cross-validation also kept may be here by chance.",
            formula,
        ),
        Plot(
            "regions",
            "The regions of the selected features on the MNI template, strongest first, with their "
            "coefficients.",
            brain_picture(regions, dict(list(notes.items())[:_MOST_REGIONS])),
        )
        if notes
        else Caution("The selection kept no imaging feature, so the model uses clinical values alone."),
        Plot(
            "nomogram",
            "The bundle's model as a nomogram, over the training set's ranges. Read each input's points "
            "off the top scale, add them up, and read the risk below the total.",
            nomogram_plot(nomogram, model.inputs, inputs),
        ),
        *_between_groups(analysis, settings.adjust_for),
    ]
    return Section("RadScore", blocks)


def added_value(analysis: Analysis) -> Section:
    """Return the paper's DeLong tests: against the clinical model, and with a covariate forced in."""
    findings, tested = analysis.findings, analysis.among(Part.TEST)
    outcome, chosen, trials = findings.table.outcome[tested], findings.chosen, findings.trials
    if "clinical" not in trials or not enough(outcome):
        return Section("Imaging and clinical values", [])
    baseline, training = trials["clinical"], _training(analysis)
    against = [
        {"Model": name} | _against(outcome, trial.risk[tested], baseline.risk[tested], "Clinical AUC")
        for name, trial in trials.items()
        if trial is not baseline
    ]
    added = []
    for name in baseline.candidate.inputs:
        if name not in chosen.classifier.inputs:
            risk = fit_radscore(training.columns([*chosen.classifier.inputs, name])).score(findings.table)[0]
            added.append(
                {"Added": name} | _against(outcome, risk[tested], chosen.risk[tested], "AUC without")
            )
    where = f"in the test set, {counted(outcome)}, by DeLong's test"
    blocks: list[Block] = [
        Listing("against-clinical", f"Each model against the clinical one {where}.", against),
        Listing(
            "added-covariate",
            "Sensitivity analysis: the bundle's model refitted with each clinical variable that the "
            f"selection left out, without selecting again, {where}.",
            added,
        ),
    ]
    return Section("Imaging and clinical values", blocks)


def beside_the_clinical_model(analysis: Analysis) -> list[Block]:
    """Return, for the summary, what the clinical values reach alone on the headline's patients."""
    (rows, model), baseline = analysis.headline, analysis.findings.trials.get("clinical")
    if baseline is None:
        return []
    outcome = analysis.findings.table.outcome[rows]
    risk = (baseline.risk if analysis.test_set_leads else baseline.out_of_fold)[..., rows]
    text = f"The clinical values alone reach {with_interval(auc_figure('', '', outcome, risk))}."
    repeats = zip(np.atleast_2d(model.risk[..., rows]), np.atleast_2d(risk), strict=True)
    if np.median([delong(outcome, *pair).low for pair in repeats]) > 0:
        return [text]
    return [Caution(f"{text} This cohort does not show that imaging adds to them.")]


@threadpool_limits.wrap(1)  # type: ignore[untyped-decorator]
def internal_validation(analysis: Analysis, settings: SelectionRecipe) -> tuple[Section, dict[str, object]]:
    """Return the bundle's bootstrap optimism, the paper's way and with the selection repeated."""
    _log.info("Bootstrapping the optimism.")
    chosen, training = analysis.findings.chosen, _training(analysis)
    training = training.rows(training.first_scans).columns(chosen.candidate.inputs)
    outcome, final = training.outcome, training.columns(chosen.classifier.inputs)
    design = with_intercept(chosen.classifier.z_scores(final.inputs).numpy())

    def refit(rows: Rows) -> Floats:
        return design @ logistic_weights(design[rows], outcome[rows])

    def reselect(rows: Rows) -> Floats:
        # Copies of a patient keep their label, so the search never tests on one that it has learnt.
        names = select(training.rows(rows), settings.selection, analysis.seed).names
        return fit_radscore(training.rows(rows).columns(names)).logits(training.columns(names).inputs)

    ways = {
        "final_model": ("The paper's: only the final inputs are refitted", refit, settings.bootstraps),
        "whole_chain": ("The selection is repeated too", reselect, settings.selection_bootstraps),
    }
    apparent, rows, values = chosen.classifier.logits(final.inputs), [], dict[str, object]()
    for key, (label, fit, count) in ways.items():
        draws = list(resamples(outcome, count, MIN_OF_EACH, np.random.default_rng(analysis.seed)))
        if draws:
            found = optimism(fit, apparent, outcome, draws)
            values[key] = asdict(found)
            slope = "no finite fit" if found.corrected_slope is None else f"{found.corrected_slope:z.2f}"
            rows.append(
                {"Method": label, "Resamples": len(draws), "Apparent AUC": f"{found.apparent_auc:.3f}"}
                | {"Optimism": f"{found.apparent_auc - found.corrected_auc:z.3f}"}
                | {"Corrected AUC": f"{found.corrected_auc:.3f}", "Slope": slope}
                | {"Brier score": f"{found.corrected_brier:.3f}"}
            )
    caution = Caution(
        "Do not quote these as the model's performance. The paper's method ignores that the inputs were "
        "selected on these patients, and gives well over 0.5 on noise. Repeating the selection removes "
        "only part of that."
    )
    caption = f"Bootstrap optimism in the training set, {counted(outcome)}, with the corrected calibration."
    return Section("Optimism", [caution, Listing("optimism", caption, rows)] if rows else []), values


def _training(analysis: Analysis) -> Table:
    table = analysis.findings.table
    return table.rows(table.part == Part.TRAIN)


def _against(outcome: Outcome, risk: Floats, other: Floats, heading: str) -> dict[str, object]:
    test = delong(outcome, risk, other)
    areas = (f"{auc(one[outcome], one[~outcome]):.3f}" for one in (risk, other))
    difference = f"{test.value:z.3f} ({test.low:z.2f} to {test.high:z.2f})".replace("-", "\N{MINUS SIGN}")
    return dict(zip(("AUC", heading), areas, strict=True)) | {
        "Difference (95% CI)": difference,
        "p": p_text(test.p),
    }


def _between_groups(analysis: Analysis, covariate: str) -> list[Block]:
    """Compare the RadScore and its inputs in the test set: elsewhere they were chosen for differing."""
    tested, model = analysis.among(Part.TEST), analysis.findings.chosen.classifier
    table = analysis.findings.table.rows(tested).columns(model.inputs)
    if not enough(table.outcome):
        return []
    variables = [Variable("RadScore", model.logits(table.inputs))]
    variables += [
        Variable(name, values)
        for name, values in zip(table.names, table.inputs.T.astype(float), strict=True)
        if map_of(name)
    ]
    patients = list(compress(analysis.admitted, tested))
    if covariate.casefold() not in patients[0].patient.case.values and patients[0].found.motion:
        covariate = _MEASURED_MOTION
    cells = [
        str({**one.patient.case.values, **one.found.motion}.get(covariate.casefold(), "")) for one in patients
    ]
    try:
        covariates, unadjusted = (
            [Sheet({covariate: cells}, list(range(1, len(cells) + 1))).variable(covariate)],
            [],
        )
    except InputError:
        covariates, unadjusted = (
            [],
            [Caution(f"This is not adjusted for {covariate}: the test set has no usable values.")],
        )
    found = feature_table(variables, table.outcome, ("Negative", "Positive"), covariates)
    caption = f"The RadScore and its features between the groups, in the test set. {found.method}"
    return [Listing("radscore-groups", caption, found.rows), *unadjusted, *map(Caution, found.warnings)]
