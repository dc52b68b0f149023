"""Tables of regional features for network studies, and the figures that a study of one gives."""

import numpy as np

from neurorad.core.manifest import PAPER_REGIONS
from neurorad.core.maps import MapKind
from neurorad.evaluation.discrimination import auc
from neurorad.features.regional import feature_names
from neurorad.training.network_study import network_candidates
from neurorad.training.recipe import load_recipe
from neurorad.training.split import Part, split_patients
from neurorad.training.study import run_study
from neurorad.training.table import Table

RECIPE = load_recipe("hiv-ani")
CLINICAL = tuple(variable.name for variable in RECIPE.classifier.clinical)


def table_of(names, inputs, outcome, seed):
    """Return a table with the recipe's split."""
    ids = [f"p{number}" for number in range(len(outcome))]
    parts = split_patients(dict(zip(ids, outcome.tolist(), strict=True)), {}, RECIPE.split, seed)
    return Table(
        tuple(names),
        inputs.astype(np.float32),
        outcome,
        np.array([parts[id_] for id_ in ids], str),
        np.array(ids),
    )


def synthetic_table(count, seed, effects=()):
    """Return the paper's 300 candidates as noise. A region's statistics are correlated, and `count` constant.

    `effects` maps inputs to their difference between the outcomes, in SDs.
    """
    rng, outcome = np.random.default_rng(seed), np.arange(count) % 2 == 1
    regional = (rng.normal(size=(count, 42, 7)) + rng.normal(size=(count, 42, 1))) / np.sqrt(2)
    regional[..., 6] = 500
    names = [*feature_names(MapKind, PAPER_REGIONS), *CLINICAL]
    inputs = np.column_stack([regional.reshape(count, -1), rng.normal(size=(count, len(CLINICAL)))])
    for name, effect in dict(effects).items():
        inputs[:, names.index(name)] += effect * outcome
    return table_of(names, inputs, outcome, seed)


def study(table, seed, settings=RECIPE.classifier, kinds=tuple(MapKind), only_served=False):
    """Run the recipe's study with one repeat of the cross-validation."""
    candidates, _ = network_candidates(kinds, PAPER_REGIONS, settings)
    return run_study(
        table,
        candidates[-1:] if only_served else candidates,
        settings.model_copy(update={"repeats": 1}),
        seed,
    )


def areas(findings):
    """Return the bundle's AUC in the training set, the test set and nested cross-validation."""
    table, risk = findings.table, findings.chosen.risk
    figures = [
        (risk, table.part == Part.TRAIN),
        (risk, table.part == Part.TEST),
        (findings.nested[0], table.part != ""),
    ]
    return [float(auc(risk[rows & table.outcome], risk[rows & ~table.outcome])) for risk, rows in figures]
