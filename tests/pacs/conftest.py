"""One gateway serves most tests. Its rules go by sender, so a test picks its route by its AE title."""

from types import SimpleNamespace

import pytest

from neurorad.launcher import running
from neurorad.settings import Settings
from tests.pacs.doubles import Archive, fhir_server
from tests.pacs.servers import Orthanc, free_port, private_network
from tests.pacs.site import needs_c3, site_of, variant_model
from tests.pacs.studies import MARKER, UID_MARKER, halved
from tests.stack import stage_settings


@pytest.fixture(scope="package", autouse=True)
def ports():
    with private_network():
        names = ("gateway", "orthanc", "web", "archive", "dcmtk", "down")
        yield SimpleNamespace(**{name: free_port() for name in names})


@pytest.fixture(scope="package")
def stages(ports, tmp_path_factory):
    """The settings that lead a gateway to four running stages, which have the model `lab` too."""
    models = tmp_path_factory.mktemp("models")
    variant_model(models, "lab", "glioma-grade", needs_c3)
    with running(Settings(models=[models], device="cpu", jobs=False, log_level="warning")) as addresses:
        yield {"models": [models], **stage_settings(addresses)}


@pytest.fixture(scope="package")
def flair(synthetic):
    return synthetic[0]


@pytest.fixture(scope="package")
def small(flair):
    return halved(flair)


@pytest.fixture(scope="package")
def archive(ports):
    with Archive(ports.archive) as archive:
        yield archive


@pytest.fixture(scope="package")
def fhir(ports):
    with fhir_server() as server:
        yield server


@pytest.fixture(scope="package")
def orthanc(ports, tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc"), ports.orthanc, ports.web, ports.gateway) as orthanc:
        yield orthanc


@pytest.fixture(scope="package")
def site(ports, stages, archive, fhir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "enrolled.txt").write_text("somebody-else\n")
    peers = {
        "archive": {"address": archive.address},
        "down": {"address": f"DOWN@127.0.0.1:{ports.down}"},
        "orthanc": {"address": f"ORTHANC@127.0.0.1:{ports.orthanc}"},
        "orthanc-move": {"address": f"ORTHANC@127.0.0.1:{ports.orthanc}", "retrieve": "move"},
        "orthanc-web": {"address": f"http://127.0.0.1:{ports.web}/dicom-web"},
    }
    enrolled = {"procedure_codes": ["STUDY-7"], "enrolled": folder / "enrolled.txt"}
    lab = {"model": "lab", "eligible": {"procedure_codes": ["LAB"]}, "release": "automatic"}
    rules = [
        {"name": "plain", "senders": ["SCANNER"]},
        {"name": "anything", "senders": ["ANYTHING"], "series": "."},
        {"name": "two", "senders": ["TWO"], "send_to": ["down", "archive"]},
        {"name": "dimse", "senders": ["ORTHANC"], "send_to": ["orthanc"]},
        {"name": "web", "senders": ["settings:1"], "send_to": ["orthanc-web"]},
        {"name": "risk", "senders": ["RISK", "settings:1"], "model": "glioma-grade", "eligible": enrolled},
        {"name": "open", "senders": ["settings:1"]},
        {"name": "networks", "senders": ["NETWORKS"], "model": "brain-networks", "send_to": ["orthanc"]},
        {"name": "lab", "senders": ["LAB"], **lab},
        {"name": "lab-orthanc", "senders": ["LABORTHANC"], "send_to": ["orthanc"], **lab},
    ]
    settings = {
        "peers": peers,
        "rules": rules,
        "send_to": ["archive"],
        "fhir": fhir.settings | {"poll_s": 0.5},
    }
    with site_of(folder, dicom_port=ports.gateway, **settings, **stages) as site:
        site.enrolled = folder / "enrolled.txt"
        yield site
        assert_discreet(site)  # over all that the tests have made it do


def assert_discreet(site):
    log, metrics = site.server.log.read_text(), site.http.get("/metrics").raise_for_status().text
    reasons = [job["reason"] for job in site.http.get("/v1/jobs?limit=1000").json()["jobs"]]
    names = [path.name for path in site.data_dir.rglob("*")]
    for text in (log, metrics, *site.errors, *reasons, *names):
        assert MARKER.lower() not in text.lower()
        assert UID_MARKER not in text
    assert "unexpected failure" not in log
