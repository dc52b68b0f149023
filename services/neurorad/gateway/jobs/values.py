"""A job's clinical values: what a person entered, else FHIR's, else the header's."""

from dataclasses import dataclass
from typing import Any

from neurorad.core.bundle import Bundle
from neurorad.core.clinical import clinical_value, missing_values
from neurorad.core.errors import InputError, UnavailableError
from neurorad.gateway.jobs.fhir import lab_values
from neurorad.gateway.jobs.records import Subject, Value
from neurorad.gateway.settings import Fhir


@dataclass(frozen=True)
class Gathered:
    values: dict[str, Value]
    found: dict[str, Any]  # FHIR's, to keep: its outage must not take a risk away again
    missing: list[str]  # a sentence for each required value that is absent
    notes: list[str]  # and why
    ask_again: bool  # FHIR may yet have one


def gather(
    bundle: Bundle,
    subject: Subject | None,
    entered: dict[str, float],
    found: dict[str, Any],
    fhir: Fhir | None,
) -> Gathered:
    classifier = bundle.manifest.classifier
    variables = classifier.clinical if classifier else ()
    labs = [one for one in variables if fhir and one.name in fhir.codes and one.name not in entered]
    notes: list[str] = []
    if fhir and subject and labs:
        try:
            fresh, notes = lab_values(fhir, subject, labs)
            found = {name: value.model_dump() for name, value in fresh.items()}
        except InputError as error:
            found, notes = {}, [str(error)]
        except UnavailableError as error:
            notes = [str(error)]

    values = {}
    for variable in variables:
        name = variable.name
        if name in entered:
            values[name] = Value(value=entered[name], source="entered")
        elif name in found:
            values[name] = Value(**found[name])
        elif subject:
            try:
                stated = _from_header(subject, variable.unit).get(name.casefold())
                if (value := clinical_value(variable, stated)) is not None:
                    values[name] = Value(value=value, source="DICOM header")
            except InputError as error:
                notes.append(f"In the DICOM header, {error}")
    missing = missing_values(variables, {name: one.value for name, one in values.items()})
    return Gathered(
        values, found, missing, notes, bool(subject) and any(one.name not in values for one in labs)
    )


def _from_header(subject: Subject, unit: str) -> dict[str, float | str | None]:
    age = subject.age_years
    return {
        "age": f"{age:g} years" if unit and age is not None else age,
        "sex": subject.sex if subject.sex in ("M", "F") else None,
    }
