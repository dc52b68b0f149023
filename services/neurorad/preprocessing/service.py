"""The preprocessing stage over gRPC."""

from collections.abc import AsyncIterator
from importlib import import_module

import grpc

from neurorad.preprocessing.prepare import preprocess
from neurorad.rpc.arrays import Outbox, first_of
from neurorad.rpc.files import spooling
from neurorad.rpc.server import Context, send
from neurorad.rpc.stage import Stage
from neurorad.rpc.uploads import store
from neurorad.rpc.v1.preprocessing_pb2 import PreprocessRequest, PreprocessResponse
from neurorad.rpc.v1.preprocessing_pb2_grpc import add_PreprocessingServiceServicer_to_server


class Service(Stage):
    name = "preprocessing"

    def register(self, server: grpc.aio.Server) -> None:
        add_PreprocessingServiceServicer_to_server(self, server)  # type: ignore[arg-type]

    def warm_up(self) -> None:
        for reader in ("nrrd", "dicom.choice", "dicom.segmentation"):
            import_module(f"neurorad.formats.{reader}")

    async def Preprocess(
        self, requests: AsyncIterator[PreprocessRequest], context: Context[PreprocessResponse]
    ) -> None:
        async with self.call(context) as reserve:
            requests = aiter(requests)
            first = await first_of(requests)
            with spooling(self.settings.max_upload_bytes, reserve) as spool:
                store(first.chunks, spool)
                async for request in requests:
                    store(request.chunks, spool)
                study = spool.study()
                scan = await self.run(first.model_digest, lambda bundle: preprocess(bundle, study))
            outbox = Outbox()
            await send(context, outbox.stream(PreprocessResponse(scan=outbox.scan(scan))))
