"""Replicas that die, hang, leave or lack a model, and what the caller sees of it."""

import shutil
from contextlib import ExitStack

import httpx
import pytest

import neurorad
from neurorad.core.bundle import Bundle, ModelStore
from neurorad.core.errors import InternalError, UnavailableError
from tests.gateway.gate import Gate, free_ports, gateway_before
from tests.stack import metric, served, stage_settings, wait_for


class Replaceable:
    """A gateway, and a segmentation service that can be started again at the same address."""

    def __init__(self, stack, folder, cleanup):
        self.gate, self._cleanup = Gate(folder), cleanup
        (self._port,) = free_ports(1)
        self._stage = None
        self.gateway = cleanup.enter_context(
            gateway_before(stack, folder / "gateway", f"127.0.0.1:{self._port}", retry_s=120)
        )

    def start(self, **settings):
        if self._stage:
            self._stage.process.terminate()
            self._stage.process.wait(60)
        self._stage = self._cleanup.enter_context(
            served(
                self.gate.folder / "stage",
                "segmentation",
                command=self.gate.command,
                port=self._port,
                **settings,
            )
        )
        self._stage.url("gRPC")
        self.client = neurorad.Client(self.gateway.url("REST"))
        return self._stage

    def retries(self, cause):
        return metric(f"{self.gateway.url('REST')}/metrics", "neurorad_stage_retries_total", cause=cause)


@pytest.fixture(scope="module")
def system(stack, tmp_path_factory):
    with ExitStack() as cleanup:
        yield Replaceable(stack, tmp_path_factory.mktemp("faults"), cleanup)


@pytest.mark.parametrize(
    ("fault", "reason"), [("broken", "no longer runs the network"), ("hold", "has not returned in 2 s")]
)
def test_a_broken_or_hung_device_ends_the_process_and_its_successor_answers(
    system, pool, flair_file, fault, reason
):
    stage, lost = system.start(stuck_s=2), system.retries("lost")
    with system.gate.set(fault):
        request = pool.submit(system.client.predict, flair=flair_file)
        assert stage.process.wait(60) == 1
    assert reason in stage.log.read_text()
    assert httpx.get(f"{system.gateway.url('REST')}/readyz").status_code == 200
    system.start()
    assert request.result().status == "no_lesion"
    assert system.retries("lost") == lost + 1


def test_a_long_study_is_not_taken_for_a_hung_one_and_a_failed_one_is_not_repeated(system, flair_file):
    stage = system.start(stuck_s=1)
    with system.gate.set("long"), pytest.raises(httpx.ReadTimeout):
        httpx.post(
            f"{system.gateway.url('REST')}/v1/predict", files={"flair": flair_file.read_bytes()}, timeout=3
        )
    with system.gate.set("fail"), pytest.raises(InternalError):
        system.client.predict(flair=flair_file)
    assert system.gate.calls() == 1
    assert stage.process.poll() is None


def test_a_study_that_ends_its_replica_is_given_only_one_more(system, pool, flair_file):
    with system.gate.set("crash"):
        first = system.start()
        request = pool.submit(system.client.predict, flair=flair_file)
        first.process.wait(60)
        system.start()
        assert isinstance(request.exception(), UnavailableError)
        assert system.gate.calls() == 2


def test_a_request_waits_for_a_replica_that_has_its_digest(stack, pool, flair_file, tmp_path):
    shipped = ModelStore().by_name("flair-lesions")
    folder = shutil.copytree(shipped.folder, tmp_path / "new")
    new = Bundle.seal(folder, shipped.manifest.model_copy(update={"description": "A later version."}))
    (later := tmp_path / "later").mkdir()
    with ExitStack() as cleanup:
        stages = {
            name: cleanup.enter_context(served(tmp_path / name, name, models=[later]))
            for name in ("preprocessing", "segmentation", "features")
        }
        found = {
            f"{name}_address": stage.url("gRPC").removeprefix("grpc://") for name, stage in stages.items()
        }
        settings = stage_settings(stack) | found | {"models": [folder], "retry_s": 120}
        url = cleanup.enter_context(served(tmp_path / "gateway", "gateway", **settings)).url("REST")
        request = pool.submit(neurorad.Client(url).predict, flair=flair_file)
        wait_for(lambda: metric(f"{url}/metrics", "neurorad_stage_retries_total", cause="unknown_model"))
        shutil.copytree(folder, tmp_path / "copy").rename(later / "new")
        assert request.result().model.digest == new.digest != shipped.digest


def test_a_gateway_that_is_leaving_still_answers_and_closes_its_connections(stack, tmp_path):
    with served(tmp_path, "gateway", linger_s=600, **stage_settings(stack)) as gateway:
        models = f"{gateway.url('REST')}/v1/models"
        assert "connection" not in httpx.get(models).headers
        gateway.process.terminate()
        wait_for(lambda: httpx.get(models).raise_for_status().headers.get("connection") == "close")
        gateway.process.kill()
