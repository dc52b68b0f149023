import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurorad.core.resample import Axis, resample


@given(st.floats(0.2, 2.0), st.integers(0, 99))
def test_finer_samples_are_numpys_linear_interpolation(step, seed):
    values, old = np.random.default_rng(seed).random(12), Axis(12, 2.0)
    new = old.respaced(step)
    expected = np.interp(new.positions_mm, old.positions_mm, values)
    assert resample(values, [old], [new]) == pytest.approx(expected, abs=1e-6)


def test_coarser_samples_are_block_means():
    values = np.random.default_rng(0).random((6, 8))
    old = [Axis(6, 1.0), Axis(8, 0.5)]
    coarse = resample(values, old, [old[0].respaced(3), old[1].respaced(1)])
    assert coarse == pytest.approx(values.reshape(2, 3, 4, 2).mean((1, 3)), abs=1e-6)


def test_samples_outside_the_scan_are_zero():
    assert resample(np.array([5.0, 7.0]), [Axis(2, 1.0)], [Axis(4, 1.0, -1.0)]).tolist() == [0, 5, 7, 0]
