"""Joining the slices of concurrent studies into one call of the network."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Condition, Lock

import numpy as np
from numpy.typing import NDArray

# (batch, channel, row, column) intensities to (batch, row, column) lesion probabilities
Network = Callable[[NDArray[np.float32]], NDArray[np.float32]]


@dataclass(eq=False)
class _Job:
    slices: NDArray[np.float32]
    answer: Future[NDArray[np.float32]] = field(default_factory=Future)


class Batcher:
    """A network that several threads may call at once. One batch runs at a time, oldest job first.

    It has no thread of its own: whichever caller gets the turn runs the batch for all who are in it.
    A batch that is not full waits at most `wait_s` for more.
    """

    def __init__(self, network: Network, max_batch: int, wait_s: float) -> None:
        self._network, self._max_batch, self._wait_s = network, max_batch, wait_s
        self._waiting: list[_Job] = []
        self._arrival, self._turn = Condition(), Lock()

    def __call__(self, slices: NDArray[np.float32]) -> NDArray[np.float32]:
        job = _Job(slices)
        with self._arrival:
            self._waiting.append(job)
            self._arrival.notify()
        with self._turn:
            while not job.answer.done():
                self._run(self._take())
        return job.answer.result()

    def _take(self) -> list[_Job]:
        with self._arrival:
            self._arrival.wait_for(lambda: _count(self._waiting) >= self._max_batch, self._wait_s)
            batch = self._waiting[:1]
            for job in self._waiting[1:]:
                alike = job.slices.shape[1:] == batch[0].slices.shape[1:]
                if alike and _count([*batch, job]) <= self._max_batch:
                    batch.append(job)
            self._waiting = [job for job in self._waiting if job not in batch]
            return batch

    def _run(self, batch: list[_Job]) -> None:
        try:
            answers = self._network(np.concatenate([job.slices for job in batch]))
        except BaseException as error:  # every caller in the batch must hear of it, or would wait for ever
            for job in batch:
                job.answer.set_exception(error)
            return
        ends = np.cumsum([len(job.slices) for job in batch])
        for job, answer in zip(batch, np.split(answers, ends[:-1]), strict=True):
            job.answer.set_result(answer)


def _count(jobs: list[_Job]) -> int:
    return sum(len(job.slices) for job in jobs)
