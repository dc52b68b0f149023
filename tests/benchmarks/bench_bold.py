"""ALFF, ReHo and raw scans to features, in CPU time on one thread"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

import neurorad
from neurorad.core import mni
from neurorad.core.geometry import Geometry
from tests import heads
from tests.benchmarks.peers.environments import ONE_THREAD, PeerError, peer
from tests.benchmarks.timing import print_table, side_by_side_ms

# A child's own peak is read from /proc, since getrusage would report that of the process that started it.
STUDY = """
import json, re, sys, time, neurorad
result = neurorad.load_model("brain-networks").predict(t1=sys.argv[1], bold=sys.argv[2]).to_dict()
peak_kb = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
features = sum(value is not None for value in result["features"].values())
print(json.dumps([features, time.process_time(), int(peak_kb)]))
"""


def main(data):
    with tempfile.TemporaryDirectory() as folder:
        maps(Path(folder))
        studies(data, Path(folder))


def maps(folder):
    run = neurorad.TimeSeries(heads.synthetic_mni_run(230), mni.GRID, 2.0)
    mask = neurorad.Volume(mni.brain_mask().astype(np.uint8), mni.GRID)
    files = folder / "bold.nii", folder / "mask.nii"
    for image, path in zip((run, mask), files, strict=True):
        image.to_nifti().to_filename(path)
    tasks = {"alff": neurorad.alff, "reho": neurorad.reho}
    rows = []
    for name, sources in (("neurorad, from memory", (run, mask)), ("neurorad, from files", files)):
        times = side_by_side_ms([partial(task, *sources) for task in tasks.values()], 5, time.process_time)
        rows.append([name, *times, sum(times)])
    try:
        with peer("junifer", []) as ask:
            times = [ask(task, folder, 3)[0] for task in tasks]
        rows.append(["junifer 0.0.8, from files", *times, sum(times)])
        ours, theirs = neurorad.reho(run, mask).voxels, neurorad.read(folder / "reho.nii").voxels
        print(f"junifer's ReHo differs from ours by at most {np.abs(ours - theirs)[ours > 0].max():.0e}.\n")
    except PeerError as error:
        print(f"junifer is left out: {error}.\n")
    print_table(["Synthetic, 61 x 73 x 61 x 230", "ALFF, ms", "ReHo, ms", "Both, ms"], rows)


def studies(data, folder):
    rows = []
    for name, path in (("As scanned", data / heads.BOLD), ("Synthetic multiband", long_run(data, folder))):
        command = [sys.executable, "-c", STUDY, data / heads.T1, path]
        done = subprocess.run(command, env=os.environ | ONE_THREAD, check=True, stdout=subprocess.PIPE)
        features, cpu_s, peak_kb = json.loads(done.stdout)
        rows.append([name, path.stat().st_size / 1e6, features, cpu_s, peak_kb * 1024 / 1e6])
    print_table(["Raw T1 and BOLD, with start-up", "Run, MB", "Features", "CPU s", "Peak memory, MB"], rows)


def long_run(data, folder):
    """Write 1,000 volumes of 100 x 100 x 48 from the real run, at a TR of 0.8 s and four slices at once."""
    run = neurorad.read(data / heads.BOLD)

    to_old = np.diag([2.4 / 3.3, 2.4 / 3, 2.4 / 3, 1])
    grid = Geometry((48, 100, 100), run.geometry.affine @ to_old)
    fine = np.array(
        [ndimage.affine_transform(one, to_old, output_shape=grid.shape, order=1) for one in run.voxels[10:60]]
    )
    path = folder / "long.nii"
    neurorad.TimeSeries(fine[np.arange(1000) % len(fine)], grid, 0.8).to_nifti().to_filename(path)
    timing = {"RepetitionTime": 0.8, "SliceTiming": (np.arange(48) % 12 * 5 % 12 / 12 * 0.8).tolist()}
    path.with_suffix(".json").write_text(json.dumps(timing))
    return path
