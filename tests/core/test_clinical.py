import numpy as np
import pytest

from neurorad import InputError
from neurorad.core.clinical import clinical_values
from neurorad.core.manifest import ClinicalVariable

VARIABLES = [
    ClinicalVariable(name="c3", unit="g/L", plausible=(0.1, 4)),
    ClinicalVariable(name="age", unit="years", plausible=(18, 110)),
]


@pytest.mark.parametrize(
    "typed", [1.26, np.float64(1.26), "1.26", " 1,26 ", "1.26 g/l", "126mg/dL", "126 MG/DL", "1260 mg/L"]
)
def test_a_value_means_the_same_however_it_is_typed(typed):
    assert clinical_values(VARIABLES, {"C3": typed}) == ({"c3": pytest.approx(1.26)}, [])


@pytest.mark.parametrize("typed", [54, np.int64(54), "054Y", "54 years", "54 yr", "648 months"])
def test_an_age_may_carry_its_unit(typed):
    assert clinical_values(VARIABLES, {"age": typed})[0] == {"age": pytest.approx(54)}


@pytest.mark.parametrize("typed", [None, "", "NA", "n/a", float("nan")])
def test_a_blank_is_missing_and_not_zero(typed):
    assert clinical_values(VARIABLES, {"c3": typed}) == ({}, [])


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        (126, "from 0.1 to 4 g/L"),
        ("1 kg", "cannot be converted"),
        ("high", "not a number"),
        ("about 0.2", "not a number"),
        (True, "not a number"),
        (float("inf"), "not a number"),
        ([1], "not a number"),
        ("1,260 mg/L", "decimals or thousands"),
    ],
)
def test_an_unusable_value_is_refused_with_its_cause(typed, cause):
    with pytest.raises(InputError, match=cause):
        clinical_values(VARIABLES, {"c3": typed})


def test_a_misspelt_name_is_reported():
    assert clinical_values(VARIABLES, {"aeg": 54}) == ({}, ["This model does not use aeg."])
