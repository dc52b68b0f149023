"""The commands as a user runs them."""

import csv
import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest


@pytest.fixture(scope="module")
def folder(tmp_path_factory, synthetic):
    folder = tmp_path_factory.mktemp("Ærø 脑")
    image, mask = (part.to_nifti() for part in synthetic)
    image.to_filename(folder / "flair.nii.gz")
    mask.to_filename(folder / "mask.nii.gz")
    mask.slicer[:, :, :18].to_filename(folder / "short.nii.gz")
    nib.Nifti1Image(np.where(image.get_fdata() > 0, np.nan, 0), image.affine).to_filename(folder / "nan.nii")
    (folder / "cut.nii.gz").write_bytes((folder / "flair.nii.gz").read_bytes()[:50_000])
    (folder / "notes.txt").write_text("Not a scan.\n" * 50)
    return folder


def neurorad(folder, line):
    command = [sys.executable, "-m", "neurorad", *line.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_predict_prints_only_json_and_writes_three_files(folder):
    done = neurorad(
        folder, "predict --flair flair.nii.gz --model glioma-grade --clinical age=54 --out one --json"
    )
    answer = json.loads(done.stdout)
    assert answer == json.loads((folder / "one/result.json").read_text())
    assert (answer["status"], len(answer["features"]), done.stderr) == ("ok", 121, "")
    mask = nib.load(folder / "one/mask.nii.gz")
    assert mask.affine == pytest.approx(nib.load(folder / "flair.nii.gz").affine)
    assert mask.get_fdata().sum() * np.prod(mask.header.get_zooms()) / 1000 == pytest.approx(
        answer["lesion"]["volume_ml"], rel=1e-5
    )
    assert "WHO grade III" in (folder / "one/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict --flair notes.txt", "NIfTI"),
        ("predict --flair cut.nii.gz", "cut"),
        ("predict --flair nan.nii", "NaN"),
        ("predict --flair flair.nii.gz --mask short.nii.gz", "256 x 256 x 18"),
        ("predict --flair flair.nii.gz --model nope", "no model named 'nope'"),
        ("predict --flair flair.nii.gz --model glioma-grade --clinical age=540", "18 to 110 years"),
        ("predict --flair flair.nii.gz --clinical 54", "age=54"),
        ("predict --flair flair.nii.gz --out notes.txt", "output folder"),
        ("predict --flair flair.nii.gz --out .", "mask.nii.gz that would be lost"),
        ("predict", "--flair or --cohort"),
        ("features flair.nii.gz", "a mask"),
        ("train nope --cohort notes.txt --out run", "no recipe"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(folder, line, cause):
    done = neurorad(folder, line)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_cohort_carries_on_past_a_bad_case_and_lists_it(folder):
    rows = [
        "ID;Flair;Mask;Age",
        "bad;cut.nii.gz;;50",
        "../=1+1;flair.nii.gz;mask.nii.gz;54,5",
        "=ageless;flair.nii.gz;;",
    ]
    (folder / "cohort.csv").write_text("\n".join(rows))
    done = neurorad(folder, "predict --cohort cohort.csv --model glioma-grade --out all")
    assert done.returncode == 1
    assert "3/3" in done.stderr
    assert "1 of 3 cases failed:\n  bad: " in done.stderr
    table = list(csv.DictReader((folder / "all/results.csv").read_text().splitlines()))
    assert [(row["id"], row["status"], row["origin"]) for row in table] == [
        ("bad", "failed", ""),
        ("../=1+1", "ok", "drawn"),
        ("'=ageless", "risk_withheld", "predicted"),
    ]
    assert len(list(folder.glob("all/*/report.html"))) == 2


def test_a_missing_file_is_told_first_and_a_case_that_now_fails_leaves_no_old_answer(folder):
    for age in (54, 480):
        (folder / "again.csv").write_text(
            f"id,flair,mask,age\na,flair.nii.gz,mask.nii.gz,{age}\nb,gone.nii,,50"
        )
        done = neurorad(folder, "predict --cohort again.csv --model glioma-grade --out again")
        assert done.stderr.startswith("The flair file does not exist in row 3")
        answer = json.loads((folder / "again/a/result.json").read_text())
        assert (answer["status"], (folder / "again/a/report.html").exists()) == (
            ("ok", True) if age == 54 else ("failed", False)
        )


def test_features_of_one_scan_and_of_a_cohort(folder):
    one = json.loads(neurorad(folder, "features flair.nii.gz mask.nii.gz --json").stdout)
    image, mask = (nib.load(folder / name).get_fdata().T for name in ("flair.nii.gz", "mask.nii.gz"))
    means = [plane[inside > 0].mean() for plane, inside in zip(image, mask, strict=True) if inside.any()]
    assert one["firstorder_mean"] == pytest.approx(np.mean(means))
    (folder / "masks.csv").write_text("id,image,mask\na,flair.nii.gz,mask.nii.gz")
    (row,) = json.loads(neurorad(folder, "features --cohort masks.csv --json").stdout)
    assert row.items() >= {"id": "a", "error": None, **one}.items()


def test_the_demo_gives_a_risk_for_a_scan_that_it_calls_synthetic(tmp_path):
    done = neurorad(tmp_path, "demo")
    assert done.returncode == 0, done.stderr
    assert "Synthetic FLAIR" in done.stdout
    assert 0 < json.loads((tmp_path / "neurorad-demo/result.json").read_text())["risk"]["probability"] < 1
    assert "ynthetic" in (tmp_path / "neurorad-demo/report.html").read_text("utf-8")
