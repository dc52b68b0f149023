"""The segmentation stage over gRPC."""

import asyncio
import logging
from collections.abc import AsyncIterator
from functools import cached_property

import grpc

from neurorad.core.bundle import Bundle
from neurorad.core.errors import NeuroradError
from neurorad.core.manifest import Pipeline
from neurorad.core.onnx import Runtime
from neurorad.core.regions import Regions
from neurorad.core.scan import Scan
from neurorad.core.volume import Mask
from neurorad.rpc.arrays import Inbox, Outbox
from neurorad.rpc.networks import send_regions
from neurorad.rpc.process import Announce
from neurorad.rpc.server import Context, send
from neurorad.rpc.stage import Stage
from neurorad.rpc.v1.segmentation_pb2 import SegmentRequest, SegmentResponse
from neurorad.rpc.v1.segmentation_pb2_grpc import add_SegmentationServiceServicer_to_server
from neurorad.segmentation.segmenter import segment, warm_up

log = logging.getLogger(__name__)


class Service(Stage):
    name = "segmentation"

    @cached_property
    def runtime(self) -> Runtime:
        return Runtime(self.settings.device, self.settings.threads_per_call, self.settings.gpu_memory_mb)

    def register(self, server: grpc.aio.Server) -> None:
        add_SegmentationServiceServicer_to_server(self, server)  # type: ignore[arg-type]

    def warm_up(self) -> None:
        in_use = self.metrics.gauge(
            "provider_info", "The ONNX Runtime provider that segments.", ("provider",)
        )
        for bundle in self.store.bundles():
            if not bundle.manifest.networks:
                in_use.labels(warm_up(bundle, self.runtime)).set(1)
                self._proven = bundle

    async def serve(self, stop: asyncio.Event, announce: Announce) -> None:
        watchdog = asyncio.create_task(self._end_if_stuck())
        try:
            await super().serve(stop, announce)
        finally:
            watchdog.cancel()

    async def Segment(
        self, requests: AsyncIterator[SegmentRequest], context: Context[SegmentResponse]
    ) -> None:
        async with self.call(context) as reserve:
            inbox = await Inbox.open(requests, reserve)
            scan = await inbox.scan(inbox.first.scan) if inbox.first.HasField("scan") else None
            await inbox.close()
            digest, outbox = inbox.first.model_digest, Outbox()
            if scan:
                mask = await self.run(digest, lambda bundle: self._segment(bundle, scan))
                answer = SegmentResponse(mask=outbox.mask(mask))
            else:
                answer = SegmentResponse(regions=send_regions(outbox, await self.run(digest, _regions)))
            await send(context, outbox.stream(answer))

    def _segment(self, bundle: Bundle, scan: Scan) -> Mask:
        bundle.require(Pipeline.LESIONS)
        try:
            return segment(bundle, scan, self.runtime)
        except NeuroradError:
            raise
        except Exception:
            self._end_if_broken()
            raise

    def _end_if_broken(self) -> None:
        """Repeat what worked at the start. After a CUDA fault every call fails until the process ends,
        whereas a study that was too large for the GPU's memory harms no other.
        """
        try:
            warm_up(self._proven, self.runtime)
        except Exception:
            log.exception("the self-test failed")
            self.give_up("The device no longer runs the network.")

    async def _end_if_stuck(self) -> None:
        limit_s = self.settings.stuck_s
        while (left_s := limit_s - self.workers.longest_silence_s) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left_s)
        self.give_up(f"An inference has not returned in {limit_s:g} s.")


def _regions(bundle: Bundle) -> Regions:
    from neurorad.segmentation.atlas import regions_of  # with the image readers, which lesions do not need

    return regions_of(bundle)
