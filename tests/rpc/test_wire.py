"""Arrays, files and errors on their way between processes."""

import asyncio

import numpy as np
import pytest

from neurorad.core import errors
from neurorad.core.bundle import Bundle, ModelStore
from neurorad.core.geometry import Geometry
from neurorad.core.scan import Head, Scan
from neurorad.core.volume import Mask, MaskOrigin, Volume
from neurorad.preprocessing.levels import compact
from neurorad.preprocessing.prepare import prepare
from neurorad.rpc import status
from neurorad.rpc.admission import Admission
from neurorad.rpc.arrays import Inbox, Outbox
from neurorad.rpc.files import Part, spooling
from neurorad.rpc.metrics import Metrics
from neurorad.rpc.remote import RemoteStages, StageChannels
from neurorad.rpc.uploads import batches, store
from neurorad.rpc.v1.segmentation_pb2 import SegmentRequest
from neurorad.settings import Settings
from tests.stack import stage_settings


def unlimited(size):
    pass


@pytest.fixture(scope="module")
def scan():
    random = np.random.default_rng(0)
    grid = Geometry(
        (11, 301, 299), np.diag([5.1, 0.7, 0.9, 1])
    )  # neither whole chunks nor whole bytes of bits
    mask = Mask(random.random(grid.shape) < 0.5, grid, MaskOrigin.DRAWN)
    image = Volume(np.asfortranarray(random.random(grid.shape, np.float32)), grid, pictures=True)
    return Scan(
        image, Head((0.1, 0.2, 0.3), (50, 200, 250), (25, 100, 125)), grid.axial(), mask, ("Too short.",)
    )


def stream_of(scan):
    outbox = Outbox()
    return list(outbox.stream(SegmentRequest(scan=outbox.scan(scan))))


def receive(messages, reserve=unlimited):
    async def arriving():
        for message in messages:
            yield message

    async def read():
        inbox = await Inbox.open(arriving(), reserve)
        scan = await inbox.scan(inbox.first.scan)
        await inbox.close()
        return scan

    return asyncio.run(read())


def test_a_scan_arrives_bit_for_bit_in_chunks_that_grpc_accepts(scan):
    messages = stream_of(scan)
    assert max(len(message.data) for message in messages) == 3 * 2**20
    arrived = receive(messages)
    np.testing.assert_array_equal(arrived.image.voxels, scan.image.voxels, strict=True)
    np.testing.assert_array_equal(arrived.mask.voxels, scan.mask.voxels, strict=True)
    np.testing.assert_array_equal(arrived.source.affine, scan.source.affine)
    assert (arrived.head, arrived.concerns, arrived.mask.origin) == (scan.head, scan.concerns, "drawn")
    assert arrived.image.origin == "pictures"


def test_a_scan_of_whole_numbers_travels_in_two_bytes_a_voxel_and_arrives_bit_for_bit(synthetic):
    scan = prepare(synthetic[0])
    messages = stream_of(scan)
    assert sum(len(message.data) for message in messages) == 2 * scan.image.voxels.size
    np.testing.assert_array_equal(receive(messages).image.voxels, scan.image.voxels, strict=True)


@pytest.mark.parametrize("level", [0.5, 65536, 70000])
def test_levels_that_two_bytes_cannot_hold_are_kept(level):
    levels = np.array([0, 1, level], np.float32)
    np.testing.assert_array_equal(compact(levels), levels)


def test_chunks_may_be_cut_anywhere(scan):
    first, *rest = stream_of(scan)
    data = b"".join(message.data for message in (first, *rest))
    recut = [SegmentRequest(data=data[start : start + 999_983]) for start in range(0, len(data), 999_983)]
    np.testing.assert_array_equal(
        receive([SegmentRequest(scan=first.scan), *recut]).mask.voxels, scan.mask.voxels
    )


def test_a_stream_must_hold_what_it_describes(scan):
    with pytest.raises(errors.InputError, match="less data"):
        receive(stream_of(scan)[:-1])
    with pytest.raises(errors.InputError, match="more data"):
        receive([*stream_of(scan), SegmentRequest(data=b"x")])
    with pytest.raises(errors.InputError, match="needs 16"):
        receive([SegmentRequest()])


def test_a_described_size_is_checked_before_its_data_comes(scan):
    first = stream_of(scan)[0]
    with Admission(1, 2**20).admit() as reserve, pytest.raises(errors.LimitError, match="1,048,576 bytes"):
        receive([first], reserve)
    first.scan.levels.geometry.shape[:] = [4000, 4000, 4000]
    with pytest.raises(errors.LimitError, match="4000 x 4000 x 4000"):
        receive([first])


def test_files_arrive_whole_in_order_and_private():
    contents = [b"a" * (6 * 2**20 + 1), b"", b"b" * 3 * 2**20, b"c", b"d"]
    with spooling(2**30, unlimited) as spool:
        for batch in batches([*(Part("flair", content) for content in contents), Part("mask", b"m")]):
            assert sum(len(chunk.data) for chunk in batch) <= 3 * 2**20
            store(batch, spool)
        study = spool.study()
        assert [path.read_bytes() for path in study.flair] == contents
        assert study.mask[0].stat().st_mode & 0o777 == 0o600
    assert not study.mask[0].parent.exists()


def test_files_are_counted_as_they_arrive(monkeypatch):
    monkeypatch.setattr("neurorad.rpc.files.MAX_FILES", 3)
    with spooling(2**30, unlimited) as spool, pytest.raises(errors.LimitError, match="more than 3 files"):
        store(next(batches([Part("flair", b"")] * 4)), spool)


def test_every_error_class_has_its_own_status_and_comes_back_as_itself():
    classes = [
        kind for kind in vars(errors).values() if isinstance(kind, type) and kind is not errors.NeuroradError
    ]
    described = [status.describe(kind("Why.")) for kind in classes]
    assert [type(status.restore(failure.code, sentence)) for failure, sentence in described] == classes
    over_grpc = [failure.grpc for failure, _ in described if failure.error is not errors.UnknownJobError]
    assert len(set(over_grpc)) == len(over_grpc)  # jobs are only in the REST API


def remotely(stack, call, timeout_s=60):
    async def run():
        channels = StageChannels(Settings(**stage_settings(stack)))
        metrics = Metrics(Admission(1, 1))
        retries = metrics.counter("retries", "", ("stage", "cause"))
        deadline = asyncio.get_running_loop().time() + timeout_s
        try:
            return await call(
                RemoteStages(channels, deadline, unlimited, 1.0, metrics.stage_duration, retries)
            )
        finally:
            await channels.close()

    return asyncio.run(run())


def test_a_stage_that_lacks_the_digest_blames_the_deployment(stack, scan):
    known = ModelStore().by_name("flair-lesions")
    newer = Bundle("sha256:0", known.manifest, known.folder)
    with pytest.raises(errors.UnavailableError, match="segmentation service does not have this model"):
        remotely(stack, lambda stages: stages.segment(newer, scan))


def test_a_deadline_reaches_the_stage(stack, scan):
    bundle = ModelStore().by_name("flair-lesions")
    with pytest.raises(errors.DeadlineError):
        remotely(stack, lambda stages: stages.segment(bundle, scan), timeout_s=0.001)
