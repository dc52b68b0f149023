"""Time series in DICOM: generated ones, and scanners' against dcm2niix and dicom2nifti."""

import json
import struct

import nibabel as nib
import numpy as np
import pytest

from neurorad import InputError, load_model, read
from tests.dicom_series import datasets, save

RUN = np.random.default_rng(0).integers(1000, size=(4, 3, 6, 8)).astype(np.int16)  # time, slice, row, column
AFFINE = np.diag([-3.0, -3, 4, 1])
EPI = {"ScanningSequence": "EP", "RepetitionTime": 1500, "EchoTime": 30, "InversionTime": None}


def classic():
    files = []
    for time, voxels in enumerate(RUN):
        volume = read(nib.Nifti1Image(voxels.T, AFFINE))
        for index, dataset in enumerate(datasets(volume, SeriesInstanceUID="1.2", **EPI)):
            dataset.InstanceNumber = 3 * time + index + 1
            dataset.AcquisitionTime = f"1200{1.5 * time + (0, 1, 0.5)[index]:09.6f}"
            files.append(dataset)
    return files


def csa(**tags):
    """Return a CSA2 header, laid out as in nibabel's documentation of the format."""
    content = b"SV10\4\3\2\1" + struct.pack("<2I", len(tags), 77)
    for name, values in tags.items():
        kind = b"US" if isinstance(values[0], int) else b"FD"
        content += struct.pack("<64si4s3i", name.encode(), len(values), kind, 4, len(values), 77)
        for value in values:
            content += struct.pack("<4i8s", 8, 8, 77, 8, str(value).encode())
    return content


def test_shuffled_classic_files_come_back_in_time_with_their_timing(tmp_path):
    files = classic()
    save([*files, files[4]], tmp_path)
    run = read(tmp_path)
    np.testing.assert_array_equal(run.voxels, RUN)
    assert (run.repetition_time_s, run.slice_times_s) == (1.5, (0, 1, 0.5))
    with pytest.raises(InputError, match="13 images at 3 positions"):
        load_model().predict(tmp_path)


@pytest.mark.parametrize(
    ("lost", "cause"),
    [([4], "4 images at some positions and 3"), ([3, 4, 5], "skips a volume after volume 1")],
)
def test_a_run_that_lost_images_is_refused(tmp_path, lost, cause):
    save([dataset for index, dataset in enumerate(classic()) if index not in lost], tmp_path)
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


def test_several_echoes_do_not_pass_for_time(tmp_path):
    files = classic()
    for dataset in files[6:]:
        dataset.EchoTime = 45
    save(files, tmp_path)
    with pytest.raises(InputError, match="several echoes"):
        read(tmp_path)


@pytest.mark.parametrize("way", [1, -1])
def test_a_mosaic_is_cut_into_its_slices_in_either_direction(tmp_path, way):
    files = classic()[::3]
    for dataset, voxels in zip(files, RUN[:, ::way], strict=True):
        dataset.set_pixel_data(np.block([[*voxels[:2]], [voxels[2], 0 * voxels[2]]]), "MONOCHROME2", 16)
        # By hand: half a tile, 4 columns and 3 rows of 3 mm, before the first tile's corner.
        dataset.ImagePositionPatient = [-12, -9, 0 if way == 1 else 8]
        dataset.ImageType, dataset.SpacingBetweenSlices = ["ORIGINAL", "PRIMARY", "MOSAIC"], 4
        header = csa(
            NumberOfImagesInMosaic=[3],
            SliceNormalVector=[0.0, 0.0, float(way)],
            MosaicRefAcqTimes=[0.0, 500.0, 1000.0],
        )
        dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
    save(files, tmp_path)
    run = read(tmp_path)
    np.testing.assert_array_equal(run.voxels, RUN)
    np.testing.assert_allclose(run.to_nifti().affine, AFFINE, atol=1e-6)
    assert run.slice_times_s == (0, 0.5, 1)[::way]


@pytest.mark.parametrize(
    "name",
    ["ge_interleaved_s_to_i", "philips_classic_oblique", "siemens_mosaic_rest_mb3", "siemens_xa60_enhanced"],
)
def test_a_scanners_run_matches_its_reference_conversion(data, name):
    folder = data / "dicom" / f"bold_{name}"
    run, theirs = read(folder / "dicom"), nib.load(folder / "reference.nii.gz")
    turn = nib.orientations.ornt_transform(*map(nib.io_orientation, (run.to_nifti().affine, theirs.affine)))
    ours = run.to_nifti().as_reoriented(turn)
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(theirs.shape[:3]) - 1)
    assert np.linalg.norm(nib.affines.apply_affine(ours.affine - theirs.affine, corners), axis=1).max() < 0.05
    np.testing.assert_allclose(ours.get_fdata(), theirs.get_fdata(), rtol=1e-6)
    if "philips" in name:
        assert (run.repetition_time_s, run.slice_times_s) == (pytest.approx(2), None)
    else:
        sidecar = json.loads((folder / "reference.json").read_text())
        assert run.repetition_time_s == pytest.approx(sidecar["RepetitionTime"])
        assert run.slice_times_s[:: int(turn[2, 1])] == pytest.approx(sidecar["SliceTiming"], abs=0.003)
