import csv
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.dicom_series import save
from tests.pacs.studies import study
from tests.stack import TOKEN, wait_for

LOCUSTFILE = Path(__file__).parents[2] / "deploy/locustfile_dicom.py"


def test_locust_sends_studies_by_c_store_and_follows_them_to_their_results(site, archive, small, tmp_path):
    save(study(small), tmp_path / "scan")
    command = [sys.executable, "-m", "locust", "-f", LOCUSTFILE, "--headless", "--run-time=3m", "--rate=0.2"]
    command += [f"--host={site.url}", f"--dicom=NEURORAD@127.0.0.1:{site.port}", "--title=SCANNER"]
    command += ["--scan=scan", "--csv=load", "--only-summary"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"NEURORAD_TOKEN": TOKEN}) as locust:

        def followed():
            assert locust.poll() is None
            rows = csv.DictReader(stats.read_text().splitlines()) if stats.exists() else ()
            return any(row["Name"] == "result" for row in rows)

        try:
            stats = tmp_path / "load_stats.csv"
            wait_for(followed, 120)
        finally:
            locust.send_signal(signal.SIGTERM)
    assert locust.returncode == 0
    assert any(one.PatientName == "Load^Test" and one.Modality == "SEG" for one, _, _ in archive.offered)
