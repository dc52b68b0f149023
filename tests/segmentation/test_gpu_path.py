"""The GPU's code. It runs on a CPU session everywhere, and on the GPU too where there is one."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import neurorad
from neurorad.core.errors import AbandonedError, UnavailableError
from neurorad.core.onnx import Runtime, open_session
from neurorad.core.progress import Progress
from neurorad.evaluation.overlap import dice
from neurorad.preprocessing.prepare import prepare
from neurorad.segmentation.batcher import Batcher
from neurorad.segmentation.gpu import FixedBatches, GpuNetwork
from neurorad.segmentation.segmenter import lesion_probability, lesions, segment

needs_gpu = pytest.mark.skipif(not Runtime().tries_gpu, reason="there is no GPU")


def numbered(first, count, side=4):
    """Slices that each hold their own number."""
    return np.arange(first, first + count, dtype=np.float32)[:, None, None, None] * np.ones(
        (1, side, side), np.float32
    )


@pytest.mark.parametrize("seed", range(5))
def test_concurrent_studies_share_batches_and_never_swap_slices(seed):
    batches = []

    def network(slices):
        batches.append(slices[:, 0, 0, 0] // 100)
        return -slices[:, 0]

    rng = np.random.default_rng(seed)
    studies = [numbered(100 * number, rng.integers(1, 9), rng.choice([4, 6])) for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(Batcher(network, max_batch=16, wait_s=0.05), studies))
    assert all(np.array_equal(answer, -study[:, 0]) for answer, study in zip(answers, studies, strict=True))
    assert max(map(len, batches)) <= 16
    assert max(len(set(batch)) for batch in batches) > 1


def test_a_full_batch_does_not_wait_and_a_lone_slice_is_not_held_for_ever():
    assert len(Batcher(lambda slices: slices[:, 0], max_batch=4, wait_s=3600)(numbered(0, 4))) == 4
    assert len(Batcher(lambda slices: slices[:, 0], max_batch=4, wait_s=0.01)(numbered(0, 1))) == 1


def test_a_failure_reaches_everyone_in_its_batch_and_no_one_after():
    batcher = Batcher(lambda slices: slices[:, 0] if slices.min() >= 0 else 1 / 0, max_batch=2, wait_s=3600)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(batcher, numbered(first, 1)) for first in (-1, 5)]
    assert [type(call.exception()) for call in calls] == [ZeroDivisionError] * 2
    assert batcher(numbered(7, 2))[:, 0, 0].tolist() == [7, 8]


def test_a_study_cancelled_in_a_shared_batch_harms_no_other(bundle, synthetic):
    scan, settings, cancelled = prepare(synthetic[0]), bundle.manifest.segmenter, Progress()

    def network(slices):
        cancelled.abandoned |= len(slices) == 4  # both studies are in this batch
        return slices[:, 1]

    run = partial(lesion_probability, Batcher(network, max_batch=4, wait_s=0.3), scan, settings, 2)
    with ThreadPoolExecutor(2) as pool:
        dropped, kept = pool.submit(cancelled.follow, run), pool.submit(run)
    assert isinstance(dropped.exception(), AbandonedError)
    assert np.array_equal(kept.result(), lesion_probability(lambda slices: slices[:, 1], scan, settings))


class Scarce:
    """A real session that reports, in ONNX Runtime's words, that large batches do not fit."""

    def __init__(self, session, room):
        self.session, self.room, self.ran = session, room, []

    def __getattr__(self, name):
        return getattr(self.session, name)

    def run_with_iobinding(self, binding, options):
        size = binding.get_outputs()[0].shape()[0]
        if size > self.room:
            raise RuntimeError("Available memory of 0 is smaller than requested bytes of 4096")
        self.ran.append(size)
        self.session.run_with_iobinding(binding, options)


@pytest.fixture(scope="module")
def bundle():
    return neurorad.load_model().bundle


@pytest.fixture(scope="module")
def session(bundle):
    return open_session(bundle.read("segmenter.onnx"), Runtime("cpu"))


@pytest.mark.parametrize(("room", "ran"), [(99, [48, 8]), (30, [24, 24, 8]), (1, [1] * 50)])
def test_only_fixed_sizes_run_and_a_lack_of_memory_changes_no_answer(session, room, ran):
    slices = 2 * np.random.default_rng(0).random((50, 3, 32, 32), np.float32)
    scarce = Scarce(session, room)
    assert FixedBatches(scarce)(slices) == pytest.approx(session.run(None, {"slices": slices})[0], rel=1e-3)
    assert scarce.ran == ran


def test_no_room_for_one_slice_is_an_error_that_names_the_setting(session):
    with pytest.raises(UnavailableError, match="gpu_memory_mb"):
        FixedBatches(Scarce(session, 0))(numbered(0, 2, 32).repeat(3, axis=1))


def test_half_precision_on_a_padded_canvas_gives_the_same_mask(bundle, synthetic, monkeypatch):
    monkeypatch.setattr("neurorad.segmentation.gpu.BATCH_SIZES", (1, 4))  # warming 81 slices is slow on a CPU
    scan, settings = prepare(synthetic[0]), bundle.manifest.segmenter
    network = GpuNetwork(open_session(bundle.read("segmenter.fp16.onnx"), Runtime("cpu")), settings)
    found = lesions(lesion_probability(network, scan, settings, 4), settings)
    assert dice(found, segment(bundle, scan, Runtime("cpu")).voxels) >= 0.99


@needs_gpu
@pytest.mark.parametrize("memory_mb", [4096, 300])
def test_concurrent_masks_on_the_gpu_agree_with_the_cpus(bundle, synthetic, memory_mb):
    scan = prepare(synthetic[0])
    expected = segment(bundle, scan, Runtime("cpu")).voxels
    with ThreadPoolExecutor(4) as pool:
        masks = list(
            pool.map(lambda _: segment(bundle, scan, Runtime("cuda", gpu_memory_mb=memory_mb)), range(8))
        )
    assert min(dice(mask.voxels, expected) for mask in masks) >= 0.99
