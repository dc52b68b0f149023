"""The network paper's study: from a cohort's maps and outcomes to a RadScore and its report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from neurorad.core.bundle import Bundle
from neurorad.core.errors import InputError
from neurorad.core.manifest import Manifest, NetworkSettings
from neurorad.core.maps import MapKind, MapOrigin
from neurorad.core.regions import ORIGINS
from neurorad.evaluation.document import Caution, Section
from neurorad.features.regional import STATISTICS, feature_names
from neurorad.segmentation.atlas import add_atlas, regions_of
from neurorad.training.analysis import Analysis, add_classifier, admit, table_of
from neurorad.training.classifier import Candidate
from neurorad.training.cohort_sections import feature_rows, group_tables
from neurorad.training.explanations import explanations
from neurorad.training.measuring import Measured, measure_patients
from neurorad.training.outputs import Outputs
from neurorad.training.patients import Exit, Patient, first_left_out
from neurorad.training.radscore_sections import (
    added_value,
    beside_the_clinical_model,
    internal_validation,
    radscore_section,
)
from neurorad.training.recipe import NetworkRecipe, SelectionRecipe
from neurorad.training.selection import fit_selected
from neurorad.training.split import Part
from neurorad.training.study import run_study
from neurorad.training.study_sections import methods, model_sections, site_table, study_flow, summary

Origins = Mapping[MapKind, MapOrigin]


def train_networks(
    patients: Sequence[Patient], recipe: NetworkRecipe, folder: Path, seed: int
) -> tuple[Bundle, Outputs]:
    """Write a bundle into `folder`, and return it with its report and its figures, the headline first."""
    bundle, settings = _measuring_bundle(recipe, folder), recipe.classifier
    regions = regions_of(bundle)  # a missing atlas is no patient's fault
    measured = measure_patients(patients, bundle)
    origins = _same_maps(measured, patients, settings.selection.max_missing)
    admitted = admit(measured, settings)
    sources = {str(kind): feature_names([kind], regions.names) for kind in origins}
    table = table_of(admitted, feature_names(origins, regions.names), settings, patients)
    candidates, left_out = network_candidates(list(origins), regions.names, settings)
    findings = run_study(table, candidates, settings, seed)

    bundle = add_classifier(
        bundle, findings, settings, map_origins={kind: (one,) for kind, one in origins.items()}
    )
    label = f"{' and '.join(sorted(set(origins.values())))} maps"
    analysis = Analysis.of(bundle, findings, admitted, settings, seed, label)
    model = findings.chosen.classifier
    for one, score in zip(admitted, model.logits(table.columns(model.inputs).inputs), strict=True):
        one.patient.results["radscore"] = None if one.patient.results["probability"] is None else float(score)
    for one in measured:
        if one.patient.left_out:
            one.serve(bundle)

    figures = analysis.figures()
    head = summary(analysis, figures)
    validation, optimism = internal_validation(analysis, settings)
    sections = [
        Section(
            head.title,
            [head.blocks[0], *beside_the_clinical_model(analysis), *map(Caution, left_out), *head.blocks[1:]],
        ),
        methods(analysis, _measuring(bundle.networks, origins), _fitting(settings)),
        study_flow(analysis, patients),
        group_tables(patients, admitted, settings.outcome_column),
        *model_sections(analysis),
        added_value(analysis),
        validation,
        radscore_section(analysis, settings, regions),
        Section("Sites", [site_table(analysis)]),
        explanations(findings, sources | {"Clinical": [one.name for one in settings.clinical]}, seed),
    ]
    metrics = {"auc": figures[0].model_dump()} | analysis.metrics() | {"optimism": optimism}
    return bundle, Outputs(figures, sections, metrics, feature_rows(measured))


def network_candidates(
    kinds: Sequence[MapKind], regions: Sequence[str], settings: SelectionRecipe
) -> tuple[list[Candidate], list[str]]:
    """Return those of the paper's five models that the inputs allow, and sentences about the others.

    The last and widest is the bundle's. That is fixed in advance, as in the paper.
    """
    functional = [kind for kind in kinds if kind is not MapKind.T1WI]
    structural = [kind for kind in kinds if kind is MapKind.T1WI]
    clinical, select = tuple(one.name for one in settings.clinical), partial(fit_selected, settings.selection)
    no_t1, no_fmri = "no T1 scans" * (not structural), "no BOLD, ALFF or ReHo" * (not functional)
    no_clinical = "no clinical variable" * (not clinical)
    lacks = {"clinical": no_clinical, "fMRI": no_fmri, "T1WI": no_t1, "fMRI+T1WI": no_t1 or no_fmri}
    lacks["fusion"] = no_clinical
    names = [name for name, lack in lacks.items() if not lack]

    single: dict[str, Sequence[MapKind]] = {"fMRI": functional, "T1WI": structural}
    candidates = []
    for name in names:
        if name == "clinical":
            about, inputs, fit = "all clinical values", clinical, partial(fit_selected, None)
        else:
            maps = single.get(name, kinds)
            added = clinical if name == "fusion" else ()
            about = f"inputs selected from {', '.join(maps)} features" + " and clinical values" * bool(added)
            inputs, fit = (*feature_names(maps, regions), *added), select
        served = name == names[-1]
        candidates.append(Candidate(name, f"logistic regression on {about}", inputs, fit, served, served))
    absent = {lack: [name for name in lacks if lacks[name] == lack] for lack in lacks.values() if lack}
    return candidates, [
        f"The study has {lack}, so these models were left out: {', '.join(models)}."
        for lack, models in absent.items()
    ]


def _measuring_bundle(recipe: NetworkRecipe, folder: Path) -> Bundle:
    networks = recipe.networks
    if recipe.atlas:
        every = add_atlas(folder, recipe.atlas.image, recipe.atlas.names)
        named = networks.regions if "regions" in networks.model_fields_set else every
        networks = networks.model_copy(update={"atlas": "bundled", "regions": named})
    about = recipe.model_dump(include={"name", "description", "population", "data", "licence"})
    return Bundle.seal(folder, Manifest(networks=networks, **about))


def _same_maps(measured: Sequence[Measured], everyone: Sequence[Patient], max_missing: float) -> Origins:
    """Return the maps that most patients outside the test set have, and leave out those who have others.

    So every model is judged on the same patients, and none can learn an outcome from who made the maps.
    """
    made = [one.found.map_origins for one in measured if one.patient.part != Part.TEST]
    if not made:
        raise InputError(
            f"No training patient has a usable t1, bold, alff or reho.{first_left_out(everyone)}"
        )
    origins = {}
    for kind in MapKind:
        counts = Counter(own[kind] for own in made if kind in own)
        if counts and np.mean([kind not in own for own in made]) <= max_missing:
            origins[kind] = counts.most_common(1)[0][0]
    if not origins:
        raise InputError(f"No kind of map is there for {1 - max_missing:.0%} of the training patients.")
    for one in measured:
        for kind, origin in origins.items():
            if one.found.map_origins.get(kind) != origin and not one.found.doubts:
                one.patient.leave_out(Exit.OTHER_ORIGIN, f"The study is of {kind} maps {ORIGINS[origin]}.")
    return origins


def _measuring(networks: NetworkSettings, origins: Origins) -> str:
    maps = "; ".join(f"{kind} maps {ORIGINS[origin]}" for kind, origin in origins.items())
    bold, made = networks.bold, {origin for kind, origin in origins.items() if kind is not MapKind.T1WI}
    return (
        f"The study used {maps}, each divided by its mean in the brain, on the 3 mm MNI grid. "
        + (
            f"BOLD lost its first {bold.drop_volumes} volumes and was regressed "
            f"{'with' if bold.global_signal else 'without'} the global signal; the band was "
            f"{bold.band_hz[0]:g} to {bold.band_hz[1]:g} Hz, smoothing {bold.smoothing_fwhm_mm:g} mm, and "
            f"the limit of motion {bold.max_shift_mm:g} mm or {bold.max_turn_degrees:g}°. "
        )
        * bool(made - {MapOrigin.SUPPLIED})
        + f"Of each map, {len(STATISTICS)} statistics ({', '.join(STATISTICS)}) were taken in "
        f"{len(networks.regions)} regions of {'the AAL' if networks.atlas == 'aal' else 'a supplied'} "
        f"atlas; a region under {networks.min_coverage:.0%} covered counted as missing."
    )


def _fitting(settings: SelectionRecipe) -> str:
    chain = settings.selection
    return (
        f"Selection dropped inputs that were over {chain.max_missing:.0%} missing, constant, or correlated "
        f"above {chain.max_correlation:g} with an earlier one, and kept the {chain.screened} with the "
        f"lowest Mann-Whitney p. An elastic net was tuned for AUC over {chain.c_steps} values of C from "
        f"{chain.c_range[0]:.3g} to {chain.c_range[1]:.3g} and L1 ratios of "
        f"{', '.join(f'{one:g}' for one in chain.l1_ratios)} by {chain.folds}-fold cross-validation, with "
        f"those filters repeated in each fold. Up to {chain.keep} inputs with the largest non-zero "
        "coefficients entered an unpenalised logistic regression (Firth's, if they separated the "
        "outcomes), whose linear predictor is the RadScore."
    )
