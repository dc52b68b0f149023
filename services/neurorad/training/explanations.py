"""SHAP and permutation importance for a study's models."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from neurorad.evaluation.document import Listing, Plot, Section
from neurorad.evaluation.importance import (
    BACKGROUND,
    EXPLAINED,
    PERMUTATIONS,
    permutation_importance,
    shap_values,
)
from neurorad.evaluation.plots import TOP_INPUTS, Explained, beeswarm_plot, importance_plot
from neurorad.training.split import Part
from neurorad.training.study import Findings, Trial
from neurorad.training.table import Table

Floats = NDArray[np.float64]


def explanations(findings: Findings, sources: Mapping[str, Sequence[str]], seed: int) -> Section:
    """Return the report's section. `sources` names groups of inputs, which are also shuffled together."""
    table, rng = findings.table, np.random.default_rng(seed)
    trials = {
        name: trial
        for name, trial in findings.trials.items()
        if trial.candidate.explained or trial is findings.chosen
    }
    shap = {f"Model {name}": shap_of(trial, table, rng) for name, trial in trials.items()}
    single, by_source = {}, []
    for name, trial in trials.items():
        inputs = trial.candidate.inputs
        single[f"Model {name}"] = importance_of(trial, table, {one: [one] for one in inputs}, rng)
        groups = {
            source: own
            for source, names in sources.items()
            if (own := [one for one in names if one in inputs])
        }
        lost = importance_of(trial, table, groups, rng)
        by_source.append(
            {"Model": name}
            | {
                source: f"{lost[source].mean():z.3f} ± {lost[source].std():.3f}" if source in lost else ""
                for source, names in sources.items()
                if names
            }
        )
    rows = []
    for title, one in shap.items():
        sizes = dict(zip(one.names, np.abs(one.shap).mean(axis=0).tolist(), strict=True))
        rows += [
            {
                "Model": title.removeprefix("Model "),
                "Input": name,
                "Mean absolute SHAP": f"{sizes[name]:.4f}",
                "AUC lost": f"{single[title][name].mean():z.4f}",
            }
            for name in sorted(sizes, key=lambda name: -sizes[name])
        ]
    rows.sort(key=lambda row: row["Model"] != findings.chosen.candidate.name)
    explained = len(next(iter(shap.values())).shap)
    return Section(
        "Explanations",
        [
            "These show what a model leans on, which need not be a cause, and is noise in a model that "
            "does no better than chance. Correlated features share their credit, so read the sources first.",
            Listing(
                "importance-by-source",
                f"Out-of-fold AUC lost when all inputs of a source are shuffled together: mean ± SD of "
                f"{PERMUTATIONS} permutations.",
                by_source,
            ),
            Plot(
                "shap",
                f"SHAP values of up to {TOP_INPUTS} leading inputs in {explained} patients, held-out ones "
                f"first, against up to {BACKGROUND} training patients. Grey marks a missing value.",
                beeswarm_plot(shap),
            ),
            Plot(
                "permutation-importance",
                f"Out-of-fold AUC lost when one input is shuffled: mean and SD of {PERMUTATIONS} "
                "permutations.",
                importance_plot(single),
            ),
            Listing(
                "importance",
                "The inputs by mean absolute SHAP value, the bundle's model first.",
                rows,
                shown=10,
            ),
        ],
    )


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
