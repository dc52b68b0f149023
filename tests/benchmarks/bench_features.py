"""Radiomic features against pyradix, PyRadiomics and Pictologics: CPU time on one thread"""

import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np

import neurorad
from neurorad.core.geometry import Geometry
from neurorad.features import names
from neurorad.features.aggregation import describe
from neurorad.features.region import Region
from neurorad.features.settings import AGGREGATIONS, Settings
from tests.benchmarks.peers.environments import PeerError, peer
from tests.benchmarks.timing import median_ms, print_table, side_by_side_ms

# The kernels were tuned on other scans.
SCANS = {"Small lesions": "small-lesions/tabriz-110218", "Large lesion": "glioma/TCGA_HT_7616"}
ROUNDS = 7
TOLERANCE = 1e-3  # wide enough for a few values that lie within 1e-4 of a bin's edge

SHARED = {feature.name: feature.pyradiomics for feature in names.RADIOMIC if feature.pyradiomics}
# Pictologics merges the directions of co-occurrences and runs, so those are timed but not compared.
UNMERGED = {feature.name: feature.ibsi_id for feature in (*names.FIRST_ORDER, *names.GLSZM, *names.NGTDM)}
# Timed but not compared: pyradix has other estimators of the outline and the axes, and Pictologics of
# percentiles.
DEFINED_OTHERWISE = {
    "pyradix": [
        f"shape_{name}"
        for name in ("perimeter", "perimeter_area_ratio", "max_diameter", "major_axis", "minor_axis")
    ],
    "pyradiomics": [],
    "pictologics": [f"firstorder_{name}" for name in ("p10", "p90", "iqr", "rmad", "qcod")],
}
CONTESTS = {
    "pyradix": (SHARED, {"all": "All 110 features"}),
    "pyradiomics": (SHARED, {"all": "All 110 features"}),
    "pictologics": (
        UNMERGED,
        {"slices": "First order and texture, slices", "3d": "First order and texture, 3d"},
    ),
}


def main(data):
    against_peers({label: data / folder for label, folder in SCANS.items()})
    from_the_shell(data / SCANS["Large lesion"])
    growth()


def against_peers(folders):
    rows, remarks = [], []
    with tempfile.TemporaryDirectory() as temporary:
        scans = {label: load(folder, Path(temporary, f"{label}.npz")) for label, folder in folders.items()}
        for name, (counterparts, tasks) in CONTESTS.items():
            try:
                with peer(name, counterparts.values()) as ask:
                    for task, (label, scan) in product(tasks, scans.items()):
                        size = f"{label}, {np.count_nonzero(scan[1].voxels):,} voxels"
                        cells, notes = contest(name, task, scan, ask)
                        rows.append([name, tasks[task], size, *cells])
                        remarks += [f"{name}, {task}, {label}; {note}." for note in notes]
            except PeerError as error:
                remarks.append(f"{name} was not measured: {error}.")
    print_table(["Peer", "Work", "Scan", "neurorad, ms", "Peer, ms", "Speed", "Agree", "Largest gap"], rows)
    print(*(f"- {remark}\n" for remark in remarks), sep="")


def contest(name, task, scan, ask):
    """Return the table's cells for one race, and notes on the values that differ."""
    image, mask, path = scan
    work = our_work(task, image, mask)
    our_ms, their_ms, theirs = race(work, partial(ask, task, path), name)
    gaps = relative_gaps(work(), theirs, CONTESTS[name][0], name)
    apart = {key: gaps.pop(key) for key in DEFINED_OTHERWISE[name]}
    wrong = {key: gap for key, gap in gaps.items() if not abs(gap) <= TOLERANCE}
    cells = [f"{our_ms:.2f}", f"{their_ms:.2f}", f"{their_ms / our_ms:.1f} x"]
    cells += [f"{len(gaps) - len(wrong)} of {len(gaps)}", f"{max(map(abs, gaps.values())):.0e}"]
    kinds = {"DISAGREE": wrong, "defined otherwise": apart}
    listed = {
        kind: ", ".join(f"{key} {gap:+.1%}" for key, gap in found.items()) for kind, found in kinds.items()
    }
    return cells, [f"{kind}: {text}" for kind, text in listed.items() if text]


def load(folder, path):
    """Return a scan and its mask in axial order, and the file in which peers get the same arrays."""
    image = neurorad.read(folder / "flair.nii.gz").axial()
    mask = neurorad.Mask.drawn(neurorad.read(folder / "mask.nii.gz"), image.geometry)
    np.savez(path, image=image.voxels, mask=mask.voxels, spacing_mm=image.geometry.spacing_mm)
    return image, neurorad.read(mask), path


def our_work(task, image, mask):
    """The public function against a peer's public extractor, and arrays against its low-level calls."""
    if task == "all":
        return partial(neurorad.extract_features, image, mask)
    settings, inside = Settings(task, families=("firstorder", "texture")), mask.voxels != 0
    return lambda: describe(image.voxels, Region.of(inside), image.geometry.spacing_mm, settings).features


def race(work, ask, name):
    """Return both median times and the peer's values. They take turns, so a busy moment slows both."""
    repeats = 1 if name == "pyradiomics" else 9
    rounds = [(median_ms(work, repeats, time.thread_time), *ask(repeats)) for _ in range(ROUNDS)]
    ours, theirs, values = zip(*rounds, strict=True)
    return median(ours), median(theirs), values[0]


def relative_gaps(ours, theirs, counterparts, peer_name):
    gaps = {}
    for name, counterpart in counterparts.items():
        value = theirs[counterpart] - 3 * (name.endswith("kurtosis") and peer_name != "pictologics")
        gaps[name] = (value - ours[name]) / (abs(ours[name]) + 1e-9)
    return gaps


def from_the_shell(folder):
    def children_s():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    command = [sys.executable, "-m", "neurorad", "features", folder / "flair.nii.gz", folder / "mask.nii.gz"]
    rows = []
    for options in ([], ["--aggregation", "3d"]):
        work = partial(subprocess.run, command + options, check=True, capture_output=True)
        line = " ".join(["neurorad features IMAGE MASK", *options])
        rows.append([f"`{line}`", median_ms(work, 5), median_ms(work, 5, children_s)])
    print_table(["From the shell, warm", "Wall, ms", "CPU, ms"], rows)


def growth():
    """Time balls of 20,000 and 200,000 voxels, each in an image of noise that just holds it."""
    pairs = [ball(voxels) for voxels in (20_000, 200_000)]
    rows = []
    for aggregation in AGGREGATIONS:
        works = [partial(neurorad.extract_features, *pair, aggregation) for pair in pairs]
        small, large = side_by_side_ms(works, clock=time.thread_time)
        rows.append([aggregation, small, large, f"{large / small:.1f} x"])
    print_table(["Aggregation", "20,000 voxels, ms", "200,000 voxels, ms", "Time"], rows)


def ball(voxels):
    side = round((6 * voxels / np.pi) ** (1 / 3)) + 8
    rng = np.random.default_rng(0)
    nearest_first = np.argsort(((np.indices([side] * 3) - side / 2) ** 2).sum(axis=0), axis=None)
    mask = np.zeros([side] * 3, np.uint8)
    mask.flat[nearest_first[:voxels]] = 1
    grid = Geometry(mask.shape, np.eye(4)).axial()
    return neurorad.Volume(rng.normal(size=mask.shape), grid), neurorad.Volume(mask, grid)
