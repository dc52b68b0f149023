import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.eulerangles import euler2mat

import neurorad
from neurorad.core.volume import Mask
from tests.scans import ORIENTATIONS

tilts = st.tuples(*[st.floats(-0.4, 0.4)] * 3)


def oblique(voxels, tilt=(0.1, 0.2, -0.3), shift=(0, 0, 0)):
    affine = nib.affines.from_matvec(euler2mat(*tilt) @ np.diag([0.9, 1.1, 5]), np.add([10, -20, 30], shift))
    return nib.Nifti1Image(voxels, affine)


@given(tilts, st.sampled_from(ORIENTATIONS))
def test_every_storage_order_has_one_axial_form(tilt, orientation):
    image = oblique(np.arange(60, dtype=np.int16).reshape(3, 4, 5), tilt)
    axial = neurorad.read(image.as_reoriented(orientation)).axial().to_nifti()
    expected = image.slicer[::-1, ::-1, :]  # RAS to LPS
    assert np.array_equal(axial.dataobj, expected.dataobj)
    assert axial.affine == pytest.approx(expected.affine, abs=1e-4)


@given(st.sampled_from(ORIENTATIONS), st.sampled_from([1, 2, 255]))
def test_a_mask_in_another_order_lands_on_the_same_voxel(orientation, label):
    labels = np.zeros((3, 4, 5), np.uint8)
    labels[0, 1, 3] = label
    grid = neurorad.read(oblique(labels)).geometry
    mask = Mask.drawn(neurorad.read(oblique(labels).as_reoriented(orientation)), grid)
    assert np.argwhere(mask.to_nifti().dataobj).tolist() == [[0, 1, 3]]
    assert mask.volume_ml == pytest.approx(0.9 * 1.1 * 5 / 1000)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (oblique(np.ones((3, 4, 6), np.uint8)), "3 x 4 x 6 voxels but the scan is 3 x 4 x 5"),
        (oblique(np.ones((3, 4, 5), np.uint8), shift=(3, 0, 0)), "3.0 mm away"),
        (oblique(np.linspace(0, 1, 60).reshape(3, 4, 5)), "fractions"),
        (oblique(np.full((3, 4, 5), np.nan)), "NaN"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(labels, cause):
    grid = neurorad.read(oblique(np.zeros((3, 4, 5), np.uint8))).geometry
    with pytest.raises(neurorad.InputError, match=cause):
        Mask.drawn(neurorad.read(labels), grid)
