"""A stage's worker threads, and the queue in front of them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from time import perf_counter
from typing import Any, TypeVar

from neurorad.core.progress import Progress
from neurorad.rpc.metrics import Metrics

Answer = TypeVar("Answer")


class Workers:
    """Runs so many functions at once; the others wait in turn. For use on one event loop."""

    def __init__(self, stage: str, count: int, metrics: Metrics) -> None:
        self._threads = ThreadPoolExecutor(count, thread_name_prefix=stage)
        self._idle = asyncio.Semaphore(count)
        self._running: set[Progress] = set()
        labels = ("stage",)
        self._wait = metrics.histogram("stage_wait_seconds", "A call's wait for a worker.", labels).labels(
            stage
        )
        self._work = metrics.histogram("stage_work_seconds", "A call's time on a worker.", labels).labels(
            stage
        )
        self._waiting = metrics.gauge("stage_waiting", "Calls that wait for a worker.", labels).labels(stage)
        self._busy = metrics.gauge("stage_running", "Calls that have a worker.", labels).labels(stage)
        metrics.gauge("stage_workers", "Calls that can run at once.", labels).labels(stage).set(count)

    @property
    def longest_silence_s(self) -> float:
        """How long the slowest worker has gone without a `checkpoint`."""
        return max((progress.silent_s for progress in self._running), default=0.0)

    def unmeasured(self, work: Callable[[], Answer]) -> asyncio.Future[Answer]:
        return asyncio.wrap_future(self._threads.submit(work))

    async def run(self, work: Callable[[], Answer]) -> Answer:
        """Return what `work` does. If cancelled, it never begins, or ends at its next `checkpoint`."""
        with self._wait.time(), self._waiting.track_inprogress():
            await self._idle.acquire()
        progress, context, start = Progress(), copy_context(), perf_counter()

        def finished(running: asyncio.Future[Any]) -> None:
            self._running.remove(progress)
            self._busy.dec()
            self._work.observe(perf_counter() - start)
            self._idle.release()
            if not running.cancelled():
                running.exception()  # marks it as seen, in case its caller has left

        self._running.add(progress)
        self._busy.inc()
        running = self.unmeasured(lambda: context.run(progress.follow, work))
        running.add_done_callback(finished)
        try:
            return await asyncio.shield(running)
        finally:
            progress.abandoned = True
