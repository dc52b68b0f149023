"""Timing and tables for the benchmarks."""

import json
import subprocess
import sys
import time
from statistics import median

# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = """
import json, os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
cpu_s = usage.ru_utime + usage.ru_stime
print(json.dumps([time.perf_counter() - start, cpu_s, usage.ru_maxrss * 1024 / 1e6]))
sys.exit(status != 0)
"""


def command_cost(*arguments, **options):
    """Return the seconds, CPU seconds and peak megabytes of a neurorad command."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "neurorad", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def median_ms(work, repeats=9, clock=time.perf_counter):
    """Return the median time of `work`, after one call to warm it."""
    return side_by_side_ms([work], repeats, clock)[0]


def side_by_side_ms(works, repeats=9, clock=time.perf_counter):
    """Return each work's median time. They take turns, so that a busy moment slows them all."""
    times = [[] for _ in works]
    for _ in range(repeats + 1):
        for work, own in zip(works, times, strict=True):
            start = clock()
            work()
            own.append(1000 * (clock() - start))
    return [median(own[1:]) for own in times]


def print_table(header, rows):
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        cells = (
            f"{cell:,.{0 if abs(cell) >= 100 else 1}f}" if isinstance(cell, float) else str(cell)
            for cell in row
        )
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
