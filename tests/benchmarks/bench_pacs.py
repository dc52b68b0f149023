"""The PACS loop, with DCMTK sending and Orthanc receiving"""

import os
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median
from unittest.mock import patch

import psutil

import neurorad
from neurorad.launcher import running
from neurorad.settings import Settings
from tests.benchmarks.timing import print_table
from tests.dicom_series import save
from tests.pacs.servers import Orthanc, free_port, private_network, program
from tests.pacs.site import site_of
from tests.pacs.studies import halved, new_uid, study
from tests.stack import metric, stage_settings, wait_for

QUIET_S, REPEATS, LARGE = 1, 7, 15_000
BOLD = {"SeriesDescription": "fMRI rest", "RepetitionTime": 2000, "EchoTime": 30, "InversionTime": None}
BOLD |= {"ScanningSequence": "EP"}


def main(data):
    flair = neurorad.read(min((data / "small-lesions").glob("tabriz-*/flair.nii.gz")))
    with tempfile.TemporaryDirectory() as name, private_network():
        folder = Path(name)
        with (
            running(Settings(device="cpu", jobs=False, log_level="warning")) as stages,
            Orthanc(folder / "orthanc", free_port(), free_port()) as orthanc,
            site_of(
                folder / "site",
                send_to=[f"ORTHANC@127.0.0.1:{orthanc.dicom_port}"],
                quiet_s=QUIET_S,
                **stage_settings(stages),
            ) as site,
        ):
            latency(site, flair, folder)
        # The quiet period outlasts this, so that nothing is analysed meanwhile.
        settings = Settings(dicom_port=0, data_dir=folder / "intake", quiet_s=3600, log_level="warning")
        with running(settings) as own:
            intake(own.dicom_port, flair, folder)


def send(port, folder, nodelay=True):
    """DCMTK leaves Nagle's algorithm on unless TCP_NODELAY is set."""
    command = [program("storescu"), "-R", "+sd", "-aec", "NEURORAD", "127.0.0.1", str(port), folder]
    return subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": str(int(nodelay))})


def one_flair(site, flair, folder):
    """Return the seconds to send a FLAIR, from then to the last result's receipt, and two parts of that."""
    slices = study(flair)
    save(slices, source := folder / slices[0].PatientID)
    began = time.time()
    assert send(site.port, source).wait() == 0
    sent = time.time()
    (revision,) = site.wait(slices)["revisions"]
    assert revision["status"] == "ok"
    stored, delivered = (
        datetime.fromisoformat(stamp).timestamp()
        for stamp in (revision["created_at"], revision["deliveries"][0]["delivered_at"])
    )
    stages_s = sum(revision["result"]["timings_ms"].values()) / 1000
    return sent - began, delivered - sent - QUIET_S, stages_s, delivered - stored


def latency(site, flair, folder):
    def dropped():
        return int(metric(f"{site.url}/metrics", "neurorad_images_total", outcome="dropped"))

    gateway = psutil.Process(site.server.process.pid)
    first, *alone = (one_flair(site, flair, folder) for _ in range(REPEATS + 1))

    (large := folder / "large").mkdir()
    image = study(halved(flair), **BOLD)[0]
    for number in range(LARGE):
        image.SOPInstanceUID = new_uid()
        image.save_as(large / str(number), enforce_file_format=True)
    before, memory, beside = gateway.memory_info().rss, {}, []
    with send(site.port, large) as sender:
        wait_for(lambda: dropped() >= 100, interval_s=0.5)
        while len(beside) < REPEATS and (times := one_flair(site, flair, folder)) and sender.poll() is None:
            beside.append(times)
        for mark in (LARGE // 3, 2 * LARGE // 3, LARGE):
            wait_for(lambda mark=mark: dropped() >= mark, 600, interval_s=0.5)
            memory[f"After {dropped():,} images"] = gateway.memory_info().rss
    assert sender.returncode == 0

    rows = []
    for name, times in (
        ("The first after a start", [first]),
        ("Alone", alone),
        (f"While {LARGE:,} images arrive", beside),
    ):
        seconds = (*map(median, zip(*times, strict=True)), max(one[1] for one in times))
        rows.append([name, len(times), *(f"{one:.2f}" for one in seconds)])
    columns = ["Sending", "Last image to delivered, less the quiet period", "of which the stages"]
    print_table(
        [f"FLAIR of {flair.geometry.size_text}, s", "Studies", *columns, "and delivery", "Slowest"], rows
    )
    print_table(
        ["The gateway's memory", "MiB"],
        [[name, rss / 2**20] for name, rss in ({"Before the large study": before} | memory).items()],
    )


def intake(ours, flair, folder):
    rows = []
    assert send(ours, save(study(flair), folder / "warm")[0].parent).wait() == 0
    for name, tags, nodelay, studies in (
        ("FLAIR, kept", {}, True, 25),
        ("Series that no rule wants (Orthanc keeps them)", BOLD, True, 25),
        ("FLAIR, kept; DCMTK and Orthanc as installed, without TCP_NODELAY", {}, False, 10),
    ):
        slices = [one for _ in range(studies) for one in study(flair, **tags)]
        save(slices, source := folder / f"intake-{len(rows)}")
        rates, variables = [], {"TCP_NODELAY": str(int(nodelay))}
        with (
            patch.dict(os.environ, variables),
            Orthanc(source.with_suffix(".db"), free_port(), free_port()) as peer,
        ):
            for port in (ours, peer.dicom_port):
                began = time.perf_counter()
                assert send(port, source, nodelay).wait() == 0
                rates.append(len(slices) / (time.perf_counter() - began))
        rows.append([name, *rates])
    print_table(["Intake over one association, images a second", "neurorad", "Orthanc"], rows)
