"""One column of a cohort, ready for statistics."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    values: NDArray[np.float64]  # one a patient, NaN where not measured; for a category, an index of `levels`
    levels: tuple[str, ...] = ()  # of a category, whose first is the reference

    def among(self, patients: NDArray[np.bool_]) -> Self:
        return replace(self, values=self.values[patients])

    def terms(self) -> dict[str, NDArray[np.float64]]:
        """Return a regression's columns: the values, or an indicator for each level present but the first."""
        if not self.levels:
            return {self.name: self.values}
        present = [int(level) for level in np.unique(self.values[~np.isnan(self.values)])]
        return {
            f"{self.name}: {self.levels[level]} against {self.levels[present[0]]}": np.where(
                np.isnan(self.values), np.nan, self.values == level
            )
            for level in present[1:]
        }
