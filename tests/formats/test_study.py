"""Choosing a series from an exported study. Timings are those of routine protocols."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.fileset import FileSet

from neurorad import InputError, read
from neurorad.formats.dicom import pixels
from neurorad.formats.dicom.choice import choose
from neurorad.formats.dicom.protocol import read_protocol
from neurorad.formats.dicom.stack import Stack
from neurorad.formats.dicom.study import survey
from neurorad.formats.files import opener_of
from neurorad.formats.images import Purpose, load
from tests.dicom_series import PATIENT_NAME, datasets, write_series
from tests.writers import write_pictures


def timing(tr, te, ti, sequence, description=None):
    keywords = "RepetitionTime", "EchoTime", "InversionTime", "ScanningSequence", "SeriesDescription"
    return dict(zip(keywords, (tr, te, ti, sequence, description), strict=True))


T1 = timing(500, 10, None, "SE", "AX T1")
UNTIMED = timing(None, None, None, None, "FLAIR")


def volume(value, slices=20, affine=None):
    affine = np.diag([1.0, 1, 6, 1]) if affine is None else affine
    return read(nib.Nifti1Image(np.full((110, 110, slices), value, np.int16), affine))


def add(folder, number, image=None, **tags):
    """Write a series whose every pixel is its number."""
    return write_series(image or volume(number), folder / f"S{number}", SeriesNumber=number, **tags)


@pytest.mark.parametrize(
    ("tags", "contrast"),
    [
        (timing(9000, 120, 2500, ["SE", "IR"], "mislabelled T1"), "FLAIR"),
        (timing(4800, 340, 1650, "IR"), "FLAIR"),
        (timing(9000, 90, None, "SE", "t2_tirm_tra_dark-fluid"), "FLAIR"),
        (timing(None, None, None, None, "sT2W_FLAIR"), "FLAIR"),
        (timing(2000, 9, 860, ["SE", "IR"], "AX FLAIR"), "T1-weighted"),
        (timing(None, None, None, None, "Ax T1 FLAIR"), "T1-weighted"),
        (timing(2300, 3, 900, ["GR", "IR"]), "T1-weighted"),
        (timing(4500, 100, 0, "SE"), "T2- or PD-weighted"),
        (timing(4000, 60, 170, ["SE", "IR"]), "STIR"),
        (timing(6000, 90, None, ["EP", "SE"]), "diffusion"),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}, "diffusion"),
        (timing(7500, 318, 3000, ["SE", "IR"], "3D DIR"), "double inversion recovery"),
        (timing(9000, 120, 2500, ["SE", "IR"], "FLAIR phase dir RL"), "FLAIR"),
        (timing(2000, 30, None, "EP"), "BOLD"),
        (timing(800, 20, None, "GR"), "gradient-echo"),
        ({"Modality": "CT"}, "non-MR"),
        (timing(None, None, None, None), "unidentified"),
    ],
)
def test_timing_outweighs_the_description(tags, contrast):
    assert read_protocol(datasets(volume(1, 2), **tags)[0]).contrast == contrast


@pytest.mark.parametrize(
    ("words", "given"),
    [
        *((words, True) for words in ("C+", "GADO", "POSTCONTRAST", "CM", "post-Gd", "with contrast")),
        *((words, False) for words in ("pre Gd", "w/o contrast", "ohne KM", "FOV 24 cm", "posterior fossa")),
    ],
)
def test_a_description_tells_whether_contrast_was_given(words, given):
    header = datasets(volume(1, 2), SeriesDescription=f"FLAIR {words}")[0]
    assert read_protocol(header).after_contrast is given


def test_the_flair_of_a_disc_export_is_read_and_the_choice_names_nobody(tmp_path):
    localizer = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}
    disc = FileSet()
    for number, tags in enumerate([localizer, T1, {}, {"SeriesDescription": f"FLAIR {PATIENT_NAME}"}], 1):
        for path in add(tmp_path, number, StudyDate="20240101", StudyTime="12", StudyID="1", **tags):
            disc.add(dcmread(path))
    disc.write(tmp_path / "disc")
    write_pictures(np.zeros((2, 8, 8), np.uint8), tmp_path / "disc/viewer")
    (tmp_path / "disc/viewer/view.exe").write_bytes(b"MZ" + bytes(500))
    (tmp_path / "disc/LOCKFILE").touch()
    for source in (tmp_path / "disc", shutil.make_archive(tmp_path / "disc", "zip", tmp_path / "disc")):
        reading = load(source, Purpose())
        assert np.unique(reading.image.voxels) == [4]
        assert reading.notes == (
            "Of 3 DICOM series (2 FLAIR, 1 T1-weighted), series 4 was read (20 images; TR 9000 ms, TE 120 "
            "ms, TI 2500 ms): of 2 FLAIR series, it is the latest, and a repeat usually replaces a poor "
            "scan.",
        )


@pytest.mark.parametrize(
    ("later", "why"),
    [
        ({"image": volume(9, slices=6)}, "covers too little"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MPR"]}, "reformat"),
        ({"image": volume(9, affine=np.diag([1.0, 1, 6, 1])[[2, 0, 1, 3]])}, "not axial"),
        (UNTIMED, "only by its description"),
        ({"SeriesDescription": "FLAIR +C"}, "after contrast"),
        ({"PixelSpacing": ""}, "missing or misplaced"),
    ],
)
def test_a_later_flair_that_is_worse_is_not_chosen(tmp_path, later, why):
    add(tmp_path, 3)
    add(tmp_path, 9, **later)
    reading = load(tmp_path, Purpose())
    assert np.unique(reading.image.voxels) == [3]
    assert why in reading.notes[0]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (T1, timing(4500, 100, None, "SE"), r"1 T1-weighted, 1 T2- or PD-weighted\), and none is a FLAIR"),
        ({}, T1 | {"PatientID": "other"}, "several patients"),
        ({}, {"StudyInstanceUID": "1.2.3"}, "several studies"),
    ],
)
def test_a_study_without_one_right_series_is_refused(tmp_path, first, second, cause):
    add(tmp_path, 1, **first)
    add(tmp_path, 2, **second)
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


def test_a_series_is_chosen_and_placed_without_its_pixels(tmp_path, monkeypatch):
    paths = add(tmp_path, 1) + add(tmp_path, 2, **T1)
    monkeypatch.delattr(pixels, "_content")
    stack = Stack.of(choose(survey(map(opener_of, sorted(paths)))).series)
    sources = [dcmread(path).SOPInstanceUID for path in paths[:20]]
    assert [frame.instance_uid for (frame,) in stack.slices] == sources


def test_a_deflated_report_is_passed_over_but_a_deflated_slice_is_not(tmp_path):
    paths = add(tmp_path, 1)
    deflated = dcmread(paths[-1])
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    deflated.save_as(tmp_path / "extra")
    with pytest.raises(InputError, match="deflated"):
        read(tmp_path)
    deflated.SOPClassUID = deflated.file_meta.MediaStorageSOPClassUID = uid.BasicTextSRStorage
    del deflated.PixelData
    deflated.save_as(tmp_path / "extra")
    assert read(tmp_path).voxels.shape == (20, 110, 110)
