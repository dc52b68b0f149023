"""A raw run beside FLAIR requests, through the gateway and four services"""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import httpx

import neurorad
from neurorad.launcher import running
from neurorad.settings import Settings
from tests.benchmarks.timing import print_table
from tests.networks import raw_files, raw_processes
from tests.stack import wait_for

ROUNDS = 3


def main(data):
    flair = min((data / "small-lesions").glob("tabriz-*/flair.nii.gz"))
    files = {role: path.read_bytes() for role, path in raw_files(data).items()}
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(port=0, device="cpu", data_dir=Path(folder), log_level="warning")
        with running(settings) as addresses, httpx.Client(base_url=addresses.rest_url, timeout=600) as http:
            client = neurorad.Client(addresses.rest_url)

            def flair_ms():
                start = time.perf_counter()
                client.predict(flair=flair)
                return 1000 * (time.perf_counter() - start)

            def start_run():
                job = http.post("/v1/jobs", files=files).raise_for_status().headers["location"]
                return job, wait_for(lambda: raw_processes(folder), 120)[0]

            flair_ms()
            alone, beside, freed_s = [], [], []
            for _ in range(ROUNDS):  # in turns, so that a busy moment slows both
                alone += [flair_ms() for _ in range(8)]
                job, run = start_run()
                wait_for(lambda job=job: "Registering" in http.get(job).json()["reason"], 600, 0.1)
                beside += [flair_ms() for _ in range(8)]
                assert run.is_running()
                start = time.perf_counter()
                http.delete(job).raise_for_status()
                wait_for(lambda run=run: not run.is_running(), interval_s=0.005)
                freed_s.append(time.perf_counter() - start)

            # From the upload to the report, which the gateway draws.
            throughout = []
            with ThreadPoolExecutor(1) as pool:
                starting = pool.submit(start_run)
                while not starting.done() or http.get(starting.result()[0]).json()["state"] == "queued":
                    throughout.append(flair_ms())
                    time.sleep(0.5)
            features = http.get(starting.result()[0]).json()["revisions"][0]["result"]["features"]
            assert sum(value is not None for value in features.values()) == 294

    print_table(
        [f"Load average {os.getloadavg()[0]:.1f}", "Median", "Largest"],
        [
            ["A FLAIR request alone, ms", median(alone), max(alone)],
            ["During registration, ms", median(beside), max(beside)],
            ["Throughout a whole job, ms", median(throughout), max(throughout)],
            ["Registration over alone", f"{median(beside) / median(alone):.2f}", ""],
            [
                "From deleting the job to the end of its process, s",
                f"{median(freed_s):.2f}",
                f"{max(freed_s):.2f}",
            ],
        ],
    )
