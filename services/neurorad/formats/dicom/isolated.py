"""Calling a function in a child process that may crash or hang without harm to this one.

A child takes most of a second to start, so one that has answered waits for the next call. One that has
failed is never used again. `multiprocessing` would run the caller's main script anew in each child.
"""

import os
import pickle
import subprocess
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from threading import Timer
from typing import IO, cast


class _Child:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as isolated; isolated._serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.stop = weakref.finalize(self, _stop, self.process, os.getpid())

    def ask(self, request: bytes, size: int) -> bytes:
        requests, answers = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)
        try:
            requests.write(request)
            requests.flush()
        except OSError:
            return b""
        return answers.read(size)


_IDLE: dict[int, list[_Child]] = defaultdict(list)  # by process id: a fork must not share its parent's


def call(
    function: Callable[..., bytes], arguments: tuple[object, ...], size: int, timeout_s: float
) -> bytes | None:
    """Return the `size` bytes that `function` gives, or None if it fails or takes too long."""
    child = _take()
    watchdog = Timer(timeout_s, child.process.kill)
    watchdog.start()
    answer = b""
    try:
        answer = child.ask(pickle.dumps((function, arguments)), size)
    finally:
        watchdog.cancel()
        if len(answer) == size:
            _IDLE[os.getpid()].append(child)
        else:
            child.stop()
    return answer if len(answer) == size else None


def _take() -> _Child:
    with suppress(IndexError):
        while True:
            if (child := _IDLE[os.getpid()].pop()).process.poll() is None:
                return child
    return _Child()


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError), process:
            process.kill()


def _serve() -> None:
    """Answer until the parent closes the pipe or dies, which ends `pickle.load` with an error."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not pass for an answer
    while True:
        function, arguments = pickle.load(sys.stdin.buffer)
        answers.write(function(*arguments))
        answers.flush()
