"""Long work reports between its steps, so that a server can stop it, or see that it is stuck."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

from neurorad.core.errors import AbandonedError

Answer = TypeVar("Answer")


@dataclass(eq=False)
class Progress:
    """Shared by the thread that works and the one that waits for it."""

    abandoned: bool = False
    reported_at: float | None = None  # on the `monotonic` clock

    def follow(self, work: Callable[[], Answer]) -> Answer:
        """Run `work`, whose calls of `checkpoint` report here."""
        token = _followed.set(self)
        try:
            checkpoint()
            return work()
        finally:
            _followed.reset(token)

    @property
    def silent_s(self) -> float:
        return 0.0 if self.reported_at is None else monotonic() - self.reported_at


_followed: ContextVar[Progress | None] = ContextVar("progress", default=None)
_listener: ContextVar[Callable[[str], object] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Callable[[str], object]) -> Iterator[None]:
    """Call `listener` with each step that the work inside begins."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def checkpoint(step: str = "") -> None:
    """Raise if nobody waits for the answer any more. `step` tells people what begins: "Correcting motion"."""
    if step and (listener := _listener.get()):
        listener(step)
    if progress := _followed.get():
        if progress.abandoned:
            raise AbandonedError("The caller left before the answer.")
        progress.reported_at = monotonic()
