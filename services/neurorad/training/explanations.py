"""SHAP and permutation importance for a study's models."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from neurorad.evaluation.document import Listing, Plot, Section
from neurorad.evaluation.importance import (
    BACKGROUND,
    CLUSTERED,
    EXPLAINED,
    PERMUTATIONS,
    correlated,
    permutation_importance,
    shap_values,
)
from neurorad.evaluation.plots import TOP_INPUTS, Explained, beeswarm_plot, importance_plot
from neurorad.training.split import Part
from neurorad.training.study import Findings, Trial
from neurorad.training.table import Table

Floats = NDArray[np.float64]
Row = dict[str, str]
_TOP_CLUSTERS = 4


def explanations(findings: Findings, sources: Mapping[str, Sequence[str]], seed: int) -> Section:
    """Return the report's section. `sources` names groups of inputs, which are also shuffled together."""
    table, rng = findings.table, np.random.default_rng(seed)
    shap, single, by_source, by_input, by_cluster = {}, {}, [], list[Row](), list[Row]()
    for name, trial in findings.trials.items():
        if not trial.candidate.explained and trial is not findings.chosen:
            continue
        inputs = trial.candidate.inputs
        shap[f"Model {name}"] = explained = shap_of(trial, table, rng)
        used = set(trial.classifier.inputs).union(*(model.inputs for model, _ in trial.first_repeat))
        alone = {one: [one] for one in inputs if one in used}
        single[f"Model {name}"] = lost = importance_of(trial, table, alone, rng)
        by_input += [{"Model": name, "Inputs": one, **sizes} for one, sizes in ranked(explained, lost, alone)]

        clusters = clusters_of(table, inputs)
        lost = importance_of(trial, table, clusters, rng)
        by_cluster += [
            {"Model": name, "Inputs": _listed(clusters[one]), **sizes}
            for one, sizes in ranked(explained, lost, clusters)[:_TOP_CLUSTERS]
        ]
        groups = {key: own for key, names in sources.items() if (own := sorted(set(names) & set(inputs)))}
        lost = importance_of(trial, table, groups, rng)
        by_source.append({"Model": name} | {key: _with_spread(values) for key, values in lost.items()})

    by_input.sort(key=lambda row: row["Model"] != findings.chosen.candidate.name)
    spread = f"mean and SD of {PERMUTATIONS} permutations"
    return Section(
        "Explanations",
        [
            "These show what a model leans on, which need not be a cause, and is noise in a model that does "
            "no better than chance. Correlated features share their credit, so each alone looks small.",
            Listing(
                "importance-by-source",
                f"Out-of-fold AUC lost when all inputs of a source are shuffled together: {spread}.",
                by_source,
            ),
            Listing(
                "importance-by-cluster",
                f"Each model's leading clusters of inputs, whose mean rank correlation is {CLUSTERED:g} or "
                "more in size. A cluster's SHAP values are summed, and its inputs are shuffled together.",
                by_cluster,
            ),
            Plot(
                "shap",
                f"SHAP values of up to {TOP_INPUTS} leading inputs in {len(explained.shap)} patients, "
                f"held-out ones first, against up to {BACKGROUND} training patients. Grey marks a missing "
                "value.",
                beeswarm_plot(shap),
            ),
            Plot(
                "permutation-importance",
                f"Out-of-fold AUC lost when one input is shuffled: {spread}.",
                importance_plot(single),
            ),
            Listing(
                "importance", "Single inputs by SHAP value, the bundle's model first.", by_input, shown=10
            ),
        ],
    )


def clusters_of(table: Table, names: Sequence[str]) -> dict[str, list[str]]:
    """Return the inputs in clusters of correlated ones, each under the name of its first."""
    clusters = ([names[column] for column in one] for one in correlated(table.columns(names).inputs))
    return {members[0]: members for members in clusters}


def ranked(
    explained: Explained, lost: Mapping[str, Floats], groups: Mapping[str, Sequence[str]]
) -> list[tuple[str, Row]]:
    """Return both measures of each group that the model uses, largest SHAP value first."""
    sizes = {
        group: np.abs(explained.shap[:, used].sum(axis=1)).mean()
        for group, names in groups.items()
        if (used := np.isin(explained.names, names)).any()
    }
    return [
        (group, {"Mean absolute SHAP": f"{sizes[group]:.3f}", "AUC lost": _with_spread(lost[group])})
        for group in sorted(sizes, key=lambda group: -sizes[group])
    ]


def _with_spread(values: Floats) -> str:
    return f"{values.mean():z.3f} ± {values.std():.3f}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def shap_of(trial: Trial, table: Table, rng: np.random.Generator) -> Explained:
    """Explain the model that was fitted on the training patients."""
    names, order = trial.classifier.inputs, rng.permutation(np.flatnonzero(table.first_scans))
    inputs, trained_on = table.columns(names).inputs[order], table.part[order] == Part.TRAIN
    rows = inputs[np.argsort(trained_on, kind="stable")[:EXPLAINED]]
    return Explained(
        names, shap_values(trial.classifier.logits, rows, inputs[trained_on][:BACKGROUND], rng), rows
    )


def importance_of(
    trial: Trial, table: Table, groups: Mapping[str, Sequence[str]], rng: np.random.Generator
) -> dict[str, Floats]:
    """Return the AUC lost in each permutation of each group, with every patient scored out of fold."""
    table = table.columns(trial.candidate.inputs)
    folds = [(model, held, table.positions(model.inputs)) for model, held in trial.first_repeat]

    def predict(inputs: NDArray[np.float32]) -> Floats:
        logits = np.empty(inputs.shape[:-1])
        for model, held, columns in folds:
            logits[..., held] = model.logits(inputs[..., held, :][..., columns])
        return np.asarray(expit(logits))

    sets = [table.positions(names) for names in groups.values()]
    return dict(
        zip(groups, permutation_importance(predict, table.inputs, table.outcome, sets, rng), strict=True)
    )
