"""Closed until opened: what refuses to start, and mutual TLS."""

import shutil
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import neurorad
from neurorad.core.bundle import Bundle, ModelStore
from neurorad.core.errors import InputError
from neurorad.launcher import running
from neurorad.rpc.network import MutualTls, is_loopback
from neurorad.rpc.remote import StageChannels
from neurorad.settings import Settings
from tests.conftest import unavailable
from tests.stack import served, stage_settings


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Return a function that makes an authority, and the settings of a service that it has signed."""
    if not shutil.which("openssl"):
        unavailable("openssl is not installed")

    def make():
        folder = tmp_path_factory.mktemp("tls")
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        for rest in (
            "-subj /CN=neurorad-ca -keyout ca.key -out ca.crt",
            "-subj /CN=neurorad -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key"
            " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
        ):
            subprocess.run(f"{new} {rest}".split(), cwd=folder, check=True, capture_output=True)
        return {"tls_cert": folder / "tls.crt", "tls_key": folder / "tls.key", "tls_ca": folder / "ca.crt"}

    return make


@pytest.mark.parametrize(
    ("service", "needs"),
    [([], "API tokens"), (["gateway"], "API tokens"), (["classification"], "mutual TLS")],
)
def test_another_address_without_credentials_refuses_to_start(stack, tmp_path, service, needs):
    with served(tmp_path, *service, "--host", "0.0.0.0", **stage_settings(stack)) as server:
        assert server.process.wait(60) == 2
    (sentence,) = server.log.read_text().splitlines()
    assert f"0.0.0.0 only with {needs}" in sentence


def test_the_gateway_sends_nothing_off_the_machine_in_the_clear():
    with pytest.raises(InputError, match="only with mutual TLS"):
        StageChannels(Settings(features_address="features.invalid:8103"))  # opens no connection


def test_only_this_machines_own_addresses_count_as_loopback():
    assert all(map(is_loopback, ["127.0.0.1", "127.8.8.8", "::1", "[::1]", "localhost"]))
    assert not any(map(is_loopback, ["0.0.0.0", "::", "", "0", "127.0.0.1.invalid", "localhost.invalid"]))


def test_a_key_of_another_certificate_is_named_at_the_start(certificates):
    with pytest.raises(InputError, match="the certificate's own"):
        MutualTls.read(Settings(**certificates() | {"tls_key": certificates()["tls_key"]}))


def test_a_stage_with_tls_answers_only_callers_that_its_authority_signed(certificates, tmp_path):
    own = certificates()
    ours, theirs = MutualTls.read(Settings(**own)), MutualTls.read(Settings(**certificates()))

    def answers(credentials):
        with (
            grpc.secure_channel(address, credentials)
            if credentials
            else grpc.insecure_channel(address) as channel
        ):
            check = health_pb2_grpc.HealthStub(channel).Check.future(
                health_pb2.HealthCheckRequest(), timeout=20
            )
            return check.code() is grpc.StatusCode.OK

    with served(tmp_path, "classification", **own) as stage:
        address = stage.url("gRPC").removeprefix("grpc://")
        assert answers(grpc.ssl_channel_credentials(ours.ca, ours.key, ours.cert))
        assert not answers(grpc.ssl_channel_credentials(ours.ca, theirs.key, theirs.cert))
        assert not answers(grpc.ssl_channel_credentials(ours.ca))
        assert not answers(None)


def test_the_five_services_serve_a_users_bundle_over_mutual_tls(certificates, flair_file, tmp_path):
    (models := tmp_path / "models").mkdir()
    settings = Settings(**certificates(), models=[models], device="cpu", data_dir=tmp_path / "data")
    with running(settings) as addresses:
        shipped = ModelStore().by_name("glioma-grade")
        copy = shutil.copytree(shipped.folder, models / "ours")  # after the start: no restart is needed
        ours = Bundle.seal(copy, shipped.manifest.model_copy(update={"name": "ours"}))
        result = neurorad.Client(addresses.rest_url).predict(flair=flair_file, model="ours")
        assert (result.model.digest, "segmentation" in result.timings_ms) == (ours.digest, True)
        with grpc.insecure_channel(addresses.stages["features"]) as plain, pytest.raises(grpc.RpcError):
            health_pb2_grpc.HealthStub(plain).Check(health_pb2.HealthCheckRequest(), timeout=20)
    assert not list(settings.data_dir.iterdir())
