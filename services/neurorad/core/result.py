"""What a prediction returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from neurorad.core.volume import Mask

NOTICE = "For research use only; not for diagnosis or treatment."

Features = Mapping[str, float | None]  # None where a feature is undefined


class Status(StrEnum):
    OK = "ok"
    NO_LESION = "no_lesion"
    RISK_WITHHELD = "risk_withheld"


@dataclass(frozen=True)
class ModelId:
    name: str
    digest: str


@dataclass(frozen=True)
class Measurements:
    """The features stage's answer. Volume and count are taken on the scan's own voxels."""

    volume_ml: float
    count: int  # lesions that touch at no face, edge or corner
    features: Features


@dataclass(frozen=True)
class Risk:
    """A probability with its explanation: `baseline` and `contributions` sum to its log-odds."""

    outcome: str
    probability: float
    threshold: float
    baseline: float  # log-odds of a patient at the training mean
    contributions: Mapping[str, float]  # by feature or clinical variable, largest in size first

    @property
    def positive(self) -> bool:
        return self.probability >= self.threshold


@dataclass(frozen=True)
class Withheld:
    """Why there is no risk."""

    reasons: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Result:
    """One study's mask, measurements and risk."""

    status: Status
    model: ModelId
    mask: Mask  # on the input's own grid
    volume_ml: float | None  # None for pictures whose spacing and slice order were not given
    count: int
    features: Features
    risk: Risk | None
    messages: tuple[str, ...]
    timings_ms: Mapping[str, float]
    notes: tuple[str, ...] = ()  # those of `messages` that only say how the input was read

    def to_dict(self) -> dict[str, Any]:
        """Return all but the mask's voxels, as plain JSON values."""
        return {
            "status": self.status.value,
            "model": asdict(self.model),
            "lesion": {"volume_ml": self.volume_ml, "count": self.count, "origin": self.mask.origin.value},
            "features": dict(self.features),
            "risk": self.risk and {**asdict(self.risk), "positive": self.risk.positive},
            "messages": list(self.messages),
            "notes": list(self.notes),
            "timings_ms": dict(self.timings_ms),
            "notice": NOTICE,
        }
