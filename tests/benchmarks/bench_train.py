"""The cost of `neurorad train piirs`, and its headline AUC when the outcomes are shuffled"""

import json
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

from neurorad.core.bundle import shipped_models
from neurorad.evaluation.discrimination import auc
from neurorad.features.names import FEATURE_NAMES
from neurorad.formats.tables import write_table
from neurorad.model import load_model
from neurorad.training.analysis import admit, table_of
from neurorad.training.candidates import lesion_candidates
from neurorad.training.measuring import measure_patients
from neurorad.training.patients import read_patients
from neurorad.training.recipe import load_recipe
from neurorad.training.split import split_patients
from neurorad.training.study import run_study
from tests.benchmarks.timing import command_cost
from tests.training.planted import write_patient

SHUFFLES = 40


def timed_run(label, folder, *arguments):
    """Run the command as a user does, with an empty feature cache."""
    variables = os.environ | {"XDG_CACHE_HOME": str(folder)}
    seconds, cpu_s, megabytes = command_cost("train", *arguments, "--out", folder / "run", env=variables)
    metrics = json.loads((folder / "run/metrics.json").read_text())
    print(
        f"{label}: {cpu_s:.0f} CPU s, {seconds:.0f} s in all, peak "
        f"{megabytes / 1000:.2f} GB; model {metrics['model']}, AUC {metrics['auc']['value']:.3f}"
    )
    for name, model in metrics["models"].items():
        print(f"  {name:<10} cross-validated AUC {model['cross_validated_auc']['value']:.3f}", flush=True)


def real_80(folder, cohort):
    timed_run(
        "80 glioma patients",
        folder,
        "piirs",
        "--cohort",
        cohort,
        "--outcome",
        "grade3",
        "--clinical",
        "age",
    )


def generated_800(folder):
    """Memory does not depend on the number of epochs, so there are few."""
    write_table(folder / "cohort.csv", [write_patient(folder, number) for number in range(800)])
    recipe = yaml.safe_load((shipped_models() / "piirs.yaml").read_bytes())
    recipe["classifier"]["epochs"] = 3
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    timed_run(
        "800 generated patients, 3 epochs", folder, folder / "recipe.yaml", "--cohort", folder / "cohort.csv"
    )


def shuffled(cohort):
    """The headline is a mean over repeats of the eligible models alone, so one repeat of those will do.

    The networks get few epochs, at a rate that lets them learn their training patients in that time.
    """
    recipe = load_recipe("piirs").with_columns("grade3", ["age"])
    quick = {"models": recipe.classifier.choose_from, "repeats": 1, "epochs": 15, "learning_rate": 3e-3}
    study = recipe.classifier.model_copy(update=quick)
    patients = read_patients([cohort], "grade3", study.clinical)
    for patient in patients:
        patient.part = "train"
    real = table_of(
        admit(measure_patients(patients, load_model().bundle), study), FEATURE_NAMES, study, patients
    )
    headlines, winners = [], []
    for seed in range(SHUFFLES):
        outcome = np.random.default_rng(seed).permutation(real.outcome)
        parts = split_patients(dict(zip(real.patient, outcome, strict=True)), {}, recipe.split, seed)
        table = replace(real, outcome=outcome, part=np.array(list(parts.values())))
        findings = run_study(table, lesion_candidates(study), study, seed)
        headlines.append(auc(findings.nested[:, outcome], findings.nested[:, ~outcome]).item())
        winners.append(findings.chosen.development_auc)
        print(f"  seed {seed}: {headlines[-1]:.3f}", flush=True)
    print(
        f"Glioma with outcomes shuffled {SHUFFLES} times: headline AUC {np.mean(headlines):.3f} "
        f"(SD {np.std(headlines, ddof=1):.3f}); the winner's own cross-validated AUC {np.mean(winners):.3f}"
    )


def main(data):
    cohort = data / "glioma" / "cohort.csv"
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        real_80(Path(first), cohort)
        generated_800(Path(second))
    shuffled(cohort)
