import os
import re

import yaml

import neurorad
from neurorad.launcher import running
from neurorad.settings import Settings
from tests.deploy.programs import ROOT, run
from tests.deploy.prometheus import SERVICES, prometheus
from tests.stack import wait_for

RULES = ROOT / "deploy/prometheus"


def test_every_alert_passes_its_promtool_test_and_has_a_section_in_the_runbook():
    run("promtool", "check", "config", RULES / "prometheus.yaml")
    run("promtool", "test", "rules", RULES / "rules.test.yaml")
    (group,) = yaml.safe_load((RULES / "rules.yaml").read_text())["groups"]
    alerts = {rule["alert"] for rule in group["rules"]}
    assert set(re.findall(r"alertname: (\w+)", (RULES / "rules.test.yaml").read_text())) == alerts
    assert (
        set(re.findall(r"^### (Neurorad\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)) == alerts
    )


def test_prometheus_scrapes_all_five_services_and_every_query_finds_its_series(flair_file, tmp_path):
    run(ROOT / "deploy/certificates.sh", tmp_path, str(os.getuid()))
    tls = {"tls_cert": tmp_path / "tls.crt", "tls_key": tmp_path / "tls.key", "tls_ca": tmp_path / "ca.crt"}
    with running(Settings(**tls, device="cpu", log_level="warning")) as addresses:
        neurorad.Client(addresses.rest_url).predict(
            flair=flair_file, model="glioma-grade", clinical={"age": 54}
        )
        targets = [
            {
                "targets": [url.split("/")[2]],
                "labels": {"component": name, "installation": "imaging/neurorad"},
            }
            for name, url in addresses.metrics_urls.items()
        ]
        with prometheus(tmp_path, {"job_name": "neurorad", "static_configs": targets}) as server:
            wait_for(lambda: server.scraped() == SERVICES, timeout_s=60)
            assert server.without_data("imaging") == []
            assert server.without_data("elsewhere")
