"""Every output of unmodified DPABI 5.1 functions on a crop of a real run, to 1e-5."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import neurorad
from neurorad.preprocessing.bold import homogeneity, motion, nuisance, spectrum

BAND = (0.01, 0.1)


@pytest.fixture(scope="module")
def folder(data):
    return data / "dpabi"


def processed(folder, steps):
    run = neurorad.read(folder / "bold.nii.gz")
    series = run.voxels.reshape(len(run.voxels), -1).astype(np.float64)
    if "regressed" in steps:
        signal = np.loadtxt(folder / "global_signal.txt")
        nuisance.regress(series, nuisance.design(len(series), np.loadtxt(folder / "rp.txt"), [signal]))
    if "bandpassed" in steps:
        spectrum.band_pass(series, 2.0, BAND)
    return replace(run, voxels=series.reshape(run.voxels.shape))


def assert_matches(volume, path):
    np.testing.assert_allclose(volume.to_nifti().get_fdata(), nib.load(path).get_fdata(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("measure", ["alff", "falff"])
@pytest.mark.parametrize("variant", ["", "_regressed", "_n128_edgebins"])
def test_alff_matches(folder, measure, variant):
    run, band = processed(folder, variant), BAND
    if "n128" in variant:
        run, band = replace(run, voxels=run.voxels[:128]), (0.03125, 0.125)
    ours = neurorad.alff(run, folder / "mask.nii.gz", band_hz=band, fractional=measure == "falff")
    assert_matches(ours, folder / f"{measure}{variant}.nii.gz")


@pytest.mark.parametrize("variant", ["7_raw", "19_raw", "27_raw", "27_bandpassed", "27_regressed_bandpassed"])
def test_reho_matches(folder, variant):
    ours = neurorad.reho(
        processed(folder, variant), folder / "mask.nii.gz", neighbours=int(variant.split("_")[0])
    )
    assert_matches(ours, folder / f"reho{variant}.nii.gz")


@pytest.mark.parametrize("steps", ["regressed", "regressed_bandpassed"])
def test_regression_and_the_filter_match(folder, steps):
    theirs = np.loadtxt(folder / f"{steps}_row_y7_z6.txt")
    ours = processed(folder, steps).voxels[:, 6, 7]
    np.testing.assert_allclose(ours, theirs if theirs.shape == ours.shape else theirs.T, rtol=0, atol=1e-5)


def test_jenkinsons_displacement_matches(folder):
    image = nib.load(folder / "bold.nii.gz")
    centre_mm = nib.affines.apply_affine(
        image.affine, np.array(image.shape[:3]) / 2 - 1
    )  # DPABI counts from 1
    ours = motion.jenkinson_mm(np.loadtxt(folder / "rp.txt"), centre_mm)
    np.testing.assert_allclose(ours, np.loadtxt(folder / "fd_jenkinson.txt"), rtol=0, atol=1e-5)


def test_powers_displacement_by_hand():
    parameters = np.array([[0, 0, 0, 0, 0, 0], [0.1, -0.2, 0, 0.01, 0, -0.002], [0.1, 0, 0, 0.01, 0, -0.002]])
    assert motion.summarise(parameters).power_mm == pytest.approx([0, 0.3 + 50 * 0.012, 0.2])


def test_paths_and_nibabel_images_in_any_axis_order_give_the_same_map(folder):
    mask = nib.load(folder / "mask.nii.gz").as_reoriented(np.array([[1, -1], [2, 1], [0, 1]]))
    assert_matches(neurorad.alff(folder / "bold.nii.gz", mask), folder / "alff.nii.gz")
    assert_matches(neurorad.reho(nib.load(folder / "bold.nii.gz"), mask), folder / "reho27_raw.nii.gz")


def test_alff_needs_a_tr_and_finite_values(folder):
    run, mask = replace(processed(folder, ""), repetition_time_s=None), folder / "mask.nii.gz"
    with pytest.raises(neurorad.InputError, match="no repetition time"):
        neurorad.alff(run, mask)
    assert_matches(neurorad.alff(run, mask, repetition_time_s=2), folder / "alff.nii.gz")
    run.voxels[3] = np.nan
    with pytest.raises(neurorad.InputError, match="NaN"):
        neurorad.reho(run, mask)


@given(st.integers(0, 2**16), st.integers(2, 40), st.integers(1, 50))
def test_reho_is_kendalls_w_of_scipys_ranks_whatever_the_ties(seed, volumes, levels):
    rng = np.random.default_rng(seed)
    mask = rng.random((3, 3, 3)) < 0.7
    mask[1, 1, 1] = True
    series = rng.integers(levels, size=(volumes, mask.sum()))
    sums = stats.rankdata(series, axis=0).sum(axis=1)
    expected = 12 * sums.var() * volumes / (mask.sum() ** 2 * (volumes**3 - volumes))
    assert homogeneity.reho(series, mask).sum() == pytest.approx(expected)
