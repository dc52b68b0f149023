"""One folder of a whole DICOM study, given as both `t1` and `bold`."""

from dataclasses import replace

import numpy as np
import pytest
from pydicom.uid import generate_uid

from neurorad import Volume
from neurorad.core.geometry import Geometry
from neurorad.formats.scans import read_bold, read_t1
from tests import heads
from tests.dicom_series import datasets, save

T1 = {"SeriesDescription": "MPRAGE", "ScanningSequence": ["GR", "IR"], "RepetitionTime": 2500}
T1 |= {"EchoTime": 5.7, "InversionTime": 900}
BOLD = {"SeriesDescription": "rest", "ScanningSequence": "EP", "RepetitionTime": 2000, "EchoTime": 30}
BOLD |= {"InversionTime": None}
TIMES_S = (0, 1, 0.25, 1.25, 0.5, 1.5, 0.75, 1.75)  # interleaved, from the foot


def write_run(voxels, geometry, folder, seed, **tags):
    slices, series = [], generate_uid()
    for time, volume in enumerate(voxels):
        own = {"SeriesInstanceUID": series, "FrameOfReferenceUID": series, "AcquisitionNumber": time + 1}
        for dataset, time_s in zip(
            datasets(Volume(volume, geometry), **BOLD | own | tags), TIMES_S, strict=True
        ):
            dataset.AcquisitionTime = f"1200{2 * time + time_s:06.3f}"
            slices.append(dataset)
    save(slices, folder, seed)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A T1, a tilted run, the run's single-band reference and a FLAIR, with their files mixed."""
    rng = np.random.default_rng(0)
    affine = np.array([[0, 0, -10.0, 50], [0, -10, 0, 60], [12, 0, 0, -40], [0, 0, 0, 1]])
    t1 = Volume(rng.integers(0, 999, (8, 12, 12), np.int16), Geometry((8, 12, 12), affine))
    tilted = heads.relabelled(t1, heads.transform((3, 0, 5), (-15, 4, 0))).geometry
    voxels = rng.integers(0, 999, (20, *tilted.shape), np.int16)
    folder = tmp_path_factory.mktemp("study") / "étude"
    save(datasets(t1, **T1), folder, 1)
    save(datasets(replace(t1, voxels=t1.voxels + 1)), folder, 2)
    write_run(voxels[:1] + 1, tilted, folder, 3, SeriesDescription="rest_SBRef")
    write_run(voxels, tilted, folder, 4)
    return folder, t1, voxels, tilted


def test_the_t1_and_the_run_are_found_with_their_places_and_timing(study):
    folder, t1, voxels, tilted = study
    found, run = read_t1(folder)[0], read_bold(folder).run
    assert np.array_equal(found.geometry.reorder(found.voxels, t1.geometry), t1.voxels)
    for time in (0, 5, 19):
        assert np.array_equal(run.geometry.reorder(run.voxels[time], tilted), voxels[time])
    assert run.geometry.aligned_with(tilted).distance_mm(tilted) < 0.01
    upwards = run.geometry.affine[2, 0] > 0
    assert (run.repetition_time_s, run.slice_times_s) == (2, TIMES_S if upwards else TIMES_S[::-1])


@pytest.mark.parametrize(
    ("volumes", "tags", "why"),
    [
        (20, {"SeriesDescription": "fMRI nback"}, "not described as a resting run"),
        (20, {"ImageType": ["ORIGINAL", "PRIMARY", "M", "ND", "MOCO"]}, "realigned by the scanner"),
        (3, {"SeriesDescription": "rest_PA"}, "a reference scan"),
    ],
)
def test_a_later_series_of_another_purpose_is_not_taken_for_the_resting_run(
    study, tmp_path, volumes, tags, why
):
    folder, _, voxels, tilted = study
    write_run(voxels[:volumes] + 1, tilted, tmp_path, 5, SeriesNumber=9, **tags)
    bold = read_bold([*folder.iterdir(), *tmp_path.iterdir()])
    assert bold.run.voxels.sum() == voxels.sum()
    assert why in bold.notes[0]


def test_a_later_thick_t1_is_not_taken_for_the_thin_one(tmp_path):
    for number, (slices, step_mm) in enumerate([(52, 2.0), (21, 5.0)], 1):
        affine = np.array([[0, 0, -2.0, 0], [0, -2, 0, 0], [step_mm, 0, 0, 0], [0, 0, 0, 1]])
        t1 = Volume(np.ones((slices, 60, 60), np.int16), Geometry((slices, 60, 60), affine))
        save(datasets(t1, **T1, SeriesNumber=number), tmp_path, number)
    assert read_t1(tmp_path)[0].geometry.shape[0] == 52
