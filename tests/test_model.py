"""The whole chain in process, with the shipped weights."""

import asyncio
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from scipy.special import logit

import neurorad
from neurorad.core.bundle import Bundle, shipped_models
from neurorad.core.volume import MaskOrigin
from neurorad.formats.cohort import read_cohort
from neurorad.model import Model
from tests.dicom_series import write_series
from tests.scans import ORIENTATIONS, dice, rescaled, thickened
from tests.writers import write_pictures

AGE = {"age": 54}


@pytest.fixture(scope="module")
def model():
    return neurorad.load_model("glioma-grade")


@pytest.fixture(scope="module", params=["synthetic", "real"])
def scan(request, model, synthetic):
    if request.param == "real":
        image = nib.load(request.getfixturevalue("data") / "glioma/TCGA_HT_7690/flair.nii.gz")
    else:
        image = synthetic[0].to_nifti()
    return image, model.predict(image, clinical=AGE)


def as_dicom(image, folder):
    write_series(neurorad.read(image), folder)
    return folder


COPIES = {
    "flipped": lambda image, _: image.slicer[::-1, :, ::-1],
    "reordered": lambda image, _: image.as_reoriented(ORIENTATIONS[37]),
    "times 0.0537": lambda image, _: rescaled(image, 0.0537),
    "times 4400": lambda image, _: rescaled(image, 4400),
    "offset": lambda image, _: rescaled(image, 1.7, -1024),
    "shuffled DICOM": as_dicom,
}


@pytest.mark.parametrize("copy", COPIES)
def test_how_a_scan_is_stored_changes_neither_mask_nor_risk(model, scan, copy, tmp_path):
    image, expected = scan
    source = COPIES[copy](image, tmp_path)
    result = model.predict(source, clinical=AGE)
    assert dice(result.mask.to_nifti(), expected.mask.to_nifti()) >= 0.999
    assert result.risk.probability == pytest.approx(expected.risk.probability, abs=1e-4)
    if isinstance(source, nib.Nifti1Image):
        assert result.mask.to_nifti().shape == source.shape
        assert result.mask.to_nifti().affine == pytest.approx(source.affine, abs=1e-4)


def test_blank_slices_change_no_feature(model, synthetic):
    image, mask = (part.to_nifti() for part in synthetic)
    padded = (
        nib.Nifti1Image(np.pad(one.dataobj, [(0, 0), (0, 0), (7, 2)]), one.affine) for one in (image, mask)
    )
    features, expected = model.predict(*padded).features, model.predict(image, mask).features
    for name in (
        "location_z_mean",
        "location_z_min",
        "location_slice_fraction",
        "glszm_salgle",
        "shape_area",
    ):
        assert features[name] == pytest.approx(expected[name], rel=1e-4)


def test_contributions_and_baseline_sum_to_the_logit(scan):
    result = scan[1]
    assert len(result.features) == 121
    assert result.risk.contributions.keys() == {*result.features, "age"}
    assert result.risk.baseline + sum(result.risk.contributions.values()) == pytest.approx(
        logit(result.risk.probability), abs=1e-9
    )


def test_the_segmenter_reaches_its_target_on_glioma_patients_that_it_never_saw(data):
    parts = {case.id: case.values["split"] for case in read_cohort(shipped_models() / "split.csv").cases}
    cases = [case for case in read_cohort(data / "glioma/cohort.csv").cases if parts[case.id] == "test"]
    model = neurorad.load_model()
    score = np.mean([dice(model.predict(case.flair).mask.to_nifti(), nib.load(case.mask)) for case in cases])
    assert score >= 0.78
    (claimed,) = (
        one for one in model.bundle.manifest.performance if one.n == 16 and "per patient" in one.metric
    )
    assert score == pytest.approx(claimed.value, abs=1e-3)


def test_a_supplied_mask_takes_the_segmenters_place(model, synthetic):
    image, mask = synthetic
    result = model.predict(image, mask, AGE).to_dict()
    voxel_ml = np.prod(image.to_nifti().header.get_zooms()) / 1000
    assert result["lesion"] == {
        "volume_ml": pytest.approx(mask.voxels.sum() * voxel_ml, rel=1e-5),
        "count": 1,
        "origin": "drawn",
    }
    assert "segmentation" not in result["timings_ms"]


def test_the_default_model_gives_features_and_no_risk(synthetic):
    result = neurorad.load_model().predict(synthetic[0])
    assert (result.status, result.risk, result.model.name) == ("ok", None, "flair-lesions")
    assert dice(result.mask.to_nifti(), synthetic[1].to_nifti()) > 0.7


def test_an_empty_mask_is_no_lesion(model, synthetic):
    image = synthetic[0].to_nifti()
    result = model.predict(image, nib.Nifti1Image(np.zeros(image.shape, np.uint8), image.affine), AGE)
    assert (result.status, result.risk, result.volume_ml, result.count) == ("no_lesion", None, 0, 0)


def assert_withheld(result, cause):
    assert (result.status, result.risk) == ("risk_withheld", None)
    assert cause in result.messages[0]
    assert result.features["firstorder_mean"] is not None


def test_the_risk_is_withheld_without_an_age(model, synthetic):
    assert_withheld(model.predict(*synthetic), "needs age")


def test_the_risk_is_withheld_when_the_top_of_the_head_is_missing(model, synthetic):
    image, mask = (part.to_nifti().slicer[:, :, :13] for part in synthetic)
    assert_withheld(model.predict(image, mask, AGE), "top of the head")


def test_the_risk_is_withheld_when_a_side_of_the_scan_cuts_the_lesion(model, synthetic):
    middle = int(np.nonzero(synthetic[1].voxels)[1].mean())
    image, mask = (part.to_nifti().slicer[:, middle:] for part in synthetic)
    result = model.predict(image, mask, AGE)
    assert result.risk is None
    assert any("over the edge" in message for message in result.messages)


def test_a_scan_given_as_the_mask_is_refused(model, synthetic):
    with pytest.raises(neurorad.InputError, match="which file is which"):
        model.predict(synthetic[0], synthetic[0])
    with pytest.raises(neurorad.InputError, match="give the image first"):
        neurorad.extract_features(synthetic[1], synthetic[0])


def test_the_risk_is_withheld_for_a_mask_unlike_any_lesion(model, synthetic):
    image = synthetic[0].to_nifti()
    speckle = np.zeros(image.shape, np.uint8)
    speckle[60:200, 60:200, 1:] = np.random.default_rng(0).random((140, 140, 18)) < 0.4
    assert_withheld(model.predict(image, nib.Nifti1Image(speckle, image.affine), AGE), "outlier")


def test_the_risk_is_withheld_for_an_origin_that_was_not_evaluated(model, synthetic):
    manifest = model.bundle.manifest
    classifier = manifest.classifier.model_copy(update={"origins": (MaskOrigin.PREDICTED,)})
    narrower = Bundle("other", manifest.model_copy(update={"classifier": classifier}), model.bundle.folder)
    assert_withheld(Model(narrower).predict(*synthetic, AGE), "drawn masks")


def test_predict_works_inside_a_running_event_loop_as_in_a_notebook(model, synthetic):
    async def cell():
        return model.predict(*synthetic, AGE)

    assert asyncio.run(cell()).status == "ok"


def test_predicting_imports_no_training_package():
    code = (
        "import sys, neurorad; from neurorad.demo.synthetic import synthetic_flair;"
        "neurorad.load_model('glioma-grade').predict(synthetic_flair()[0], clinical={'age': 54});"
        "print({'torch', 'onnx', 'sklearn'} & sys.modules.keys())"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"
    )


def test_pictures_give_the_scans_result_with_their_layout_and_no_millilitres_without(
    model, synthetic, tmp_path
):
    image, mask = synthetic
    scan = write_pictures(image.axial().voxels[::-1].astype(np.uint16), tmp_path / "scan")
    drawn = write_pictures(mask.on(image.geometry.axial()).voxels[::-1], tmp_path / "mask")
    layout = {"spacing": image.geometry.axial().spacing_mm[::-1], "slice_order": "head-to-foot"}
    expected, result = model.predict(image, mask, AGE), model.predict(scan, drawn, AGE, **layout)
    assert result.volume_ml == pytest.approx(expected.volume_ml)
    assert result.features == pytest.approx(expected.features, rel=1e-4, abs=1e-4)

    for source in (scan, neurorad.read(scan)):
        result = model.predict(source, drawn, AGE)
        assert_withheld(result, "no millilitres")
        assert result.volume_ml is result.features["shape_area"] is result.features["location_z_mean"] is None


@pytest.mark.parametrize("patient", ["P14", "P18", "P39"])
def test_a_thin_sagittal_scan_and_its_5_mm_copy_agree_on_where_the_lesions_are(model, data, patient):
    image, mask = (
        nib.load(data / f"small-lesions/mslesseg-{patient}/{name}.nii.gz") for name in ("flair", "mask")
    )
    sagittal = image.as_reoriented([[2, 1], [0, -1], [1, -1]])
    thin = model.predict(sagittal, mask)
    assert thin.mask.to_nifti().shape == sagittal.shape
    assert dice(thin.mask.to_nifti(), mask) == 1
    copy = model.predict(thickened(image), thickened(mask, labels=True))
    for name in (name for name in thin.features if name.startswith("location")):
        # A centroid can lie near 0, where a ratio says nothing; 1 mm is a pixel.
        tolerance_mm = 1 if "centroid" in name else 0
        assert copy.features[name] == pytest.approx(thin.features[name], rel=0.15, abs=tolerance_mm), name


def test_a_predicted_mask_stays_predicted_until_it_is_corrected(model, synthetic, tmp_path):
    def origin(mask):
        return model.predict(synthetic[0], mask, AGE).mask.origin

    predicted = model.predict(synthetic[0], clinical=AGE).mask
    predicted.to_nifti().as_reoriented(ORIENTATIONS[37]).to_filename(saved := tmp_path / "mask.nii.gz")
    assert [origin(predicted), origin(saved)] == ["predicted", "predicted"]
    image = nib.load(saved)
    voxels = np.asarray(image.dataobj)
    voxels[tuple(np.argwhere(voxels)[0])] = 0
    assert origin(nib.Nifti1Image(voxels, image.affine, image.header)) == "drawn"
