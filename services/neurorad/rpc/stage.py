"""What the four stage services share: their start, their calls and their end."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache
from shutil import rmtree
from typing import Any, ClassVar, NoReturn, TypeVar

import grpc

from neurorad.core.bundle import Bundle
from neurorad.core.errors import InputError, UnavailableError
from neurorad.rpc.admission import Admission, Reserve
from neurorad.rpc.handover import receive
from neurorad.rpc.metrics import Metrics, observed, probe_port
from neurorad.rpc.network import Ports, is_loopback, second_port
from neurorad.rpc.process import Announce, end_process
from neurorad.rpc.server import Context, RpcServer, answering
from neurorad.rpc.tls import Certificates
from neurorad.rpc.v1.models_pb2 import OfferRequest, OfferResponse
from neurorad.rpc.v1.models_pb2_grpc import add_ModelsServiceServicer_to_server
from neurorad.rpc.workers import Workers
from neurorad.settings import Settings, StageName

Answer = TypeVar("Answer")
log = logging.getLogger(__name__)


class Stage(ABC):
    """A stage's service. A subclass decodes inside `call`, hands its function to `run`, and encodes."""

    name: ClassVar[StageName]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = settings.open_models()
        self._bundle = lru_cache(maxsize=32)(self.store.by_digest)  # a digest never changes its meaning
        self._admission = Admission(settings.max_requests, settings.max_bytes_in_flight)
        self._received: dict[str, Bundle] = {}
        self._warm = False
        self.metrics = Metrics(self._admission)
        self.workers = Workers(self.name, settings.workers, self.metrics)

    @abstractmethod
    def register(self, server: grpc.aio.Server) -> None:
        """Add this stage's methods to `server`."""

    @abstractmethod
    def warm_up(self) -> None:
        """Do whatever would make the first call slow, and raise if calls could not work."""

    async def serve(self, stop: asyncio.Event, announce: Announce) -> None:
        """Listen, warm up, answer calls until `stop` is set, and drain."""
        host, port = self.settings.host, self.settings.port_of(self.name)
        tls = Certificates.of(self.settings)
        if not (tls or is_loopback(host)):
            raise InputError(
                f"A stage listens on {host} only with mutual TLS; set tls_cert, tls_key and tls_ca."
            )
        server = RpcServer(self.name)
        self.register(server.grpc)
        if tls:  # or any user of this machine could have the service load a network
            add_ModelsServiceServicer_to_server(self, server.grpc)  # type: ignore[arg-type]
        self.metrics.follow(lambda: server.ready, tls)
        grpc_port = await server.start(host, port, tls.server_credentials() if tls else None)
        metrics_port = second_port(host, port, self.settings.metrics_port)
        try:
            with probe_port(host, metrics_port, self.metrics, lambda: server.ready) as metrics_port:
                ports = Ports(grpc=grpc_port, metrics=metrics_port)
                announce(ports, False)
                warming = self.workers.unmeasured(self.warm_up)
                stopping = asyncio.ensure_future(stop.wait())
                either: list[asyncio.Future[Any]] = [warming, stopping]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if warming.done():
                    warming.result()
                    self._warm = True
                    await server.set_ready(True)
                    announce(ports, True)
                    await stopping
                await server.drain(self.settings.drain_s)  # here, so that probes are answered meanwhile
        finally:
            await server.drain(0)

    @asynccontextmanager
    async def call(self, context: Context[Any]) -> AsyncIterator[Reserve]:
        """Admit, time and log one call, and report its error."""
        async with answering(context), _hearing_out(context):
            with observed(self.metrics.stage_duration, self.name, "stage"):
                if not self._warm:
                    raise UnavailableError(f"The {self.name} service is starting; try again shortly.")
                with self._admission.admit() as reserve:
                    yield reserve

    async def run(self, digest: str, work: Callable[[Bundle], Answer]) -> Answer:
        """Run `work` on a worker, with the bundle of that digest."""
        bundle = await self.bundle(digest)  # not on the worker, which a download would hold up
        return await self.workers.run(lambda: work(bundle))

    async def bundle(self, digest: str) -> Bundle:
        return self._received.get(digest) or await asyncio.to_thread(self._bundle, digest)

    async def Offer(
        self, pieces: AsyncIterator[OfferRequest], context: Context[OfferResponse]
    ) -> OfferResponse:
        async with answering(context), _hearing_out(context):
            with self._admission.admit() as reserve:
                bundle = await receive(pieces, reserve)
            if self._received.setdefault(bundle.digest, bundle) is bundle:
                log.info("received model %s %s", bundle.name, bundle.digest)
            else:
                rmtree(bundle.folder)
            return OfferResponse()

    def give_up(self, reason: str) -> NoReturn:
        """End the process, for a fault that only a new one cures. The gateway sends its calls elsewhere."""
        log.critical("%s The %s service is ending.", reason, self.name)
        end_process(1)


@asynccontextmanager
async def _hearing_out(context: Context[Any]) -> AsyncIterator[None]:
    """Discard the rest of a request before refusing it.

    If a call ends during a write, grpc.aio on the caller's side replaces its status with INTERNAL.
    """
    try:
        yield
    except Exception:
        while await context.read() is not grpc.aio.EOF:
            pass
        raise
