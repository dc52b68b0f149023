"""A risk as steps in log-odds, from the average patient to this one."""

from dataclasses import dataclass
from itertools import accumulate

from neurorad.core.result import Risk

_LARGEST = 10


@dataclass(frozen=True)
class Step:
    """One bar of a waterfall. Positions are per cent of the chart's width."""

    names: tuple[str, ...]  # one input, or all the smaller ones together
    log_odds: float
    left: float
    width: float


@dataclass(frozen=True)
class Explanation:
    steps: tuple[Step, ...]
    log_odds: float  # the baseline and all steps
    baseline_at: float
    total_at: float


def explain(risk: Risk) -> Explanation:
    """Return the largest contributions one by one and the rest as one step, so that nothing is left out."""
    names = sorted(risk.contributions, key=lambda name: -abs(risk.contributions[name]))
    groups: list[tuple[str, ...]] = [(name,) for name in names[:_LARGEST]]
    if rest := tuple(names[_LARGEST:]):
        groups.append(rest)
    sizes = [sum(risk.contributions[name] for name in group) for group in groups]
    running = list(accumulate(sizes, initial=risk.baseline))
    low, span = min(running), max(running) - min(running) or 1
    at = [100 * (value - low) / span for value in running]
    steps = (
        Step(group, size, min(start, end), abs(end - start))
        for group, size, start, end in zip(groups, sizes, at[:-1], at[1:], strict=True)
    )
    return Explanation(tuple(steps), running[-1], at[0], at[-1])
