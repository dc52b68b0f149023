"""The patients of a training run, and what became of each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from neurorad.core.clinical import NOT_MEASURED
from neurorad.core.errors import InputError
from neurorad.formats.cohort import Case, read_cohort
from neurorad.training.recipe import Recipe
from neurorad.training.split import Part, split_patients

_OUTCOMES = dict.fromkeys(("1", "1.0", "1,0", "yes", "y", "true"), True) | dict.fromkeys(
    ("0", "0.0", "0,0", "no", "n", "false"), False
)


@dataclass(eq=False)
class Patient:
    case: Case
    part: Part
    outcome: bool | None
    seen_by_segmenter: bool = True  # it was fitted or tuned on this patient, or may have been
    left_out: str = ""  # the reason
    results: dict[str, float | str | None] = field(default_factory=dict)  # columns of predictions.csv

    @contextmanager
    def leave_out_on_error(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.left_out = str(error)


def enrol(tables: Sequence[Path], recipe: Recipe, fixed: Mapping[str, Part], seed: int) -> list[Patient]:
    """Read the cohorts and give each patient without a `fixed` part one, stratified by site and outcome."""
    needed = ["flair"]
    if not isinstance(recipe.segmenter, str):
        needed.append("mask")
    if recipe.classifier:
        needed += [
            recipe.classifier.outcome_column,
            *(variable.name for variable in recipe.classifier.clinical),
        ]
    variables = recipe.classifier.clinical if recipe.classifier else ()
    cases: dict[str, Case] = {}
    for table in tables:
        cohort = read_cohort(table, needed, files=("flair", "mask"), variables=variables)
        if cohort.problems:  # a model quietly trained without those patients would be another model
            raise InputError(cohort.problems)
        if any(case.id in cases for case in cohort.cases):
            raise InputError("Two of the cohorts share an id; a patient may appear only once.")
        cases |= {case.id: case for case in cohort.cases}

    outcomes = {id_: _outcome(case, recipe) for id_, case in cases.items()}
    parts = split_patients(
        {id_: (outcomes[id_], case.site) for id_, case in cases.items()}, fixed, recipe.split, seed
    )
    return [Patient(cases[id_], parts[id_], outcomes[id_]) for id_ in sorted(cases)]


def first_left_out(patients: Sequence[Patient]) -> str:
    """Return a sentence to append to an error about too few patients, if any was left out."""
    reasons = [patient.left_out for patient in patients if patient.left_out]
    return f" {len(reasons)} were left out, the first because: {reasons[0]}" if reasons else ""


def _outcome(case: Case, recipe: Recipe) -> bool | None:
    if recipe.classifier is None:
        return None
    column = recipe.classifier.outcome_column
    text = case.values.get(column.casefold(), "").casefold()
    if text not in _OUTCOMES and text not in NOT_MEASURED:
        raise InputError(
            f"The outcome column {column!r} holds {text[:20]!r}; use 1 or 0, yes or no, or a blank."
        )
    return _OUTCOMES.get(text)
