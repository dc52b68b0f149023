"""A study's patients as arrays, and the folds that they are dealt into."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Table:
    """A row for each scan. A patient with repeat scans has several, which share a `patient` label."""

    names: tuple[str, ...]  # of the inputs
    inputs: NDArray[np.float32]  # (row, input), NaN where missing
    outcome: NDArray[np.bool_]
    part: NDArray[np.str_]  # train, validation or test
    patient: NDArray[np.str_]

    def rows(self, chosen: Rows | NDArray[np.bool_]) -> Self:
        return type(self)(
            self.names, self.inputs[chosen], self.outcome[chosen], self.part[chosen], self.patient[chosen]
        )

    def columns(self, names: Sequence[str]) -> Self:
        return replace(self, names=tuple(names), inputs=self.inputs[:, self.positions(names)])

    def positions(self, names: Sequence[str]) -> list[int]:
        position = {name: number for number, name in enumerate(self.names)}
        return [position[name] for name in names]

    @property
    def first_scans(self) -> NDArray[np.bool_]:
        """One row for each patient. Figures use these, since intervals and tests assume independent rows."""
        return np.isin(np.arange(len(self.patient)), np.unique(self.patient, return_index=True)[1])


@dataclass(frozen=True, eq=False)
class Fold:
    """A model learns from `training`, may stop early on `stopping`, and is judged on `held`."""

    training: Rows
    stopping: Rows
    held: Rows


def deal_folds(
    table: Table, rows: Rows, count: int, stopping_share: float, rng: np.random.Generator
) -> list[Fold]:
    """Return `count` folds of `rows`, stratified by outcome, with all scans of a patient on one side."""
    _, first, patient = np.unique(table.patient[rows], return_index=True, return_inverse=True)
    outcome = table.outcome[rows][first]
    order = np.lexsort((rng.random(len(first)), outcome))
    folds = []
    for number in range(count):
        held, stopping = order[number::count], list[int]()
        for own in (outcome, ~outcome):
            inside = rng.permutation(np.setdiff1d(np.flatnonzero(own), held))
            wanted = max(1, round(stopping_share * len(inside))) if stopping_share else 0
            stopping.extend(inside[: min(wanted, len(inside) - 1)])
        is_held, is_stopping = np.isin(patient, held), np.isin(patient, stopping)
        folds.append(Fold(rows[~is_held & ~is_stopping], rows[is_stopping], rows[is_held]))
    return folds
