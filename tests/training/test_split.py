from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from neurorad.training.recipe import SplitSettings
from neurorad.training.split import Part, split_patients

STRATA = {f"p{number}": number % 4 == 0 for number in range(100)}


@given(st.integers(0, 999))
def test_the_split_is_68_12_20_in_each_stratum_whatever_the_row_order(seed):
    parts = split_patients(STRATA, {}, SplitSettings(), seed)
    assert Counter(parts.values()) == {"train": 68, "validation": 12, "test": 20}
    assert Counter(parts[id_] for id_ in STRATA if STRATA[id_]) == {"train": 17, "validation": 3, "test": 5}
    assert parts == split_patients(dict(reversed(STRATA.items())), {}, SplitSettings(), seed)


def test_a_fixed_part_is_kept_under_any_seed():
    fixed = dict.fromkeys(list(STRATA)[:50], Part.TEST)
    assert fixed.items() <= split_patients(STRATA, fixed, SplitSettings(), 3).items()
