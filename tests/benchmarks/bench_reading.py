"""Reading and checking scans, in CPU time"""

import csv
import shutil
import tempfile
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom

import neurorad
from neurorad.core.bundle import shipped_models
from neurorad.core.resample import axes_of
from neurorad.core.study import Study
from neurorad.preprocessing.appearance import Appearance, Slices, open_top
from neurorad.preprocessing.head import Outline
from neurorad.preprocessing.prepare import read_scan
from tests.benchmarks.timing import median_ms, print_table, side_by_side_ms
from tests.dicom_series import write_series
from tests.scans import without_top


def main(data):
    reading(data)
    checks(data)


def reading(data):
    with tempfile.TemporaryDirectory() as folder:
        series = {}
        for slices in (24, 240):
            voxels = np.random.default_rng(0).integers(1000, size=(256, 256, slices), dtype=np.int16)
            series[f"{slices} x 256 x 256, generated"] = path = Path(folder, str(slices))
            write_series(neurorad.read(nib.Nifti1Image(voxels, np.eye(4))), path)
        series["24 slices from a Philips scanner"] = data / "dicom/t1_philips_classic_axial_rescale/dicom"
        works = [partial(work, path) for path in series.values() for work in (neurorad.read, with_pydicom)]
        times = np.reshape(side_by_side_ms(works, clock=time.process_time), (-1, 2)).tolist()
        print_table(
            ["DICOM series", "neurorad.read, ms", "Times the first", "pydicom, pixels only, ms"],
            [
                [name, ours, ours / times[0][0], theirs]
                for name, (ours, theirs) in zip(series, times, strict=True)
            ],
        )
        archive = shutil.make_archive(Path(folder, "24"), "zip", Path(folder, "24"))
        others = {"24 x 256 x 256, zip": archive} | {
            f"4 slices, {name}": data / f"dicom/flairhdr_sag_{name}/dicom"
            for name in ("jpeg_lossless", "jpegls", "jpeg2000")
        }
        print_table(
            ["Compressed, read again", "Wall time, ms"],
            [[name, median_ms(partial(neurorad.read, path))] for name, path in others.items()],
        )


def with_pydicom(folder):
    return np.stack([pydicom.dcmread(path).pixel_array for path in folder.iterdir()])


def checks(data):
    parts = dict(csv.reader((shipped_models() / "split.csv").read_text().splitlines()))
    counts, measures = {"train and validation": [], "test": []}, []
    for path in sorted(data.glob("[gs]*/*/flair.nii.gz")):
        scan = read_scan(Study(path))
        cut = read_scan(Study(without_top(scan, 30)))
        flagged = bool(scan.concerns), "top of the head" in " ".join(cut.concerns)
        counts["test" if parts[path.parent.name] == "test" else "train and validation"].append(flagged)
        measures.append(measured(scan.image) | {"open_top, cut": measured(cut.image)["open_top"]})
    print_table(
        ["Patients", "Scans", "Whole scans doubted", "Flagged without the top 30 mm"],
        [[part, len(rows), *np.sum(rows, axis=0).tolist()] for part, rows in counts.items()],
    )
    print_table(
        ["Measure", "Lowest", "Highest"],
        [
            [name, *(f"{pick(one[name] for one in measures):.3g}" for pick in (min, max))]
            for name in measures[0]
        ],
    )


def measured(image):
    axes = axes_of(image.geometry)
    slices = Slices(image.voxels, axes, Outline.find(image.voxels, axes))
    return asdict(Appearance.of(slices)) | {"open_top": open_top(slices)}
