import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neurorad
from neurorad.preprocessing.prepare import prepare
from tests.scans import rescaled


def ball(inside=300.0, outside=20.0, noise=3.0):
    """A ball of radius 60 mm, centred 100 mm from the first voxel along each axis."""
    x, y, z = np.ogrid[:96, :96, :48]
    within = np.sqrt((2 * x - 100) ** 2 + (2 * y - 100) ** 2 + (4 * z - 100) ** 2) < 60
    voxels = np.where(within, inside, outside) + np.random.default_rng(0).normal(0, noise, within.shape)
    return nib.Nifti1Image(voxels, np.diag([-2.0, -2, 4, 1])), within.T


def test_air_becomes_0_and_tissue_1_and_the_head_is_found():
    image, within = ball()
    scan = prepare(neurorad.read(image))
    assert np.median(scan.image.voxels[within]) == pytest.approx(1, abs=0.01)
    assert np.median(scan.image.voxels[~within]) == pytest.approx(0, abs=0.02)
    assert scan.head.centre_mm == pytest.approx((100, 100, 100), abs=1)
    assert (*scan.head.low_mm, *scan.head.high_mm) == pytest.approx([40] * 3 + [160] * 3, abs=4)


@settings(max_examples=10)
@given(st.floats(-3, 4), st.floats(-2, 2))
def test_no_scale_or_offset_changes_one_bit_of_a_scanners_image(synthetic, exponent, offset):
    factor = 10**exponent
    changed = rescaled(synthetic[0].to_nifti(), factor, offset * factor * 1000)
    assert np.array_equal(prepare(neurorad.read(changed)).image.voxels, prepare(synthetic[0]).image.voxels)


def test_scale_and_offset_barely_change_continuous_intensities():
    image, _ = ball()
    changed = prepare(neurorad.read(rescaled(image, 0.0537, -9)))
    assert np.abs(changed.image.voxels - prepare(neurorad.read(image)).image.voxels).max() < 1e-5


def test_a_brain_z_scored_inside_its_mask_still_has_a_dark_background():
    image, within = ball(inside=0, outside=0, noise=1)
    scan = prepare(neurorad.read(nib.Nifti1Image(image.get_fdata() * within.T, image.affine)))
    assert np.median(scan.image.voxels[within]) == pytest.approx(1, abs=0.05)
    assert np.abs(scan.image.voxels[~within]).max() < 0.01


@pytest.mark.parametrize(
    ("voxels", "spacing", "cause"),
    [
        (np.full((64, 64, 20), 7.0), 3, "same value"),
        (np.where(np.arange(64 * 64 * 20).reshape(64, 64, 20) == 5, np.nan, 1), 3, "1 NaN"),
        (np.random.default_rng(0).random((64, 64, 20)), 900, "past the limit"),
        (np.random.default_rng(0).random((64, 64, 20)), 0.01, "too small for a head"),
    ],
)
def test_an_unusable_image_is_refused(voxels, spacing, cause):
    with pytest.raises(neurorad.InputError, match=cause):
        prepare(neurorad.read(nib.Nifti1Image(voxels, np.diag([spacing, spacing, spacing, 1]))))
