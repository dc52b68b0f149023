"""The hiv-ani recipe's selection: its speed, shuffled outcomes and a planted effect on ABIDE's ReHo maps"""

import time
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression

import neurorad
from neurorad.core.maps import MapKind
from neurorad.evaluation.logistic import with_intercept
from neurorad.evaluation.optimism import optimism, resamples
from neurorad.training.analysis import table_of as measured_table
from neurorad.training.elastic_net import elastic_net_paths
from neurorad.training.measuring import measure_patients
from neurorad.training.patients import read_patients
from neurorad.training.selection import logistic_weights, screen, select
from neurorad.training.split import Part
from tests.benchmarks.timing import print_table, side_by_side_ms
from tests.training.regional import RECIPE, areas, study, synthetic_table, table_of

PLANTED = "ReHo_Insula_L_mean"


def main(data):
    speed()
    settings = RECIPE.with_columns("autism", ["age", "sex", "fiq", "mean_fd"]).classifier
    patients = read_patients([data / "abide-reho/cohort.csv"], "autism", settings.clinical)
    measured = measure_patients(patients, neurorad.load_model("brain-networks").bundle)
    for patient in patients:
        patient.part = Part.TRAIN
    real = measured_table(measured, list(measured[0].found.features), settings, patients)

    rows = []
    for label, effect, seeds in (("Shuffled", 0, 40), (f"Shuffled, then {PLANTED} raised by 1 SD", 1, 10)):
        figures = []
        for seed in range(seeds):
            outcome, inputs = np.random.default_rng(seed).permutation(real.outcome), real.inputs.copy()
            planted = inputs[:, real.names.index(PLANTED)]
            planted += effect * np.nanstd(planted) * outcome
            findings = study(
                table_of(real.names, inputs, outcome, seed), seed, settings, [MapKind.REHO], True
            )
            training, test, nested = areas(findings)
            figures.append(
                [
                    test,
                    nested,
                    training,
                    papers_correction(findings),
                    PLANTED in findings.chosen.classifier.inputs,
                ]
            )
        *means, found = np.mean(figures, axis=0)
        rows.append([label, seeds, *(f"{mean:.3f}" for mean in means), f"{found:.0%}"])
    columns = ["Test AUC (headline)", "Nested", "Training", "The paper's corrected", "That feature kept"]
    print_table(["Outcomes", "Seeds", *columns], rows)


def papers_correction(findings):
    model = findings.chosen.classifier
    table = findings.table.rows(findings.table.part == Part.TRAIN).columns(model.inputs)
    design, outcome = with_intercept(model.z_scores(table.inputs).numpy()), table.outcome
    draws = resamples(outcome, 100, 2, np.random.default_rng(0))
    return optimism(
        lambda rows: design @ logistic_weights(design[rows], outcome[rows]),
        model.logits(table.inputs),
        outcome,
        draws,
    ).corrected_auc


def speed():
    table, chain = synthetic_table(96, 0), RECIPE.classifier.selection
    z_scores = screen(table, np.arange(96), chain)[1]
    cs, ratios = np.geomspace(*chain.c_range, chain.c_steps), np.array(chain.l1_ratios)

    def saga():
        for ratio in ratios:
            model = LogisticRegression(l1_ratio=ratio, solver="saga", warm_start=True, max_iter=10_000)
            for c in cs:
                model.set_params(C=c).fit(z_scores, table.outcome)

    works = {
        "175 elastic-net fits": partial(elastic_net_paths, z_scores, table.outcome, cs, ratios),
        "The same by scikit-learn's saga, warm-started": saga,
        "The whole chain from 300 candidates, with its search": partial(select, table, chain, 0),
    }
    times = side_by_side_ms(list(works.values()), 3, time.process_time)
    print_table(["96 synthetic patients", "CPU ms"], zip(works, times, strict=True))
