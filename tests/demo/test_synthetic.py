import numpy as np
import pytest
from scipy import ndimage

from neurorad.demo.synthetic import synthetic_flair
from neurorad.preprocessing.prepare import prepare


@pytest.fixture(scope="module")
def generated():
    return synthetic_flair()


def test_the_scan_has_a_clinical_format_and_passes_the_checks_on_real_scans(generated):
    image, _ = generated
    assert (image.voxels.shape, image.voxels.dtype) == ((19, 256, 256), np.int16)
    assert image.geometry.spacing_mm == pytest.approx((8, 0.9, 0.9))
    assert prepare(image).concerns == ()


def test_the_lesion_is_one_bright_mass_of_a_gliomas_size(generated):
    image, mask = generated
    assert 30 <= mask.volume_ml <= 60
    assert ndimage.label(mask.voxels, np.ones((3, 3, 3)))[1] == 1
    mirrored = mask.voxels[:, :, ::-1]
    assert 1.3 < np.median(image.voxels[mask.voxels]) / np.median(image.voxels[mirrored]) < 2


def test_the_air_holds_rayleigh_noise(generated):
    air = generated[0].voxels[:, :20, :20]
    assert air.mean() / air.std() == pytest.approx(np.sqrt(np.pi / (4 - np.pi)), rel=0.05)


def test_the_seed_decides_the_scan(generated):
    image, mask = generated
    np.testing.assert_array_equal(synthetic_flair(0)[0].voxels, image.voxels)
    assert not np.array_equal(synthetic_flair(1)[1].voxels, mask.voxels)
