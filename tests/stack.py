"""Real services for tests: one shared stack, and single services started as `neurorad serve SERVICE` does."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from neurorad.launcher import Addresses, running
from neurorad.settings import Settings

TOKEN = "a-token-for-the-tests"
AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}
SERVE = [sys.executable, "-m", "neurorad", "serve"]


@dataclass(frozen=True)
class Stack(Addresses):
    data_dir: Path


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """The five processes, with the API token TOKEN."""
    data_dir = tmp_path_factory.mktemp("stack")
    with running(Settings(tokens=[TOKEN], data_dir=data_dir, device="cpu", log_level="warning")) as addresses:
        yield Stack(**vars(addresses), data_dir=data_dir)


@pytest.fixture(scope="session")
def flair_file(synthetic, tmp_path_factory):
    """A generated scan with a lesion, as NIfTI. Its mask is `mask.nii.gz` beside it."""
    folder = tmp_path_factory.mktemp("scan")
    flair, mask = synthetic
    flair.to_nifti().to_filename(folder / "flair.nii.gz")
    mask.to_nifti().to_filename(folder / "mask.nii.gz")
    return folder / "flair.nii.gz"


@dataclass(frozen=True)
class Served:
    process: subprocess.Popen
    log: Path  # standard output and error

    def url(self, kind):
        """Wait until the service is ready, and return the address that it printed for `kind`."""

        def printed():
            ended = self.process.poll() is not None
            found = re.search(rf"^  {kind} +(\S+)$", self.log.read_text(), re.MULTILINE)
            assert found or not ended, self.log.read_text()
            return found

        return wait_for(printed, timeout_s=180)[1]


@contextmanager
def served(folder, *arguments, command=SERVE, **settings):
    """Run `neurorad serve ARGUMENTS` on free ports, with `settings` in a --config file."""
    folder.mkdir(exist_ok=True)
    settings = {"port": 0, "data_dir": folder / "data", "device": "cpu", **settings}
    (folder / "settings.yaml").write_text(json.dumps(settings, default=os.fspath))
    with (folder / "log").open("wb") as log:
        command = [*command, *arguments, "--config", folder / "settings.yaml"]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        yield Served(process, folder / "log")
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def stage_settings(stack):
    """Settings that point another gateway at the shared stages."""
    return {f"{stage}_address": address for stage, address in stack.stages.items()}


def wait_for(condition, timeout_s=30, interval_s=0.02):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(interval_s)
    return value


def metric(url, name, **labels):
    """Return the sum of the samples called `name` that have these labels."""
    families = text_string_to_metric_families(httpx.get(url, headers=AUTHORIZED).raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def spooled(data_dir):
    """Return the uploads that are on disk."""
    return [folder for folder, _, _ in os.walk(data_dir) if Path(folder).name.startswith("upload-")]
