import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurorad.classification.shapley import contributions, walks


def explain(function, reference, patient):
    rows = walks(np.array(reference, np.float32), np.array(patient, np.float32))
    return contributions(function(rows.astype(np.float64)), len(patient))


def test_a_linear_term_gets_its_own_effect_and_a_product_is_shared_equally():
    # By Shapley's symmetry and dummy axioms: 3 * (2 - 1); half each of 4 * 5; nothing for the unused input.
    shares = explain(lambda x: 3 * x[:, 0] + x[:, 1] * x[:, 2], [1, 0, 0, 0], [2, 4, 5, 9])
    assert shares == pytest.approx([3, 10, 10, 0])


@given(st.integers(1, 30), st.integers(0, 99))
def test_contributions_sum_to_the_change_in_any_function(count, seed):
    reference, patient, weights = np.random.default_rng(seed).normal(size=(3, count))
    shares = explain(lambda x: np.sin(x @ weights), reference, patient)
    assert shares.sum() == pytest.approx(np.sin(patient @ weights) - np.sin(reference @ weights), abs=1e-5)
