"""`make load`: what five services on this machine answer under Locust, beside the pipeline in one process.

Locust runs on the same cores, and its work counts against the services.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

import neurorad
from neurorad.core.machine import available_cores
from neurorad.demo.synthetic import synthetic_flair
from neurorad.launcher import running
from neurorad.rpc.process import limit_threads
from neurorad.settings import Settings
from tests.benchmarks.timing import print_table
from tests.deploy.load import offering
from tests.stack import metric, wait_for

WINDOW_S, SETTLE_S = 15, 6  # a run is measured after its queue has filled
ROUNDS, SOAK_ANSWERS = 3, 2000


@cache
def _model():
    limit_threads(1)
    return neurorad.load_model("glioma-grade", device="cpu", threads=1)


def _predict_for_a_window(scan):
    _model().predict(scan, clinical={"age": 54})
    start, count = time.perf_counter(), 0
    while (spent_s := time.perf_counter() - start) < WINDOW_S:
        _model().predict(scan, clinical={"age": 54})
        count += 1
    return count / spent_s


def _rates(load, end):
    """Return the requests a second that were offered, answered and refused, and an answer's median time."""
    assert not load.requests("failed"), load.requests("failed")[0]
    start = min(request["start"] for request in load.requests()) + SETTLE_S

    def per_second(moment, outcome=None):
        return sum(start <= request[moment] < end for request in load.requests(outcome)) / (end - start)

    wait_s = median(one["end"] - one["start"] for one in load.requests("answered") if one["start"] >= start)
    return [per_second("start"), per_second("end", "answered"), per_second("end", "refused"), wait_s]


def _offer(folder, urls, rate):
    with offering(folder, urls, rate) as load:
        wait_for(load.count, timeout_s=120)
        time.sleep(SETTLE_S + WINDOW_S)
        end = time.time()
    return _rates(load, end)


def _soak(folder, addresses, rate, answers):
    """Return the rates, each service's memory along the way, and its CPU time for an answer."""

    def read(name, scale):
        return {service: scale * metric(url, name) for service, url in addresses.metrics_urls.items()}

    memory_mib, before = {}, read("process_cpu_seconds_total", 1000)
    with offering(folder, [addresses.rest_url, addresses.grpc_url], rate, at_most="60m") as load:
        for count in (answers // 10, answers // 4, answers // 2, 3 * answers // 4, answers):
            while load.count("answered") < count:
                time.sleep(2)
            memory_mib[count] = read("process_resident_memory_bytes", 2**-20)
        end, own_s = time.time(), sum(psutil.Process(load.process.pid).cpu_times()[:2])
    spent_ms = {name: ms - before[name] for name, ms in read("process_cpu_seconds_total", 1000).items()}
    answered = len(load.requests("answered"))
    cpu_ms = {name: ms / answered for name, ms in (spent_ms | {"Locust": 1000 * own_s}).items()}
    return _rates(load, end), memory_mib, cpu_ms


def main(answers=SOAK_ANSWERS):
    cores = available_cores()
    with (
        TemporaryDirectory() as folder,
        running(
            Settings(device="cpu", workers=cores, data_dir=Path(folder, "data"), log_level="warning")
        ) as addresses,
        ProcessPoolExecutor(cores, get_context("spawn")) as processes,
    ):
        scan = Path(folder, "flair.nii.gz")
        synthetic_flair()[0].to_nifti().to_filename(scan)
        rounds = []
        for turn in range(ROUNDS):  # in turns, so that a busy moment slows them all
            local = sum(processes.map(_predict_for_a_window, [scan] * cores))
            urls = enumerate((addresses.rest_url, addresses.grpc_url))
            rounds.append([local, *(_offer(Path(folder, f"{turn}-{n}"), [url], local)[1] for n, url in urls)])
        local, rest, grpc = map(median, zip(*rounds, strict=True))
        routes = {"In process, one process a core": local, "Gateway, REST": rest, "Gateway, gRPC": grpc}
        print_table(
            [f"{cores} cores", "Answers/s", "Of in process"],
            [[name, f"{rate:.2f}", f"{rate / local:.1%}"] for name, rate in routes.items()],
        )

        peak, both = max(rest, grpc), [addresses.rest_url, addresses.grpc_url]
        rows = {share: _offer(Path(folder, f"x{share}"), both, share * peak) for share in (0.5, 1.25)}
        rows[3], memory_mib, cpu_ms = _soak(Path(folder, "soak"), addresses, 3 * peak, answers)
    peak = max(peak, *(row[1] for row in rows.values()))
    print_table(
        ["Load", "Offered/s", "Answered/s", "429/s", "Median answer, s", "Of peak"],
        [
            [f"{share} x", *(f"{cell:.2f}" for cell in row), f"{row[1] / peak:.0%}"]
            for share, row in rows.items()
        ],
    )
    print_table(
        ["At 3 x", "CPU for an answer, ms", *(f"MiB at {count:,}" for count in memory_mib)],
        [
            [name, ms, *(sample.get(name, "") for sample in memory_mib.values())]
            for name, ms in cpu_ms.items()
        ],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
