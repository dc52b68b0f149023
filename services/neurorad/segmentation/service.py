"""The segmentation stage over gRPC."""

from collections.abc import AsyncIterator

import grpc

from neurorad.core.onnx import Runtime
from neurorad.rpc.arrays import Inbox, Outbox
from neurorad.rpc.server import Context, send
from neurorad.rpc.stage import Stage
from neurorad.rpc.v1.segmentation_pb2 import SegmentRequest, SegmentResponse
from neurorad.rpc.v1.segmentation_pb2_grpc import add_SegmentationServiceServicer_to_server
from neurorad.segmentation.segmenter import segment, warm_up


class Service(Stage):
    name = "segmentation"

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.settings.device, self.settings.threads)

    def register(self, server: grpc.aio.Server) -> None:
        add_SegmentationServiceServicer_to_server(self, server)  # type: ignore[arg-type]

    def warm_up(self) -> None:
        in_use = self.metrics.gauge(
            "provider_info", "The ONNX Runtime provider that segments.", ("provider",)
        )
        for bundle in self.store.bundles():
            in_use.labels(warm_up(bundle, self.runtime)).set(1)

    async def Segment(
        self, requests: AsyncIterator[SegmentRequest], context: Context[SegmentResponse]
    ) -> None:
        async with self.call(context) as reserve:
            inbox = await Inbox.open(requests, reserve)
            scan = await inbox.scan(inbox.first.scan)
            await inbox.close()
            mask = await self.run(
                inbox.first.model_digest, lambda bundle: segment(bundle, scan, self.runtime)
            )
            outbox = Outbox()
            await send(context, outbox.stream(SegmentResponse(mask=outbox.mask(mask))))
