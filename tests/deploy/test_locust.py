import shutil
from importlib.util import find_spec

import pytest

from neurorad.core.bundle import Bundle, ModelStore
from neurorad.launcher import running
from neurorad.settings import Settings
from tests.conftest import unavailable
from tests.deploy.load import offering
from tests.stack import wait_for


@pytest.fixture(autouse=True)
def locust():
    if not find_spec("locust"):
        unavailable("locust is not installed")


def test_locust_tells_right_answers_from_refusals_and_from_wrong_ones(tmp_path):
    (models := tmp_path / "models").mkdir()
    with running(Settings(models=[models], max_requests=1, device="cpu", log_level="warning")) as addresses:

        def seen(outcome):
            return load.count() and {request["scheme"] for request in load.requests(outcome)} == {
                "http",
                "grpc",
            }

        # At a rate that no machine meets with one request at a time.
        with offering(tmp_path / "load", [addresses.rest_url, addresses.grpc_url], 23, at_most="2m") as load:
            wait_for(lambda: seen("answered") and seen("refused"), timeout_s=100)
            assert load.requests("failed") == []

            shipped = ModelStore().by_name("glioma-grade")
            everything = shipped.manifest.segmenter.model_copy(update={"threshold": 1e-9})
            folder = shutil.copytree(shipped.folder, tmp_path / "wrong")
            Bundle.seal(folder, shipped.manifest.model_copy(update={"segmenter": everything}))
            folder.rename(models / "wrong")
            wait_for(lambda: load.count("failed"), timeout_s=100)
    assert "misses the lesion" in load.requests("failed")[0]["error"]
    assert load.process.returncode == 1
