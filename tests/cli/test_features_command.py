"""`neurorad features` as a user runs it. Expected values are counted from the masks made here."""

import csv
import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

from neurorad import Volume, extract_features
from neurorad.core.geometry import Geometry
from tests.dicom_series import write_series

VOXELS = np.random.default_rng(0).integers(100, 900, (20, 16, 6)).astype(np.int16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    labels = np.zeros(VOXELS.shape, np.uint8)
    labels[2:10, 3:9, 1:4] = 1
    labels[15, 12, 4] = 5
    for name, voxels in {"image": VOXELS, "mask": labels}.items():
        nib.Nifti1Image(voxels, np.diag([1.0, 1, 2, 1])).to_filename(folder / f"{name}.nii")
    (folder / "cohort.csv").write_text("id,image,mask\nlost,gone.nii,mask.nii\na,image.nii,mask.nii\n")
    return folder


def features(folder, line):
    command = [sys.executable, "-m", "neurorad", "features", *line.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_a_cohorts_csv_holds_settings_that_reproduce_it_and_outlives_a_bad_case(folder):
    options = "--aggregation 3d --bin-width 20 --spacing 1,1,1 --intensity-range -20 inf --wavelet haar"
    done = features(folder, f"--cohort cohort.csv --out new/rows.csv {options}")
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    with (folder / "new/rows.csv").open() as file:
        lost, row = csv.DictReader(file)
    assert (lost["id"], lost["shape_volume"], row["error"]) == ("lost", "", "")
    assert "does not exist" in lost["error"]
    assert row["software"].startswith("neurorad ")
    settings = json.loads(row["settings"])
    assert (settings["bin_width"], settings["intensity_range"], settings["wavelet"]) == (
        20,
        [-20, None],
        "haar",
    )
    again = extract_features(folder / "image.nii", folder / "mask.nii", **settings)
    assert {name: float(row[name]) for name in again} == again


def test_rows_for_each_label_leave_the_undefined_blank_and_note_the_tiny(folder):
    done = features(folder, "image.nii mask.nii --per label --aggregation 3d")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    assert [(row["label"], row["shape_voxel_volume"]) for row in rows] == [("1", "288.0"), ("5", "2.0")]
    assert (rows[0]["note"], rows[1]["glcm_contrast"]) == ("", "")
    assert "only 1 grey level" in rows[1]["note"]
    assert "1 of 2 rows" in done.stderr


def test_a_warning_stays_out_of_the_json(folder):
    done = features(folder, "image.nii mask.nii --bin-width 500 --json")
    assert len(json.loads(done.stdout)) == 110
    assert "only 2 grey levels" in done.stderr


def test_dicom_is_read_although_nibabel_was_kept_from_pydicom(tmp_path):
    grid = Geometry(VOXELS.T.shape, np.eye(4)).axial()
    voxels = np.resize(VOXELS, grid.shape)
    write_series(Volume(voxels, grid), tmp_path / "series")
    Volume((voxels > 500).astype(np.uint8), grid).to_nifti().to_filename(tmp_path / "mask.nii")
    done = features(tmp_path, "series mask.nii --aggregation 2d --families firstorder --json")
    assert json.loads(done.stdout)["firstorder_mean"] == pytest.approx(voxels[voxels > 500].mean())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--cohort cohort.csv --bins 1", "number of bins"),
        ("--cohort cohort.csv --out cohort.csv", "overwrite the cohort"),
        ("--cohort cohort.csv --out image.nii/rows.csv", "folder cannot be made"),
        ("image.nii mask.nii --out mask.nii", "ends in .csv"),
        ("image.nii mask.nii --spacing 1x1", "one number or three"),
        ("image.nii mask.nii --per slice", "label or lesion"),
    ],
)
def test_bad_options_are_refused_in_one_line_before_any_work(folder, line, cause):
    done = features(folder, line)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr
