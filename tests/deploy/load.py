"""Locust as a child process, and what it recorded."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.deploy.programs import ROOT


@dataclass(frozen=True)
class Load:
    process: subprocess.Popen
    folder: Path

    def requests(self, outcome=None):
        """Return the requests that have ended so far, as locustfile.py writes them."""
        lines = (self.folder / "journal").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if outcome in (None, entry["outcome"])]

    def count(self, outcome=None):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return len(self.requests(outcome))


@contextmanager
def offering(folder, urls, rate, *options, token="", at_most="20m"):
    """Offer `rate` requests a second, and wait for the last of them afterwards."""
    folder.mkdir(parents=True)
    (folder / "journal").touch()
    command = [sys.executable, "-m", "locust", f"--locustfile={ROOT}/deploy/locustfile.py", "--headless"]
    command += [f"--host={','.join(urls)}", f"--rate={rate}", f"--run-time={at_most}", "--only-summary"]
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [*command, f"--journal={folder}/journal", *options],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | {"NEURORAD_TOKEN": token},
        )
    try:
        yield Load(process, folder)
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(120)
        finally:
            process.kill()
