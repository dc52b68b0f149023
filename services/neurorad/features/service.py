"""The features stage over gRPC."""

from collections.abc import AsyncIterator

import grpc

from neurorad.features.measure import measure, warm_up
from neurorad.features.regional import measure_regions
from neurorad.rpc.arrays import Inbox
from neurorad.rpc.messages import encode_measurements, encode_values
from neurorad.rpc.networks import encode_coverage, receive_maps, receive_regions
from neurorad.rpc.server import Context
from neurorad.rpc.stage import Stage
from neurorad.rpc.v1.features_pb2 import MeasureRequest, MeasureResponse
from neurorad.rpc.v1.features_pb2_grpc import add_FeaturesServiceServicer_to_server
from neurorad.rpc.v1.types_pb2 import Measurements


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
            if inbox.first.HasField("maps"):
                return await self._measure_regions(inbox)
            scan = await inbox.scan(inbox.first.scan)
            mask = await inbox.mask(inbox.first.mask)
            await inbox.close()
            measured = await self.run(
                inbox.first.model_digest,
                lambda bundle: measure(scan, mask, bundle.manifest.features),
            )
            return MeasureResponse(measurements=encode_measurements(measured))

    async def _measure_regions(self, inbox: Inbox[MeasureRequest]) -> MeasureResponse:
        maps = await receive_maps(inbox, inbox.first.maps)
        regions = await receive_regions(inbox, inbox.first.regions)
        await inbox.close()
        measured = await self.run(
            inbox.first.model_digest,
            lambda bundle: measure_regions(maps, regions, bundle.networks.min_coverage),
        )
        return MeasureResponse(
            measurements=Measurements(features=encode_values(measured.features)),
            coverage=encode_coverage(measured.coverage),
        )
