"""Elastic-net logistic regression along a path of penalties (Friedman, Hastie and Tibshirani, 2010).

A study's nested searches make about a million fits of 25 inputs, so each starts from the one before.
"""

import numpy as np
from numpy.typing import NDArray

from neurorad.core.jit import Floats, entry_point, kernel
from neurorad.evaluation.logistic import with_intercept

_SETTLED = 5e-3  # Newton's method leaves about the square of its last step
_SWEEP_SETTLED = 1e-5
_MAX_STEPS, _MAX_SWEEPS = 100, 1000


def elastic_net_paths(z_scores: Floats, outcome: NDArray[np.bool_], cs: Floats, l1_ratios: Floats) -> Floats:
    """Return (C, ratio, 1 + input): the intercept, then the weights. `cs` rise; both outcomes must occur.

    The objective is scikit-learn's: C times the summed log loss, plus ratio |w| + (1 - ratio) w² / 2.
    """
    design = np.ascontiguousarray(with_intercept(z_scores))
    paths = np.zeros((len(cs), len(l1_ratios), design.shape[1]))
    paths[0, :, 0] = np.log(outcome.sum() / np.sum(~outcome))
    room = np.empty((design.shape[1] + 2, design.shape[1]))
    _fill_paths(design, outcome.astype(np.float64), cs, l1_ratios, paths, room)
    return paths


@entry_point
def _fill_paths(
    design: Floats, outcome: Floats, cs: Floats, ratios: Floats, paths: Floats, room: Floats
) -> None:
    slope, target, curvature = room[0], room[1], room[2:]
    for ratio in range(len(ratios)):
        for at in range(len(cs)):
            weights = paths[at, ratio]
            for j in range(len(weights)):
                # The grid is even in log C, so the path's last stride is a good guess at its next.
                last, earlier = paths[max(at - 1, 0), ratio, j], paths[max(at - 2, 0), ratio, j]
                weights[j] = 2 * last - earlier if last * (2 * last - earlier) > 0 else 0.0
            for _ in range(_MAX_STEPS):
                _expand(design, outcome, weights, slope, curvature)
                _descend(
                    weights, slope, curvature, ratios[ratio] / cs[at], (1 - ratios[ratio]) / cs[at], target
                )
                step = 0.0
                for j in range(len(weights)):
                    step = max(step, abs(target[j] - weights[j]))
                for j in range(len(weights)):
                    weights[j] = (
                        target[j] if step < 0.5 else weights[j] + (target[j] - weights[j]) / (2 * step)
                    )
                if step < _SETTLED:
                    break


@kernel
def _expand(design: Floats, outcome: Floats, weights: Floats, slope: Floats, curvature: Floats) -> None:
    """Set the log-likelihood's gradient and Fisher's information at `weights`."""
    size = len(weights)
    for j in range(size):
        slope[j] = 0.0
        for k in range(size):
            curvature[j, k] = 0.0
    for patient in range(len(outcome)):
        row, logit = design[patient], 0.0
        for j in range(size):
            logit += row[j] * weights[j]
        risk = 1 / (1 + np.exp(-logit))
        residual, variance = outcome[patient] - risk, risk * (1 - risk) + 1e-9
        for j in range(size):
            slope[j] += residual * row[j]
            scaled = variance * row[j]
            for k in range(size):
                curvature[j, k] += scaled * row[k]


@kernel
def _descend(weights: Floats, slope: Floats, curvature: Floats, l1: float, l2: float, target: Floats) -> None:
    """Set `target` to the penalised maximum of that quadratic, a coordinate at a time. `slope` is used up."""
    size = len(weights)
    for j in range(size):
        target[j] = weights[j]
    for _ in range(_MAX_SWEEPS):
        largest = 0.0
        for j in range(size):
            pull = slope[j] + curvature[j, j] * target[j]
            lasso, ridge = (l1, l2) if j else (0.0, 0.0)  # the intercept is not penalised
            best = (pull - min(max(pull, -lasso), lasso)) / (curvature[j, j] + ridge)
            change, target[j] = best - target[j], best
            if change:
                largest = max(largest, abs(change))
                for k in range(size):
                    slope[k] -= change * curvature[j, k]
        if largest < _SWEEP_SETTLED:
            break
