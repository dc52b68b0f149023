import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from neurorad.training.elastic_net import elastic_net_paths

CS, RATIOS = np.logspace(-3, 1.3, 35), np.array([0.4, 0.8])


def patients(seed, count, signal):
    rng = np.random.default_rng(seed)
    inputs = (rng.normal(size=(count, 25)) + rng.normal(size=(count, 1))) / np.sqrt(2)
    return inputs, np.argsort(
        np.argsort(signal * inputs[:, :3].sum(axis=1) + rng.normal(size=count))
    ) < count / 3


def test_the_path_matches_scikit_learn():
    inputs, outcome = patients(0, 120, 0.5)
    paths = elastic_net_paths(inputs, outcome, CS, RATIOS)
    for at, ratio in [(14, 0), (18, 1), (24, 0), (34, 1)]:
        peer = LogisticRegression(C=CS[at], l1_ratio=RATIOS[ratio], solver="saga", tol=1e-9, max_iter=10**5)
        peer.fit(inputs, outcome)
        assert paths[at, ratio] == pytest.approx(np.append(peer.intercept_, peer.coef_), abs=2e-4)
        assert np.array_equal(paths[at, ratio, 1:] == 0, peer.coef_[0] == 0)


@pytest.mark.parametrize(("count", "signal"), [(8, 1), (30, 0), (60, 100), (400, 1)])
@pytest.mark.parametrize("cs", [CS, CS[[0, -1]]], ids=["fine", "coarse"])
def test_every_fit_meets_the_optimality_conditions_even_for_separated_patients(count, signal, cs):
    inputs, outcome = patients(1, count, signal)
    paths = elastic_net_paths(inputs, outcome, cs, RATIOS)
    weights, residuals = paths[..., 1:], outcome - expit(paths[..., :1] + paths[..., 1:] @ inputs.T)
    l1, l2 = (share[:, None] / cs[:, None, None] for share in (RATIOS, 1 - RATIOS))
    pull = residuals @ inputs - l2 * weights
    assert np.abs(residuals.sum(axis=-1)).max() < 0.01
    assert np.where(weights == 0, np.abs(pull) - l1, np.abs(pull - l1 * np.sign(weights))).max() < 0.01
