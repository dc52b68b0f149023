import nibabel as nib
import numpy as np
import pytest

import neurorad
from neurorad.core.bundle import ModelStore
from neurorad.core.errors import AbandonedError, UnavailableError
from neurorad.core.manifest import SegmenterSettings
from neurorad.core.onnx import CUDA, Runtime, open_session
from neurorad.core.progress import Progress
from neurorad.core.study import Study
from neurorad.preprocessing.prepare import prepare, preprocess
from neurorad.segmentation.segmenter import lesion_probability, lesions, warm_up


@pytest.mark.parametrize("spacing", [(0.45, 0.6, 6.0), (1.0, 1.0, 1.0), (2.0, 2.0, 3.0)])
@pytest.mark.parametrize("batch", [1, 7])
def test_what_the_network_marks_returns_to_its_place(spacing, batch):
    x, y, z = np.ix_(*(np.arange(0, 150, step) for step in spacing))
    head = np.sqrt((x - 80) ** 2 + (y - 70) ** 2 + (z - 72) ** 2) < 60
    spot = np.sqrt((x - 55) ** 2 + (y - 85) ** 2 + (z - 90) ** 2) < 14
    scan = prepare(
        neurorad.read(nib.Nifti1Image(head + 1.0 * spot, np.diag([-spacing[0], -spacing[1], spacing[2], 1])))
    )
    settings = SegmenterSettings(context_mm=4)
    found = lesion_probability(lambda slices: np.clip(slices[:, 1] - 1, 0, 1), scan, settings, batch) > 0.5
    assert 2 * (found & spot.T).sum() / (found.sum() + spot.sum()) > 0.96


def test_a_faint_region_is_kept_only_if_it_holds_a_confident_voxel():
    probability = np.array([[[0.6, 0.95, 0.1, 0.6, 0.7, 0.1]]], np.float32)
    assert lesions(probability, SegmenterSettings(seed_threshold=0.9)).ravel().tolist() == [1, 1, 0, 0, 0, 0]


def test_cuda_is_used_or_refused_when_asked_for_and_never_replaced():
    bundle = neurorad.load_model().bundle
    if warm_up(bundle, Runtime("auto")) == CUDA:
        assert warm_up(bundle, Runtime("cuda")) == CUDA
    else:
        with pytest.raises(UnavailableError, match="CUDA was asked for"):
            warm_up(bundle, Runtime("cuda"))


def test_a_misspelt_device_is_refused_and_not_taken_for_the_cpu():
    with pytest.raises(neurorad.InputError, match="auto, cpu or cuda"):
        neurorad.load_model(device="gpu")


def test_a_driver_without_cudas_libraries_prints_nothing_to_standard_output(monkeypatch, capfd):
    monkeypatch.setattr("neurorad.core.onnx._has_gpu", lambda: True)
    open_session(neurorad.load_model().bundle.read("segmenter.onnx"), Runtime("auto"))
    assert capfd.readouterr().out == ""


def test_an_abandoned_study_stops_before_its_next_slice(synthetic):
    bundle, progress, seen = ModelStore().by_name("flair-lesions"), Progress(), []
    scan = preprocess(bundle, Study(synthetic[0]))

    def network(slices):
        seen.append(slices)
        progress.abandoned = len(seen) == 3
        return slices[:, 0]

    with pytest.raises(AbandonedError):
        progress.follow(lambda: lesion_probability(network, scan, bundle.manifest.segmenter))
    assert len(seen) == 3
