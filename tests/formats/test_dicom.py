"""Generated series with the faults met in the field, and scanners' series against reference conversions."""

import logging
import os
import shutil
import subprocess
import tempfile
import time
import traceback
import warnings
from copy import deepcopy

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate

from neurorad import InputError, read
from neurorad.core.errors import LimitError
from neurorad.formats.dicom import isolated
from tests.dicom_series import PATIENT_ID, datasets, save, write_series

TURN = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.1, 0.2, -0.15), [40, 60, -30])
IMAGE = nib.Nifti1Image(
    np.random.default_rng(0).integers(-100, 1000, (12, 10, 6)).astype(np.int16),
    TURN @ np.diag([-0.5, -0.75, 5, 1]),
)
VOLUME = read(IMAGE)


@pytest.fixture
def slices():
    return datasets(VOLUME)


@pytest.fixture
def load(tmp_path):
    def load(slices):
        save(slices, tmp_path)
        return read(tmp_path)

    return load


def assert_same(volume, image=IMAGE, mm=1e-4):
    """Compare in RAS order, as nibabel turns both."""
    ours, theirs = nib.as_closest_canonical(volume.to_nifti()), nib.as_closest_canonical(image)
    np.testing.assert_array_equal(ours.dataobj, theirs.dataobj)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=mm)


def copied(dataset, **tags):
    dataset = deepcopy(dataset)
    dataset.update({"SOPInstanceUID": uid.generate_uid(), **tags})
    return dataset


def shift(dataset, mm):
    dataset.ImagePositionPatient = np.round(np.add(dataset.ImagePositionPatient, mm), 6).tolist()


def test_a_pixel_lands_where_the_standard_puts_it(load, slices):
    for index, dataset in enumerate(
        slices
    ):  # sagittal: along a row is to the back, down a column to the feet
        dataset.ImageOrientationPatient = [0, 1, 0, 0, 0, -1]
        dataset.ImagePositionPatient = [10 + 4 * index, -50, 70]
        dataset.PixelSpacing = [2, 3]
    marked = slices[1].pixel_array.copy()
    marked[5, 7] = 5000
    slices[1].PixelData = marked.tobytes()
    volume = load(slices)
    (index,) = np.argwhere(volume.voxels == 5000)
    # By hand: LPS (10 + 4, -50 + 7 x 3, 70 - 5 x 2).
    np.testing.assert_allclose(volume.geometry.affine @ [*index, 1], [-14, 29, 60, 1])


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3), st.permutations(range(6)))
def test_no_order_of_axes_or_files_changes_the_image(axes, directions, shuffle):
    stored = read(IMAGE.as_reoriented(np.column_stack([axes, directions])))
    with tempfile.TemporaryDirectory() as folder:
        paths = write_series(stored, folder)
        assert_same(read([paths[index] for index in shuffle] + paths[6:]))


def test_a_nested_folder_and_its_zip_are_read_among_stray_files(tmp_path):
    export = tmp_path / "export"
    first, *_ = write_series(VOLUME, export / "DICOM" / "0001")
    first.rename(export / "slice.nii.gz")
    (export / "README.TXT").write_text("Insert the disc.")
    (export / "._slice").write_bytes(b"\0\5\x16\7" + bytes(200))
    (export / "empty").touch()
    shutil.move(shutil.make_archive(tmp_path / "viewer", "zip", export / "DICOM"), export)
    assert_same(read(export))
    assert_same(read(shutil.move(shutil.make_archive(tmp_path / "a", "zip", export), tmp_path / "upload")))


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_pixels_are_found_behind_private_groups_and_before_padding(load, slices, syntax):
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(1, "OB", bytes(64))
    slices[2].DataSetTrailingPadding = bytes(20)
    assert_same(load(slices))


def test_each_slice_has_its_own_rescale(load, slices):
    slices[2].RescaleSlope, slices[2].RescaleIntercept = 0.1, -7
    expected = VOLUME.voxels.astype(float)
    expected[2] = 0.1 * expected[2] - 7
    np.testing.assert_array_equal(load(slices).voxels, expected)


def test_values_keep_their_type_without_a_rescale(load):
    volume = load(datasets(VOLUME, RescaleSlope=None, RescaleIntercept=""))
    assert volume.voxels.dtype == np.int16
    assert_same(volume)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless])
def test_transfer_syntaxes_give_the_same_image(load, slices, syntax):
    for dataset in slices:
        if syntax.is_compressed:
            dataset.compress(syntax, encoding_plugin="pydicom")
        elif not syntax.is_little_endian:
            dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
        dataset.file_meta.TransferSyntaxUID = syntax
    assert_same(load(slices))


@pytest.mark.parametrize("implicit", [True, False])
def test_files_without_a_preamble_are_read(tmp_path, slices, implicit):
    for index, dataset in enumerate(slices):
        del dataset.file_meta
        dataset.save_as(tmp_path / str(index), implicit_vr=implicit, little_endian=True)
    assert_same(read(tmp_path))


def test_an_enhanced_file_is_placed_by_its_shared_and_per_frame_groups(load, slices):
    def groups(source, **sequences):
        holder = Dataset()
        for sequence, keyword in sequences.items():
            setattr(holder, sequence, [Dataset({source[keyword].tag: source[keyword]})])
        return holder

    frames = [slices[index] for index in (3, 0, 5, 1, 4, 2)]
    enhanced = copied(frames[0], SOPClassUID=uid.EnhancedMRImageStorage, NumberOfFrames=6)
    enhanced.PixelData = b"".join(frame.PixelData for frame in frames)
    enhanced.SharedFunctionalGroupsSequence = [groups(frames[0], PixelMeasuresSequence="PixelSpacing")]
    placement = {"PlanePositionSequence": "ImagePositionPatient"}
    placement["PlaneOrientationSequence"] = "ImageOrientationPatient"
    enhanced.PerFrameFunctionalGroupsSequence = [groups(frame, **placement) for frame in frames]
    del enhanced.PixelSpacing, enhanced.ImagePositionPatient, enhanced.ImageOrientationPatient
    assert_same(load([enhanced]))


def test_jitter_and_rounding_are_accepted(load, slices):
    for dataset, jitter in zip(slices, np.random.default_rng(1).choice([-0.02, 0.02], (6, 3)), strict=True):
        shift(dataset, jitter)
    slices[3].ImageOrientationPatient = [round(x + 1e-6, 9) for x in slices[3].ImageOrientationPatient]
    assert_same(load(slices), mm=0.04)


def test_tags_that_anonymisers_remove_are_not_needed(load):
    gone = ["FrameOfReferenceUID", "SliceThickness", "InstanceNumber", "SeriesInstanceUID", "PatientID"]
    assert_same(load(datasets(VOLUME, SOPInstanceUID="1.2.3", **dict.fromkeys(gone))))


def test_a_slice_sent_twice_counts_once(load, slices):
    assert_same(load([*slices, slices[2], copied(slices[4])]))


def test_an_unidentified_series_resent_under_new_uids_is_no_time_series(load):
    slices = datasets(VOLUME, RepetitionTime=None, SeriesDescription=None)
    assert_same(load([*slices, *map(copied, slices)]))


def test_localizers_screenshots_and_objects_without_pixels_are_passed_over(load, slices):
    tagged = copied(slices[0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], PixelData=slices[1].PixelData)
    untagged = copied(slices[0], ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    screenshot = copied(slices[0], SOPClassUID=uid.SecondaryCaptureImageStorage)
    bare = copied(slices[0])
    del screenshot.ImagePositionPatient, bare.PixelData
    assert_same(load([tagged, untagged, screenshot, bare, *slices]))


def test_a_missing_slice_is_refused_with_the_gap(load, slices):
    with pytest.raises(InputError, match=r"gap of 10\.0 mm after slice 2 where others are 5\.0 mm"):
        load(slices[:2] + slices[3:])


def test_a_sheared_stack_is_refused(load, slices):
    for index, dataset in enumerate(slices):
        shift(dataset, index * np.array(dataset.ImageOrientationPatient[3:]))
    with pytest.raises(InputError, match=r"sheared, with axes 11\.3 degrees"):  # arctan(1 / 5)
        load(slices)


@pytest.mark.parametrize("mm", [(0, 0, 1), (1, 0, 0)])
def test_one_displaced_slice_is_refused(load, slices, mm):
    shift(slices[2], mm)
    with pytest.raises(InputError, match="unevenly spaced or shifted"):
        load(slices)


def test_different_pixels_at_one_position_are_refused(load, slices):
    with pytest.raises(InputError, match="7 images at 6 positions"):
        load([*slices, copied(slices[2], PixelData=slices[3].PixelData)])


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}, "not parallel"),
        ({"ImageOrientationPatient": [0] * 6}, "impossible orientation"),
        ({"PixelSpacing": [0.8, 0.5]}, "differ in matrix or pixel size"),
        ({"PixelSpacing": ""}, "no usable PixelSpacing"),
        ({"ImagePositionPatient": ""}, "no usable ImagePositionPatient"),
        ({"SeriesInstanceUID": "1.2.3"}, "split over several series UIDs"),
        ({"PatientID": "another"}, "2 DICOM series"),
    ],
)
def test_an_end_slice_that_does_not_fit_is_refused_rather_than_dropped(load, slices, tags, cause):
    slices[-1].update(tags)
    with pytest.raises(InputError, match=cause):
        load(slices)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic whose private tags were removed"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "only a localizer"),
        ({"SOPClassUID": uid.SegmentationStorage}, "several DICOM SEG"),
        ({"PhotometricInterpretation": "MONOCHROME1"}, "inverted"),
        ({"NumberOfFrames": 2}, "does not place each of its frames"),
        ({"Rows": 5}, "damaged"),
    ],
)
def test_other_kinds_of_series_are_refused_with_the_cause(load, tags, cause):
    with pytest.raises(InputError, match=cause):
        load(datasets(VOLUME, **tags))


def test_one_file_of_a_series_asks_for_the_rest(tmp_path):
    with pytest.raises(InputError, match="single slice"):
        read(write_series(VOLUME, tmp_path)[0])


def test_headers_that_claim_too_many_voxels_meet_the_limit(load):
    with pytest.raises(LimitError, match="60000 x 60000 x 6"):
        load(datasets(VOLUME, Rows=60_000, Columns=60_000))


@pytest.mark.parametrize("ends_in", [b"\x02\x00\x10\x00", PATIENT_ID.encode(), b"\xe0\x7f\x10\x00", None])
def test_an_end_slice_that_is_cut_short_is_refused_rather_than_dropped(tmp_path, ends_in):
    last = write_series(VOLUME, tmp_path)[-1]
    content = last.read_bytes()
    last.write_bytes(content[: content.index(ends_in) + 3 if ends_in else -2])
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path)


def test_an_end_slice_whose_header_derails_is_refused_rather_than_dropped(tmp_path):
    last = write_series(VOLUME, tmp_path)[-1]
    last.write_bytes(last.read_bytes().replace(b"\x28\x00\x10\x00US", b"\x28\x90\x10\x00US"))
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path)


def test_compressed_pixels_that_cannot_be_decoded_are_refused_in_silence(load, slices, capfd):
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
        dataset.PixelData = encapsulate([b"\xff\x4f\xff\x51" + bytes(range(60))])
    with pytest.raises(InputError, match="JPEG 2000"):
        load(slices)
    assert capfd.readouterr() == ("", "")


def test_header_values_reach_no_warning_log_or_traceback(tmp_path, caplog):
    secret = "Doe^Ja"
    for path in write_series(VOLUME, tmp_path, SeriesInstanceUID="1.2.34", RescaleSlope="1.2345"):
        path.write_bytes(path.read_bytes().replace(b"1.2.34", b"Doe^Ja").replace(b"1.2345", b"Doe^Ja"))
    caplog.set_level(logging.DEBUG)
    with warnings.catch_warnings(record=True, action="always") as warned, pytest.raises(InputError) as raised:
        read(tmp_path)
    assert not warned
    assert secret not in caplog.text + "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "name",
    [
        "flairhdr_philips_oblique_coronal",
        "flairhdr_sag_jpeg2000",
        "flairhdr_sag_jpeg_lossless",
        "flairhdr_sag_jpegls",
        "t1_philips_classic_axial_rescale",
        "t1_philips_enhanced_axial",
    ],
)
def test_a_scanners_series_matches_its_reference_conversion(data, name):
    ours = nib.as_closest_canonical(read(data / "dicom" / name / "dicom").to_nifti())
    theirs = nib.as_closest_canonical(nib.load(data / "dicom" / name / "reference.nii.gz"))
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-4)
    values, expected = ours.get_fdata(), theirs.get_fdata()
    # dcm2niix applies Philips's private scale, which differs from the rescale by one factor.
    factor = values.sum() / expected.sum() if name.startswith("t1_philips") else 1
    np.testing.assert_allclose(values, factor * expected, rtol=1e-6)


def test_a_scanners_localizer_is_refused(data):
    with pytest.raises(InputError, match="localizer"):
        read(data / "dicom/reject_ge_3plane_localizer/dicom")


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content.replace(b"DICM", b"D\0CM"),
        lambda content: b"\xa5" * 160 + content[160:],
        lambda content: bytes(len(content)),
        *(lambda content, size=size: content[:size] for size in (0, 1, 100, 130, 132, 140)),
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_an_end_slice_that_no_longer_looks_like_dicom_is_refused_rather_than_dropped(
    tmp_path, damage, zipped
):
    source = tmp_path / "series"
    last = write_series(VOLUME, source)[-1].rename(source / "IM6")
    last.write_bytes(damage(last.read_bytes()))
    with pytest.raises(InputError, match=r"damaged|empty"):
        read(shutil.make_archive(source, "zip", source) if zipped else source)


def test_compressed_series_share_one_decoder_until_it_fails(tmp_path, slices, monkeypatch):
    for dataset in slices:
        dataset.compress(uid.RLELossless, encoding_plugin="pydicom")
    save(slices, tmp_path / "good")
    slices[0].PixelData = encapsulate([bytes(64)])
    save(slices, tmp_path / "bad")
    read(tmp_path / "good")

    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **how: started.append(1) or popen(*args, **how))
    monkeypatch.setattr(isolated, "_IDLE", {os.getpid(): isolated._IDLE[os.getpid()][-1:]})
    assert_same(read(tmp_path / "good"))
    assert not started
    with pytest.raises(InputError, match="RLE"):
        read(tmp_path / "bad")
    assert_same(read(tmp_path / "good"))
    assert len(started) == 1


def test_a_child_that_hangs_is_given_up():
    assert isolated.call(time.sleep, (600,), 1, timeout_s=0.1) is None
