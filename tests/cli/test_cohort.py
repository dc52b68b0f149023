"""`neurorad cohort`, and predicting from what it writes."""

import csv
import json

import nibabel as nib
import numpy as np
import pytest

from neurorad import read
from neurorad.formats.matching import match_scans
from tests.cli.test_commands import neurorad
from tests.dicom_series import write_series
from tests.writers import write_pictures

IMAGE = nib.Nifti1Image(np.ones((4, 4, 3), np.int16), np.eye(4))
T1 = {"InversionTime": None, "RepetitionTime": 500, "EchoTime": 10}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        IMAGE.to_filename(root / name)


def matched(root, ids):
    matches = match_scans(root, ids)
    return {
        (id_, column): " ".join(path.relative_to(root).as_posix() for path in paths)
        for id_, columns in matches.paths.items()
        for column, paths in columns.items()
    }


LAYOUTS = {
    "BIDS": {
        ("7", "flair"): "sub-007/ses-1/anat/sub-007_ses-1_FLAIR.nii.gz",
        ("7", "t1"): "sub-007/ses-1/anat/sub-007_ses-1_T1w.nii.gz",
        ("7", "bold"): "sub-007/ses-1/func/sub-007_ses-1_task-rest_bold.nii.gz",
        ("7", "mask"): "derivatives/manual/sub-007/anat/sub-007_label-lesion_mask.nii.gz",
        ("P-12", "flair"): "sub-p12/anat/sub-p12_FLAIR.nii",
    },
    "DPABI": {
        ("Sub_001", "t1"): "T1Img/Sub_001/co20200101.nii",
        ("Sub_001", "bold"): "FunImg/Sub_001/20200101.nii",
        ("Sub_001", "alff"): "Results/ALFF_FunImgARW/mALFFMap_Sub_001.nii",
        ("Sub_001", "reho"): "Results/ReHo_FunImgARWF/mReHoMap_Sub_001.nii",
    },
    "flat": {
        ("1", "flair"): "1.nii.gz",
        ("1", "mask"): "1_seg.nii.gz",
        ("11", "flair"): "11_t2_flair.nii.gz",
        ("1_2", "flair"): "1_2_flair.nii.gz",
    },
}


@pytest.mark.parametrize("expected", LAYOUTS.values(), ids=LAYOUTS)
def test_each_scan_goes_to_its_patient_and_column(tmp_path, expected):
    touch(
        tmp_path, *expected.values(), "sub-007/dwi/sub-007_dwi.nii", "FunImgARW/Sub_001/rest.nii", "1_3.nii"
    )
    assert matched(tmp_path, list({id_ for id_, _ in expected})) == expected


def test_of_the_forms_that_dpabi_and_fmriprep_write_the_one_that_is_measured_is_taken(tmp_path):
    expected = {
        ("Sub_001", "t1"): "T1Img/Sub_001/co20200101.nii",
        ("Sub_001", "alff"): "Results/ALFF_FunImgARWS/mALFFMap_Sub_001.nii",
        ("Sub_001", "reho"): "ResultsS/ReHo_FunImgARWF/smReHoMap_Sub_001.nii",
        ("7", "t1"): "sub-007/anat/sub-007_desc-preproc_T1w.nii.gz",
        ("7", "bold"): "sub-007/func/sub-007_task-rest_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz",
    }
    touch(
        tmp_path,
        *expected.values(),
        *(f"T1Img/Sub_001/{form}20200101.nii" for form in ("", "o")),
        *(f"Results/ALFF_FunImgARWS/{form}ALFFMap_Sub_001.nii" for form in ("", "z", "f", "mf")),
        *(f"Results/ReHo_FunImgARWF/{form}ReHoMap_Sub_001.nii" for form in ("", "m", "z")),
        *(f"ResultsS/ReHo_FunImgARWF/s{form}ReHoMap_Sub_001.nii" for form in ("", "z")),
        "sub-007/anat/sub-007_space-MNI152NLin6Asym_desc-preproc_T1w.nii.gz",
        "sub-007/func/sub-007_task-rest_space-MNI152NLin6Asym_boldref.nii.gz",
        "sub-007/func/sub-007_task-rest_space-T1w_desc-preproc_bold.nii.gz",
        "sub-007/func/sub-007_task-nback_space-MNI152NLin6Asym_desc-preproc_bold.nii.gz",
    )
    assert matched(tmp_path, ["Sub_001", "7"]) == expected
    assert match_scans(tmp_path, ["Sub_001", "7"]).strays == []


def test_a_row_never_gets_both_a_run_and_its_maps(tmp_path):
    touch(tmp_path / "scans", *LAYOUTS["DPABI"].values())
    (tmp_path / "table.csv").write_text("id\nSub_001\n", "utf-8")
    done = neurorad(tmp_path, "cohort scans --table table.csv --out cohort.csv")
    assert "Maps left out" in done.stdout
    assert (tmp_path / "cohort.csv").read_text("utf-8-sig").splitlines()[0] == "id,bold,t1"


def test_dicom_is_matched_by_folder_or_header_and_never_against_either(tmp_path):
    volume = read(IMAGE)
    for name, tags in {
        "a/S2": {},
        "a/S3": {},
        "a/S4": T1,
        "x/y": {"PatientID": "b"},
        "c": {"PatientID": "a"},
    }.items():
        write_series(volume, tmp_path / name, **tags)
    assert matched(tmp_path, ["a", "b", "c"]) == {
        ("a", "flair"): "a",
        ("a", "t1"): "a/S4",
        ("b", "flair"): "x/y",
    }


@pytest.mark.parametrize(
    ("own", "strays"),
    [
        ("1/flair.nii", ["9/2/flair.nii"]),
        ("1/2_flair.nii", ["9/2_flair.nii"]),
        ("1/flair.nii", ["Doe/2/flair.nii"]),
        ("site/1/flair.nii", ["site/9/2/flair.nii"]),
    ],
)
def test_a_series_number_of_a_patient_who_is_not_in_the_sheet_is_no_id(tmp_path, own, strays):
    touch(tmp_path, own, *strays)
    assert matched(tmp_path, ["1", "2", "3"]) == {("1", "flair"): own}
    assert match_scans(tmp_path, ["1", "2", "3"]).strays == [tmp_path / name for name in strays]


def test_series_numbers_do_not_outvote_the_few_patients_who_have_scans(tmp_path):
    touch(tmp_path, *(f"{id_}/{name}.nii" for id_ in "12" for name in ("3_flair", "4_dwi", "5_swi")))
    assert matched(tmp_path, list("12345")) == {(id_, "flair"): f"{id_}/3_flair.nii" for id_ in "12"}


@pytest.mark.parametrize(
    "name",
    [
        *("brain-mask", "brain mask", "flair_bet_mask", "sub-1_dseg", "sub-1_label-GM_probseg", "t1_mask"),
        *("aparc+aseg", "1_t1ce", "T1c", "swi", "T2star", "sub-1_PDw"),
    ],
)
def test_other_masks_and_sequences_fill_no_column(tmp_path, name):
    touch(tmp_path, f"1/{name}.nii")
    assert matched(tmp_path, ["1"]) == {}


@pytest.mark.parametrize(
    ("flair", "mask"),
    [
        ("1/flair.nii", "1/brain_tumor_mask.nii"),
        ("1/flair.nii", "1/sub-1_desc-lesion_dseg.nii"),
        ("1/flair.nii", "masks/1.nii"),
        ("1/scan.nii", "1/wmh.nii"),
        ("imagesTr/1.nii", "labelsTr/1.nii"),
        ("img/1.nii", "lesions/1.nii"),
    ],
)
def test_a_lesion_mask_is_told_from_its_scan(tmp_path, flair, mask):
    touch(tmp_path, flair, mask)
    assert matched(tmp_path, ["1"]) == {("1", "flair"): flair, ("1", "mask"): mask}


def test_a_mask_is_paired_only_with_the_flair_of_its_visit(tmp_path):
    flairs = {(id_, "flair"): f"sub-{id_}/ses-1/FLAIR.nii" for id_ in "12"}
    touch(tmp_path, *flairs.values(), "sub-1/ses-2/mask.nii", "sub-2/ses-1/mask.nii", "sub-2/ses-2/mask.nii")
    assert matched(tmp_path, ["1", "2"]) == flairs | {("2", "mask"): "sub-2/ses-1/mask.nii"}


def test_an_unnamed_scan_is_the_flair_only_for_want_of_one_and_is_listed(tmp_path):
    touch(tmp_path, "lesion/1.nii", "control/2.nii", "control/3/result.nii")
    write_series(read(IMAGE), tmp_path / "control/3/S2")
    expected = {
        ("1", "flair"): "lesion/1.nii",
        ("2", "flair"): "control/2.nii",
        ("3", "flair"): "control/3/S2",
    }
    assert matched(tmp_path, list("123")) == expected
    assert match_scans(tmp_path, list("123")).assumed == [
        tmp_path / "lesion/1.nii",
        tmp_path / "control/2.nii",
    ]


def test_ids_that_differ_only_in_zeros_match_exactly_or_not_at_all(tmp_path):
    touch(tmp_path, "07/flair.nii", "007/flair.nii")
    assert matched(tmp_path, ["7", "07"]) == {("07", "flair"): "07/flair.nii"}


def test_the_written_cohort_predicts_and_what_did_not_match_is_listed(tmp_path, synthetic):
    image, mask = synthetic
    write_pictures(image.axial().voxels.astype(np.uint16), tmp_path / "scans/001/images")
    write_pictures(mask.on(image.geometry.axial()).voxels, tmp_path / "scans/001/masks")
    touch(tmp_path, "scans/003/a.nii", "scans/003/b.nii", "scans/099/flair.nii")
    (tmp_path / "sheet.csv").write_text(
        "Case;Age;Spacing;Slice order\n1;54;1x1x6;foot-to-head\n2;60;;\n3;;;\n"
    )
    done = neurorad(tmp_path, "cohort scans --table sheet.csv --id-column case --out out/cohort.csv")
    assert done.stdout == (
        "Wrote out/cohort.csv: 3 patients; 1 flair, 1 mask.\n"
        "Rows without a scan (1):\n  2\n"
        "Scans that match no row, or more than one (1):\n  scans/099/flair.nii\n"
        "Taken for the FLAIR, though no name or header says so (1):\n  scans/001/images\n"
        "Left blank, because several scans fit (1):\n  3, flair: scans/003/a.nii, scans/003/b.nii\n"
    )
    assert (
        next(csv.DictReader((tmp_path / "out/cohort.csv").read_text().splitlines()))["flair"]
        == "../scans/001/images"
    )

    done = neurorad(tmp_path, "predict --cohort out/cohort.csv --json")
    answers = json.loads(done.stdout)
    assert (done.returncode, [answer["status"] for answer in answers]) == (0, ["ok", "no_scan", "no_scan"])
    assert answers[0]["lesion"]["volume_ml"] == pytest.approx(mask.voxels.sum() * 6 / 1000)

    done = neurorad(tmp_path, "predict --flair scans/001/images --mask scans/001/masks --out one")
    assert "volume unknown" in done.stdout
    assert " ml<" not in (tmp_path / "one/report.html").read_text("utf-8").replace(">ml<", " ml<")
