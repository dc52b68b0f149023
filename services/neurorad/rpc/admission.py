"""The bound on requests and bytes that one process holds at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from neurorad.core.errors import BusyError, LimitError

# Claims this many more bytes until the request ends, or raises. Call it before taking them.
Reserve = Callable[[int], None]


class Admission:
    """Refuses what is past the bound at once, so that no queue grows. For use on one event loop."""

    def __init__(self, max_requests: int, max_bytes: int, of: str = "requests") -> None:
        self._of = of
        self._max_requests, self._max_bytes = max_requests, max_bytes
        self.requests = self.bytes = 0

    @contextmanager
    def admit(self) -> Iterator[Reserve]:
        if self.requests >= self._max_requests:
            raise BusyError(f"The server has all the {self._of} that it accepts at once; try again shortly.")
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            if held + size > self._max_bytes:
                raise LimitError(
                    f"The study needs more than this server's limit of {self._max_bytes:,} bytes."
                )
            if self.bytes + size > self._max_bytes:
                raise BusyError("The server holds all the data that it accepts at once; try again shortly.")
            held += size
            self.bytes += size

        self.requests += 1
        try:
            yield reserve
        finally:
            self.requests -= 1
            self.bytes -= held


def raw_admission(requests: int, bytes_each: int) -> Admission:
    return Admission(requests, requests * bytes_each, "runs on T1 or BOLD")
