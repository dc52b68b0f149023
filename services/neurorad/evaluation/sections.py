"""The report's tables and figures about risks, for any models on any patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neurorad.core.manifest import Figure
from neurorad.evaluation.calibration import calibration, net_benefit
from neurorad.evaluation.discrimination import decisions, delong, f1
from neurorad.evaluation.document import Block, Caution, Listing, Plot
from neurorad.evaluation.figures import auc_figure, share_figure
from neurorad.evaluation.plots import DECISION_THRESHOLDS, performance_plot

MIN_OF_EACH = 3  # fewer patients of either outcome give no figure
_ENOUGH_OF_EACH = 100  # for a precise validation (Collins, Ogundimu and Altman, Stat Med 35:214, 2016)
Outcome = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Scored:
    """One model's risks: (patient), or (repeat, patient) from repeated cross-validation."""

    name: str
    risk: NDArray[np.float64]
    threshold: float | None = None  # None gives no sensitivity and the like

    def of(self, patients: NDArray[np.bool_]) -> Self:
        return replace(self, risk=self.risk[..., patients])


def enough(outcome: Outcome) -> bool:
    return bool(min(outcome.sum(), (~outcome).sum()) >= MIN_OF_EACH)


def with_interval(figure: Figure) -> str:
    """Return a figure as "0.812 (0.70 to 0.91)", on one line."""
    interval = "" if figure.low is None else f" ({figure.low:z.2f} to {figure.high:z.2f})"
    return f"{figure.value:z.3f}{interval}"


def counted(outcome: Outcome) -> str:
    return f"{len(outcome)} patients ({outcome.sum()} positive, {(~outcome).sum()} negative)"


def comparison(
    name: str, who: str, outcome: Outcome, models: Sequence[Scored], brief: bool = False
) -> list[Block]:
    """Return the performance, curves and pairwise tests of models on the same patients.

    `name` starts the files' names, and `who` names the patients in captions, as "the test set". `brief`
    leaves out the tables of net benefit and of tests.
    """
    if not enough(outcome):
        return [Caution(f"No figure is given for {who}: {counted(outcome)} are too few.")]
    where = f"{who}, {counted(outcome)}"
    repeated = any(np.atleast_2d(model.risk).shape[0] > 1 for model in models)
    blocks: list[Block] = [
        Listing(
            f"{name}-performance",
            f"Discrimination and calibration in {where}. Ideally the intercept is 0 and the slope 1."
            + " Values are means over the repeats." * repeated,
            [_performance(outcome, model) for model in models],
        ),
        Listing(
            f"{name}-thresholds",
            f"Decisions at each model's stored threshold in {who}, with Wilson's 95% intervals.",
            [
                _at_threshold(outcome, model, model.threshold)
                for model in models
                if model.threshold is not None
            ],
        ),
        Plot(
            f"{name}-curves",
            f"ROC, calibration and decision curves in {where}." + " The repeats are pooled." * repeated,
            performance_plot(outcome, {model.name: model.risk for model in models}),
        ),
        Listing(
            f"{name}-net-benefit",
            f"Net benefit at four thresholds in {who}.",
            [_benefit(outcome, one) for one in (*models, Scored("Treat all", np.ones(len(outcome))))],
        ),
        Listing(
            f"{name}-delong",
            f"DeLong's tests in {who}: the row's AUC less the column's, with its p-value, which is not "
            "adjusted for the number of comparisons." + " They use the first repeat." * repeated,
            _pairwise(outcome, models),
        ),
    ]
    return blocks[:3] if brief else blocks


def served_figures(label: str, who: str, outcome: Outcome, model: Scored) -> list[Figure]:
    """Return a bundle's AUC, sensitivity and specificity for its manifest; none for too few patients."""
    if not enough(outcome) or model.threshold is None:
        return []
    hits = decisions(outcome, model.risk >= model.threshold)
    return [
        auc_figure(f"AUC, {label}", who, outcome, model.risk),
        share_figure(f"Sensitivity, {label}", f"positive {who}", hits["Sensitivity"]),
        share_figure(f"Specificity, {label}", f"negative {who}", hits["Specificity"]),
    ]


def by_group(name: str, heading: str, caption: str, groups: Mapping[str, tuple[Outcome, Scored]]) -> Listing:
    """Return one model's figures in each group of patients, such as a site's."""
    rows = []
    for group, (outcome, model) in groups.items():
        row: dict[str, object] = {heading: group, "Patients": len(outcome), "Positive": int(outcome.sum())}
        if not enough(outcome):
            rows.append(row | {"AUC (95% CI)": "too few"})
            continue
        row |= _performance(outcome, model)
        if model.threshold is not None:
            shares = _at_threshold(outcome, model, model.threshold)
            row |= {key: shares[key] for key in ("Sensitivity", "Specificity")}
        rows.append({key: cell for key, cell in row.items() if key != "Model"})
    return Listing(name, caption, rows)


def cautions(headline: Figure, outcome: Outcome) -> list[Block]:
    """Return, in plain words, what a headline AUC on these patients cannot support."""
    said = []
    if headline.low is None or headline.low <= 0.5:
        said.append("This cohort does not show that the model beats chance: the AUC's interval reaches 0.5.")
    if (fewer := min(outcome.sum(), (~outcome).sum())) < _ENOUGH_OF_EACH:
        said.append(
            f"The cohort is too small to support a claim of clinical performance. The AUC rests on {fewer} "
            f"patients of the rarer outcome, where about {_ENOUGH_OF_EACH} are needed for a precise one. "
            "Quote the interval with the value, and do not rank models whose difference is not significant."
        )
    return [Caution(text) for text in said]


def _performance(outcome: Outcome, model: Scored) -> dict[str, object]:
    fits = [calibration(outcome, risk) for risk in np.atleast_2d(model.risk)]

    def mean(values: list[float | None], digits: int) -> str:
        return "no finite fit" if None in values else f"{np.array(values).mean():z.{digits}f}"

    return {
        "Model": model.name,
        "AUC (95% CI)": with_interval(auc_figure("", "", outcome, model.risk)),
        "Brier score": mean([fit.brier for fit in fits], 3),
        "Calibration intercept": mean([fit.in_the_large for fit in fits], 2),
        "Calibration slope": mean([fit.slope for fit in fits], 2),
    }


def _at_threshold(outcome: Outcome, model: Scored, threshold: float) -> dict[str, object]:
    positive = model.risk >= threshold
    row: dict[str, object] = {"Model": model.name, "Threshold": f"{threshold:.3f}"}
    for metric, hits in decisions(outcome, positive).items():
        share = share_figure(metric, "", hits) if len(hits) else None
        row[metric] = (
            f"{share.value:.2f} ({share.low:.2f}\N{EN DASH}{share.high:.2f})" if share else "undefined"
        )
    return row | {"F1": f"{f1(outcome, positive):.2f}"}


def _benefit(outcome: Outcome, model: Scored) -> dict[str, object]:
    thresholds = DECISION_THRESHOLDS[19::20]
    gains = net_benefit(np.resize(outcome, model.risk.size), model.risk.ravel(), thresholds)
    return {"Model": model.name} | {
        f"At {at:g}": f"{gain:z.3f}" for at, gain in zip(thresholds, gains, strict=True)
    }


def _pairwise(outcome: Outcome, models: Sequence[Scored]) -> list[dict[str, object]]:
    rows: dict[str, dict[str, object]] = {model.name: {"Model": model.name} for model in models[1:]}
    for column, row in combinations(models, 2):
        test = delong(outcome, *(np.atleast_2d(model.risk)[0] for model in (row, column)))
        p = "undefined" if test.p is None else "< 0.001" if test.p < 0.001 else f"= {test.p:.3f}"
        rows[row.name][column.name] = f"{test.value:z.2f} (p {p})"
    return list(rows.values())
