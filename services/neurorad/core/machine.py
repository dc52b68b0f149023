"""What this process may use of the machine."""

import os
from collections.abc import Iterator
from contextlib import suppress
from math import floor
from pathlib import Path

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def available_cores(root: Path = Path("/")) -> int:
    """Return the cores that this process may run on, or its container's CPU quota if that is less.

    A fractional quota is rounded down, since a thread more than it pays for gets them all throttled.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, floor(min([cores, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """Yield the quota, in cores, of each cgroup from this process's own up to the top one in sight."""
    try:
        memberships = (root / "proc/self/cgroup").read_text("utf-8").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]  # cgroup v2
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # v2 writes "max" for no limit, and v1 writes -1
                texts = ((root / mount / folder / file).read_text("utf-8") for file in files)
                quota_us, period_us = map(int, " ".join(texts).split())
                if quota_us > 0:
                    yield quota_us / period_us
