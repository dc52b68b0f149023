"""Timing and tables for the benchmarks."""

import time
from statistics import median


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
