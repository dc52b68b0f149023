"""Masks in every format, and NRRD. Files are written by nibabel, pynrrd, Pillow and highdicom."""

import tempfile
from itertools import permutations
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurorad import InputError, Mask, read
from neurorad.core.layout import Layout
from neurorad.formats.masks import read_labels
from tests.dicom_series import write_series
from tests.scans import ORIENTATIONS
from tests.writers import write_nrrd, write_pictures, write_seg

AFFINE = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.1, 0.2, -0.15), [40, 60, -30]) @ np.diag(
    [-0.9, -0.8, 5, 1]
)
LABELS = np.zeros((33, 35, 20), np.uint8)
LABELS[3:12, 20:30, 4], LABELS[18:26, 2:12, 8] = 1, 2
IMAGE = nib.Nifti1Image(LABELS, AFFINE)
SCAN = read(IMAGE)


def placed(source, scan=SCAN, **options):
    return Mask.drawn(read_labels(source, scan, **options), scan.geometry).voxels.T


@given(
    st.tuples(*(st.integers(3, size - 4) for size in LABELS.shape)),
    st.sampled_from(ORIENTATIONS),
    st.sampled_from(ORIENTATIONS),
    st.sampled_from(["nifti", "nrrd", "dicom"]),
    st.booleans(),
)
def test_a_marked_voxel_returns_to_its_place(index, scan_order, mask_order, form, cropped):
    marked = np.zeros_like(LABELS)
    marked[index] = 255
    whole = nib.Nifti1Image(marked, AFFINE)
    part = whole.slicer[tuple(slice(max(0, at - 2), at + 2) for at in index)] if cropped else whole
    source, scan = part.as_reoriented(mask_order), read(IMAGE.as_reoriented(scan_order))
    with tempfile.TemporaryDirectory() as folder:
        if form == "nrrd":
            source = write_nrrd(source, Path(folder, "mask.nrrd"))
        elif form == "dicom":
            source = write_series(read(source), folder)
        np.testing.assert_array_equal(placed(source, scan), whole.as_reoriented(scan_order).get_fdata() > 0)


@pytest.mark.parametrize("encoding", ["raw", "gzip"])
def test_nrrd_keeps_its_values_and_its_place(tmp_path, encoding):
    image = nib.Nifti1Image((LABELS * -300.5).astype(">f4"), AFFINE)
    ours = read(write_nrrd(image, tmp_path / "scan", encoding=encoding)).to_nifti()
    np.testing.assert_array_equal(ours.dataobj, image.dataobj)
    np.testing.assert_allclose(ours.affine, AFFINE, atol=1e-6)


def test_a_nrrd_header_cannot_make_us_open_another_file(tmp_path):
    write_nrrd(IMAGE, tmp_path / "scan.nhdr")
    with pytest.raises(InputError, match="another file"):
        read(tmp_path / "scan.nhdr")


def test_slicers_cropped_layers_are_joined(tmp_path):
    layers = nib.Nifti1Image(np.stack([LABELS == 1, LABELS == 2], -1).astype(np.uint8), AFFINE)
    path = write_nrrd(layers.slicer[3:26, 2:30, 4:9], tmp_path / "lesion.seg.nrrd")
    np.testing.assert_array_equal(placed(path), LABELS > 0)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize(
    "labels",
    [LABELS, LABELS == 1, (LABELS == 1).any(axis=2, keepdims=True) & (np.arange(20) < 18)],
    ids=["two slices apart", "one slice", "nearly all slices"],
)
def test_a_seg_without_its_empty_frames_lands_on_its_slices(tmp_path, kind, labels):
    series = write_series(SCAN, tmp_path, SliceThickness=4)
    stored = np.where(labels, 0.8, 0.2 * labels.any(axis=(0, 1))) if kind == "FRACTIONAL" else labels
    write_seg(stored.T, series, tmp_path / "seg", kind)
    np.testing.assert_array_equal(placed(tmp_path, read(tmp_path)), labels > 0)


def test_a_seg_of_another_examination_is_refused(tmp_path):
    seg = write_seg(LABELS.T, write_series(SCAN, tmp_path), tmp_path / "seg")
    with pytest.raises(InputError, match="another examination"):
        placed(seg, frame_of_reference="1.2.3")


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("colour", [255, (255, 255, 0)])
def test_mask_pictures_take_the_scans_axial_slices(tmp_path, suffix, colour):
    write_pictures(np.multiply.outer(LABELS.T[::-1] > 0, colour).astype(np.uint8), tmp_path, suffix)
    scan = read(IMAGE.as_reoriented(ORIENTATIONS[29]))
    expected = IMAGE.as_reoriented(ORIENTATIONS[29]).get_fdata() > 0
    np.testing.assert_array_equal(placed(tmp_path, scan, layout=Layout.parse(None, "head-to-foot")), expected)
    with pytest.raises(InputError, match="which way their slices run"):
        placed(tmp_path, scan)


def test_a_mask_with_a_finer_matrix_over_the_same_box_is_resampled():
    halved = nib.affines.from_matvec(np.diag([0.5, 0.5, 1]), [-0.25, -0.25, 0])
    finer = nib.Nifti1Image(LABELS.repeat(2, 0).repeat(2, 1), AFFINE @ halved)
    np.testing.assert_array_equal(placed(finer), LABELS > 0)


def test_a_mask_cut_down_to_the_lesions_slices_is_accepted():
    np.testing.assert_array_equal(placed(IMAGE.slicer[:, :, 3:10]), LABELS > 0)


@pytest.mark.parametrize(
    "other",
    [
        IMAGE.slicer[:, :, :18],
        IMAGE.slicer[:, :, :14],
        nib.Nifti1Image(LABELS[3:30, 2:30], AFFINE @ nib.affines.from_matvec(np.eye(3), [3, 2, 0.4])),
        nib.Nifti1Image(
            LABELS.repeat(2, 2), AFFINE @ nib.affines.from_matvec(np.diag([1, 1, 0.5]), [0, 0, -0.25])
        ),
    ],
    ids=["two slices short", "six short", "between the slices", "other slices over the same box"],
)
def test_a_grid_that_another_patient_could_have_is_refused(other):
    with pytest.raises(InputError, match="may belong to another scan"):
        placed(other)


def test_a_crop_that_kept_the_scans_origin_is_refused():
    with pytest.raises(InputError, match="lost its position"):
        placed(nib.Nifti1Image(LABELS[3:26, 2:30, 4:9], AFFINE))


def test_real_patients_masks_fit_no_scan_on_another_grid(data):
    masks = [nib.load(path) for path in sorted(data.glob("[gs]*/*/mask.nii.gz"))]
    distinct = {(mask.shape, mask.affine.tobytes()): read(mask) for mask in masks}
    assert len(distinct) > 30
    for labels, scan in permutations(distinct.values(), 2):
        with pytest.raises(InputError, match="another scan"):
            Mask(labels.voxels.view(np.bool_), labels.geometry, "drawn").on(scan.geometry)
