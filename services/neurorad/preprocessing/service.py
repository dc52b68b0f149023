"""The preprocessing stage over gRPC."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack
from importlib import import_module

import grpc

from neurorad.core.inputs import is_raw, sources_of
from neurorad.core.manifest import BoldSettings
from neurorad.core.maps import Maps, NetworkStudy
from neurorad.core.study import Study
from neurorad.preprocessing.apart import read_maps_apart
from neurorad.preprocessing.prepare import preprocess
from neurorad.rpc.admission import raw_admission
from neurorad.rpc.arrays import Outbox, first_of
from neurorad.rpc.files import RawLimits, spooling
from neurorad.rpc.networks import send_maps
from neurorad.rpc.server import Context, send
from neurorad.rpc.stage import Stage
from neurorad.rpc.uploads import store
from neurorad.rpc.v1.preprocessing_pb2 import PreprocessRequest, PreprocessResponse
from neurorad.rpc.v1.preprocessing_pb2_grpc import add_PreprocessingServiceServicer_to_server
from neurorad.settings import Settings


class Service(Stage):
    name = "preprocessing"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._raw = raw_admission(settings.max_raw_requests, settings.max_raw_bytes)
        self._raw_workers = asyncio.Semaphore(settings.raw_workers)
        self._raw_running = self.metrics.gauge("raw_runs", "Runs on T1 or BOLD that have a process.")

    def register(self, server: grpc.aio.Server) -> None:
        add_PreprocessingServiceServicer_to_server(self, server)  # type: ignore[arg-type]

    def warm_up(self) -> None:
        for reader in ("nrrd", "dicom.choice", "dicom.segmentation"):
            import_module(f"neurorad.formats.{reader}")

    async def Preprocess(
        self, requests: AsyncIterator[PreprocessRequest], context: Context[PreprocessResponse]
    ) -> None:
        settings, outbox = self.settings, Outbox()
        async with self.call(context) as reserve:
            requests = aiter(requests)
            first = await first_of(requests)
            with ExitStack() as held:
                raw = RawLimits(settings.max_raw_bytes, lambda: held.enter_context(self._raw.admit()))
                spool = held.enter_context(spooling(settings.max_upload_bytes, reserve, raw))
                store(first.chunks, spool)
                async for request in requests:
                    store(request.chunks, spool)
                study, digest = spool.study(), first.model_digest
                if isinstance(study, Study):
                    scan = await self.run(digest, lambda bundle: preprocess(bundle, study))
                    answer = PreprocessResponse(scan=outbox.scan(scan))
                else:
                    answer = PreprocessResponse(
                        maps=send_maps(outbox, await self._maps(digest, study, context))
                    )
            await send(context, outbox.stream(answer))

    async def _maps(self, digest: str, study: NetworkStudy, context: Context[PreprocessResponse]) -> Maps:
        async def tell(step: str) -> None:
            await context.write(PreprocessResponse(step=step))

        settings = (await self.bundle(digest)).networks.bold
        if not is_raw(sources_of(study)):
            return await self.workers.run(lambda: _read_maps(study, settings))
        if self._raw_workers.locked():
            await tell("Waiting for another run to end")
        async with self._raw_workers:
            with self._raw_running.track_inprogress():
                await tell("Starting")
                return await read_maps_apart(study, settings, tell)


def _read_maps(study: NetworkStudy, settings: BoldSettings) -> Maps:
    from neurorad.preprocessing.networks import read_maps

    return read_maps(study, settings)
