"""The features stage over gRPC."""

from collections.abc import AsyncIterator

import grpc

from neurorad.features.measure import measure, warm_up
from neurorad.rpc.arrays import Inbox
from neurorad.rpc.messages import encode_measurements
from neurorad.rpc.server import Context
from neurorad.rpc.stage import Stage
from neurorad.rpc.v1.features_pb2 import MeasureRequest, MeasureResponse
from neurorad.rpc.v1.features_pb2_grpc import add_FeaturesServiceServicer_to_server


class Service(Stage):
    name = "features"

    def register(self, server: grpc.aio.Server) -> None:
        add_FeaturesServiceServicer_to_server(self, server)  # type: ignore[arg-type]

    def warm_up(self) -> None:
        warm_up()

    async def Measure(
        self, requests: AsyncIterator[MeasureRequest], context: Context[MeasureResponse]
    ) -> MeasureResponse:
        async with self.call(context) as reserve:
            inbox = await Inbox.open(requests, reserve)
            scan = await inbox.scan(inbox.first.scan)
            mask = await inbox.mask(inbox.first.mask)
            await inbox.close()
            measured = await self.run(
                inbox.first.model_digest,
                lambda bundle: measure(scan, mask, bundle.manifest.features),
            )
            return MeasureResponse(measurements=encode_measurements(measured))
