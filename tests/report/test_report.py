import json
import re
from dataclasses import replace
from math import exp
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from neurorad import InputError, read
from neurorad.core.bundle import Bundle
from neurorad.core.manifest import ClassifierSettings, ClinicalVariable, Figure, Manifest, SegmenterSettings
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import ModelId, Result, Risk, Status
from neurorad.core.volume import Mask
from neurorad.features.names import FEATURE_NAMES
from neurorad.report.files import write_result
from neurorad.report.overlays import OUTLINE_RGB, overlays
from neurorad.report.study import render_report

RAS = np.diag([1.0, 2, 5, 1])  # 40 mm from left to right, 80 mm from back to front

# By hand: -1 + 0.5 - 0.25 + 121 x 0.01 - 0.01 = 0.45, which is a probability of 61.1%.
CONTRIBUTIONS = dict.fromkeys(FEATURE_NAMES, 0.01) | {"age": 0.5, "shape_area": -0.25}
RISK = Risk("grade III", 1 / (1 + exp(-0.45)), 0.48, -1.0, CONTRIBUTIONS)
MANIFEST = Manifest(
    name="example",
    description="An example.",
    population="Adults before surgery.",
    data="Generated.",
    licence="CC0",
    segmenter=SegmenterSettings(),
    classifier=ClassifierSettings(
        outcome="grade III",
        inputs=("shape_area", "age"),
        clinical=(ClinicalVariable(name="age", unit="year"),),
        training_mean=(700, 46.5),
        threshold=0.48,
        outlier_limit=1,
        origins=(),
    ),
    performance=(Figure(metric="AUC", patients="test patients", n=20, value=0.61, low=0.4, high=0.8),),
)
MODEL = ModelInfo.of(Bundle("sha256:0", MANIFEST, Path()))


def scan(slices=19, lesion=np.s_[28:34, 30:34, 9:11], orientation=((0, 1), (1, 1), (2, 1))):
    """Return an image and mask whose lesion is, by default, at the patient's right and front."""
    voxels = np.zeros((40, 40, slices), np.int16)
    voxels[4:36, 4:36, 2:-2] = 100
    voxels[lesion] = 180
    image = read(nib.Nifti1Image(voxels, RAS).as_reoriented(np.array(orientation)))
    return image, Mask.drawn(replace(image, voxels=image.voxels == 180), image.geometry)


IMAGE, MASK = scan()
FEATURES = dict.fromkeys(FEATURE_NAMES, 1.5) | {"shape_area": 812.5, "glcm_imc1": None}
RESULT = Result(Status.OK, ModelId("example", "sha256:abc"), MASK, 0.48, 1, FEATURES, RISK, (), {})


def text(page):
    return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.DOTALL).split())


@pytest.mark.parametrize("orientation", [((0, 1), (1, 1), (2, 1)), ((2, -1), (0, 1), (1, -1))])
def test_the_patients_right_is_on_the_left_and_the_face_on_top_however_the_scan_is_stored(orientation):
    (overlay,) = [overlay for overlay in overlays(*scan(orientation=orientation)) if overlay.number == 10]
    assert overlay.lesion_ml == pytest.approx(6 * 4 * 0.01)
    width, height = overlay.picture.size
    assert height == 2 * width
    pixels = np.asarray(overlay.picture)
    rows, columns = np.nonzero((pixels == OUTLINE_RGB).all(axis=2))
    assert (columns.mean() / width, rows.mean() / height) == pytest.approx((9 / 40, 8 / 40), abs=0.01)
    assert pixels[round(rows.mean()), round(columns.mean()), 0] > 1.5 * pixels[height // 2, width // 2, 0]


def test_eight_slices_span_a_long_lesion_and_include_its_largest_section():
    image, mask = scan(180, np.s_[10:12, 10:12, 40:120])
    mask.voxels[77, 5:30, 5:30] = True
    numbers = [overlay.number for overlay in overlays(image, mask)]
    assert [(number - 41) // 10 for number in numbers] == list(range(8))
    assert 78 in numbers


def test_lesions_of_one_voxel_far_apart_are_both_outlined():
    shown = overlays(*scan(180, ([10, 20], [10, 20], [5, 170])))
    outlined = [
        overlay.number for overlay in shown if (np.asarray(overlay.picture) == OUTLINE_RGB).all(2).any()
    ]
    assert outlined == [6, 171]


def test_the_explanation_shows_values_and_adds_up_to_the_log_odds():
    shown = text(render_report(RESULT, IMAGE, MODEL, clinical={"Age": "54"})).replace("\N{MINUS SIGN}", "-")
    assert "61.1% at or above the threshold of 48.0%" in shown
    assert "age year 54 46.5 +0.500 shape_area mm² 812.5 700 -0.250" in shown
    assert "The other 112 inputs together +1.120" in shown
    *steps, total = map(float, re.findall(r"[-+]\d\.\d{3}", shown))
    assert (len(steps), total, sum(steps)) == (12, 0.45, pytest.approx(0.45))


def test_the_page_states_the_notice_the_model_and_every_feature():
    shown = text(render_report(RESULT, IMAGE, MODEL))
    expected = ["For research use only", "sha256:abc", "Adults before surgery.", "20 0.61 0.40 to 0.80"]
    assert [part for part in (*expected, *FEATURE_NAMES, "glcm_imc1 undefined") if part not in shown] == []
    assert "synthetic" not in shown
    assert "synthetic" in text(render_report(RESULT, IMAGE, synthetic=True))


def test_a_withheld_risk_shows_its_reason_and_no_probability():
    result = replace(RESULT, status=Status.RISK_WITHHELD, risk=None, messages=("The risk needs age.",))
    shown = text(render_report(result, IMAGE))
    assert "Risk withheld" in shown
    assert "The risk needs age." in shown
    assert "%" not in shown


def test_without_a_lesion_the_head_is_still_shown():
    image, mask = scan(lesion=np.s_[:0])
    result = Result(Status.NO_LESION, RESULT.model, mask, 0.0, 0, dict.fromkeys(FEATURE_NAMES), None, (), {})
    page = render_report(result, image)
    assert "No lesion" in text(page)
    assert page.count("<img") == 8
    assert all(np.asarray(overlay.picture).max() > 100 for overlay in overlays(image, mask))


def test_the_page_runs_and_fetches_nothing_whatever_text_it_is_given():
    markup = "<script>alert(1)</script>"
    result = replace(RESULT, messages=(markup,), risk=replace(RISK, outcome=markup))
    page = render_report(result, IMAGE, MODEL.model_copy(update={"population": markup}), title=markup)
    assert page.count("&lt;script&gt;") == 5
    assert not re.search(r"<script|<link|href=|url\(|@import|src=\"(?!data:)", page)


def test_the_three_files_are_written_with_the_mask_on_the_scans_grid(tmp_path):
    report = write_result(tmp_path / "new" / "folder", RESULT, IMAGE, title="Zürich")
    assert "<h1>Zürich</h1>" in report.read_text("utf-8")
    assert json.loads(report.with_name("result.json").read_bytes())["risk"]["threshold"] == 0.48
    mask = nib.load(report.with_name("mask.nii.gz"))
    np.testing.assert_array_equal(mask.affine, RAS)
    assert mask.get_fdata().sum() == mask.get_fdata()[28:34, 30:34, 9:11].sum() == 48


def test_a_folder_that_cannot_be_made_is_an_input_error(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="output folder cannot be written"):
        write_result(tmp_path / "taken", RESULT, IMAGE)
