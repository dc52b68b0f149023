"""The locks, the Compose file and the Bento."""

import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager

import httpx
import psutil
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import neurorad
from neurorad.settings import STAGES, Settings
from tests.deploy.programs import CHART, ROOT, run
from tests.deploy.prometheus import SERVICES
from tests.gateway.gate import free_ports
from tests.stack import TOKEN, stage_settings, wait_for

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
IMAGE = {"sys_platform": "linux", "platform_machine": "x86_64", "python_version": "3.11"}


def locked(file):
    """Return each package's version, and whether it is there because pyproject.toml names it."""
    entries = re.split(r"^(?=[a-z0-9])", (ROOT / "deploy" / file).read_text(), flags=re.MULTILINE)[1:]
    assert all("--hash=" in entry and "://" not in entry for entry in entries)
    pins = (
        (re.match(r"([\w.-]+)\S*==(\S+)", entry), "neurorad (pyproject.toml)" in entry) for entry in entries
    )
    return {pin[1]: (pin[2], direct) for pin, direct in pins}


def test_the_lock_is_current():
    extras = PROJECT["optional-dependencies"]
    declared = map(Requirement, PROJECT["dependencies"] + extras["postgres"] + extras["s3"])
    wanted = {
        canonicalize_name(one.name): one.specifier
        for one in declared
        if not one.marker or one.marker.evaluate(IMAGE)
    }
    pins = {name: version for name, (version, direct) in locked("requirements.txt").items() if direct}
    assert pins.keys() == wanted.keys(), "run `make lock`"
    assert [name for name in pins if pins[name] not in wanted[name]] == [], "run `make lock`"


def test_no_image_holds_torch_and_only_the_gpu_one_holds_cuda():
    common, cuda = locked("requirements.txt").keys(), locked("requirements-gpu.txt").keys()
    assert "torch" not in common | cuda
    assert not common & cuda
    assert any(name.startswith("nvidia-cudnn") for name in cuda)


def test_the_chart_asks_for_this_versions_image():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == PROJECT["version"]


def test_compose_wires_five_services_with_real_settings_and_publishes_on_loopback_only():
    command = ["docker-compose", f"--file={ROOT}/deploy/compose.yaml", "config", "--format=json"]
    services = json.loads(run(*command, env=os.environ | {"NEURORAD_TOKENS": TOKEN}))["services"]
    for name in SERVICES:
        settings = {variable.removeprefix("NEURORAD_").lower() for variable in services[name]["environment"]}
        assert settings <= Settings.model_fields.keys()
    for stage in STAGES:
        address = services["gateway"]["environment"][f"NEURORAD_{stage.upper()}_ADDRESS"]
        assert address == f"{stage}:{services[stage]['environment']['NEURORAD_PORT']}"
        assert stage in services["certificates"]["entrypoint"]
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(
            os.access(mount["source"], os.R_OK) for mount in service["volumes"] if mount["type"] == "bind"
        )


@pytest.fixture(scope="module")
def bento(stack, tmp_path_factory):
    """Build the Bento, and return a function that serves it in front of the shared stages."""
    home = tmp_path_factory.mktemp("bentoml")
    variables = {f"NEURORAD_{name.upper()}": value for name, value in stage_settings(stack).items()}
    variables |= os.environ | {"BENTOML_HOME": str(home), "BENTOML_DO_NOT_TRACK": "True"}
    variables["NEURORAD_DATA_DIR"] = str(home / "data")
    (home / "data/jobs").mkdir(mode=0o700, parents=True)  # a job store, which could hold tokens but has none
    bentoml = [sys.executable, "-m", "bentoml"]
    run(*bentoml, "build", "--bentofile=deploy/bentofile.yaml", ".", cwd=ROOT, env=variables)

    @contextmanager
    def serving(tokens):
        port, grpc_port = free_ports(2)
        with (home / "log").open("wb") as log:
            process = psutil.Popen(
                [*bentoml, "serve", "neurorad:latest", "--host=127.0.0.1", f"--port={port}"],
                cwd=home,
                env=variables | {"NEURORAD_TOKENS": tokens, "NEURORAD_GRPC_PORT": str(grpc_port)},
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        try:
            yield f"http://127.0.0.1:{port}", home / "log"
        finally:
            process.terminate()
            process.wait(60)

    return serving


def test_the_bento_predicts_under_bentoml_serve(bento, flair_file):
    def is_ready():
        try:
            return httpx.get(f"{url}/readyz").is_success
        except httpx.TransportError:
            return False

    with bento(TOKEN) as (url, _):
        wait_for(is_ready, timeout_s=120)
        assert neurorad.Client(url, token=TOKEN).predict(flair=flair_file).count > 0
        assert httpx.get(f"{url}/v1/models").status_code == 401


def test_the_bento_does_not_start_without_tokens(bento):
    with bento("") as (_, log):
        wait_for(lambda: "only with API tokens" in log.read_text(), timeout_s=120)
