"""Clinical values as users type them, turned into numbers in a bundle's units."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from math import isnan
from numbers import Real
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from neurorad.core.errors import InputError
from neurorad.core.manifest import ClinicalVariable
from neurorad.core.study import Clinical

if TYPE_CHECKING:
    from pint import UnitRegistry

NOT_MEASURED = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_QUANTITY = re.compile(
    r"(?:(?:[<>]=?|[≤≥])\s*)?"  # a result beyond the assay's range counts as that limit
    r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*(%|[^\W\d_]+(?:\s*/\s*[^\W\d_]+)?)?"
)
YES_OR_NO = dict.fromkeys(("yes", "y", "true", "是"), 1.0) | dict.fromkeys(("no", "n", "false", "否"), 0.0)
_SEX = dict.fromkeys(("m", "male", "男"), 1.0) | dict.fromkeys(("f", "female", "女"), 0.0)
_LARGEST = 1e30  # the classifier works in float32
_COMMA_OR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def clinical_values(
    variables: Sequence[ClinicalVariable], given: Clinical
) -> tuple[dict[str, float], list[str]]:
    """Return the measured values in each variable's unit, and a message if some were not wanted.

    Names match in any letter case. An impossible value is refused.
    """
    by_name = {variable.name.casefold(): variable for variable in variables}
    values: dict[str, float] = {}
    unused = []
    for name, entry in given.items():
        if (variable := by_name.get(name.strip().casefold())) is None:
            unused.append(name[:40])
        elif (value := clinical_value(variable, entry)) is not None and values.setdefault(
            variable.name, value
        ) != value:
            raise InputError(f"{variable.name} is given twice with different values; give it once.")
    return values, [f"This model does not use {', '.join(unused)}."] if unused else []


def missing_values(variables: Sequence[ClinicalVariable], values: Mapping[str, float]) -> list[str]:
    """Return a reason to withhold the risk for each required value that is absent."""
    absent = (variable for variable in variables if not variable.optional and variable.name not in values)
    return [
        f"The risk needs {variable.name} ({_expected(variable)}), which was not given." for variable in absent
    ]


def imputed_values(variables: Sequence[ClinicalVariable], values: Mapping[str, float]) -> list[str]:
    """Return a message if the risk rests on the training median of an optional value."""
    absent = [variable.name for variable in variables if variable.optional and variable.name not in values]
    return [f"No {' or '.join(absent)} was given, so the training median stands in."] if absent else []


def clinical_value(variable: ClinicalVariable, entry: object) -> float | None:
    """Return one entry in the variable's unit, or None if it was not measured. Yes and male are 1."""
    if entry is None or (isinstance(entry, float) and isnan(entry)):
        return None
    # NFKC turns full-width digits and signs into plain ones; it would also turn 10³ into 103.
    text = "".join(sign if sign in "²³¹⁰⁴⁵⁶⁷⁸⁹" else normalize("NFKC", sign) for sign in str(entry)[:200])
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if text.casefold() in NOT_MEASURED:
        return None
    low, high = variable.plausible or (-_LARGEST, _LARGEST)
    could_be_binary = not variable.unit and variable.plausible in (None, (0, 1))
    if could_be_binary and (word := (YES_OR_NO | _SEX).get(text.casefold())) is not None:
        return word
    match = _QUANTITY.fullmatch(text) if isinstance(entry, str | Real) and len(text) <= 64 else None
    if not match:
        raise InputError(f"{variable.name} is not a number; give a value {_expected(variable)}.")
    number, unit = match.groups()
    if _COMMA_OR_THOUSANDS.fullmatch(number):
        raise InputError(
            f"{variable.name} is {number}, where the comma may mark decimals or thousands; use a point."
        )
    value = float(number.replace(",", "."))
    if unit and unit != variable.unit:
        value = _convert(variable, value, unit)
    if not low <= value <= high:
        raise InputError(
            f"{variable.name} is {text}, not plausible for this model; give a value {_expected(variable)}."
        )
    return value


def _expected(variable: ClinicalVariable) -> str:
    if variable.plausible is None:
        return f"in {variable.unit}" if variable.unit else "as in the training table"
    low, high = variable.plausible
    return f"from {low:g} to {high:g} {variable.unit}".strip()


def _convert(variable: ClinicalVariable, value: float, unit: str) -> float:
    from pint import PintError

    # As typed first, because case tells mega from milli; then as "MG/DL" or "Years" was meant.
    for spelling in (unit, unit.lower()):
        try:
            return float(_units().convert(value, spelling, variable.unit))
        except (PintError, ValueError):
            continue
    raise InputError(f"{variable.name} cannot be converted from {unit}; give a value {_expected(variable)}.")


@cache
def _units() -> "UnitRegistry[Any]":
    from pint import UnitRegistry

    units: UnitRegistry[Any] = UnitRegistry()
    units.define("@alias year = y")
    units.define("@alias month = mo")
    return units
