"""When the gateway calls a stage again. Stages keep no state, so a second call can only cost time."""

from dataclasses import dataclass
from random import uniform
from typing import Literal, get_args

import grpc

from neurorad.core.errors import (
    BusyError,
    DeadlineError,
    NeuroradError,
    UnavailableError,
    UnknownModelError,
)

Cause = Literal["lost", "busy", "unavailable", "unknown_model"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
# A study that ends its replica must not end them all, and overload must not be multiplied.
_ONCE: tuple[Cause, ...] = ("lost", "busy")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 0.5


def cause_of(error: NeuroradError) -> Cause | None:
    """Return why another replica might answer, or None if it would say the same."""
    match error:
        case DeadlineError():
            return None
        case BusyError():
            return "busy"
        case UnavailableError():
            return "lost" if isinstance(error.__cause__, grpc.RpcError) else "unavailable"
        case UnknownModelError():  # during an upgrade, only some replicas have a shipped bundle
            return "unknown_model"
    return None


@dataclass
class Attempts:
    """What one call of a stage has left."""

    patience_s: float
    failures: tuple[Cause, ...] = ()

    def pause_after(self, cause: Cause) -> float | None:
        """Return the seconds to wait before the next attempt, or None to give up."""
        if cause in _ONCE and cause in self.failures:
            return None
        pause_s = min(_FIRST_PAUSE_S * 2 ** min(len(self.failures), 8), _LONGEST_PAUSE_S) * uniform(0.5, 1)
        self.failures += (cause,)
        if cause not in _ONCE:
            self.patience_s -= pause_s
            if self.patience_s < 0:
                return None
        return pause_s
