"""Clinical values as users type them, turned into numbers in a bundle's units."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from math import isnan
from numbers import Real
from typing import TYPE_CHECKING, Any

from neurorad.core.errors import InputError
from neurorad.core.manifest import ClinicalVariable
from neurorad.core.study import Clinical

if TYPE_CHECKING:
    from pint import UnitRegistry

NOT_MEASURED = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_QUANTITY = re.compile(
    r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*(%|[^\W\d_]+(?:\s*/\s*[^\W\d_]+)?)?"
)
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
        elif (value := _value(variable, entry)) is not None and values.setdefault(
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


def _value(variable: ClinicalVariable, entry: object) -> float | None:
    if entry is None or (isinstance(entry, float) and isnan(entry)):
        return None
    text = str(entry).strip()
    if text.casefold() in NOT_MEASURED:
        return None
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
    low, high = variable.plausible or (-_LARGEST, _LARGEST)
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
