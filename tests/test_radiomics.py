from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest

from neurorad import InputError, extract_features, read
from neurorad.features.names import RADIOMIC_NAMES

AFFINE = np.diag([0.5, 2.0, 4.0, 1.0])


def nifti(voxels):
    return nib.Nifti1Image(voxels, AFFINE)


@pytest.fixture
def image():
    return nifti(np.random.default_rng(0).uniform(100, 900, (15, 12, 5)).astype(np.float32))


@pytest.fixture
def mask():
    labels = np.zeros((15, 12, 5), np.uint8)
    labels[1:9, 4:7, 1] = 1
    labels[5:9, 4:6, 2] = 2
    return nifti(labels)


def test_intensities_and_spacing_are_used_as_they_are_on_axial_slices(image, mask):
    features = extract_features(image, mask)
    voxels = image.get_fdata()
    assert tuple(features) == RADIOMIC_NAMES
    assert features["shape_area"] == (24 + 8) / 2 * 0.5 * 2
    assert features["firstorder_max"] == (voxels[1:9, 4:7, 1].max() + voxels[5:9, 4:6, 2].max()) / 2
    # Evenly spaced points have variance step² (n² - 1) / 12, and y is the longer axis.
    assert features["shape_major_axis"] == pytest.approx(2 * (np.sqrt(4 * 8 / 12) + np.sqrt(4 * 3 / 12)))


def test_a_path_a_nibabel_image_and_a_volume_agree(image, mask, tmp_path):
    image.to_filename(path := tmp_path / "image.nii.gz")
    assert extract_features(path, mask) == extract_features(read(image), read(mask))


def test_all_48_axis_orders_and_directions_give_the_same_numbers(image, mask):
    expected = extract_features(image, mask)
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        turn = np.column_stack([order, signs])
        assert extract_features(image.as_reoriented(turn), mask) == expected
        assert extract_features(image.as_reoriented(turn), mask.as_reoriented(turn)) == expected


def test_bins_set_the_number_of_grey_levels():
    ramp, everything = nifti(np.arange(64.0).reshape(8, 8, 1)), nifti(np.ones((8, 8, 1)))
    assert [extract_features(ramp, everything, bins=n)["firstorder_entropy"] for n in (2, 16)] == [1, 4]


@pytest.mark.parametrize("bins", [0, 1, -4, 2.5, "32", None, True, 10**6])
def test_bad_bins_are_refused(image, mask, bins):
    with pytest.raises(InputError, match="number of bins"):
        extract_features(image, mask, bins=bins)


def test_an_unknown_aggregation_is_refused(image, mask):
    with pytest.raises(InputError, match="'4d' is not available"):
        extract_features(image, mask, aggregation="4d")


def test_nan_is_refused(image, mask):
    image.dataobj[0, 0, 0] = np.nan
    with pytest.raises(InputError, match="NaN"):
        extract_features(image, mask)


@pytest.mark.parametrize(
    ("labels", "cause"), [(np.zeros((15, 12, 5)), "mask is empty"), (np.ones((15, 12, 4)), "15 x 12 x 4")]
)
def test_an_empty_mask_or_one_of_another_size_is_refused(image, labels, cause):
    with pytest.raises(InputError, match=cause):
        extract_features(image, nifti(labels))
