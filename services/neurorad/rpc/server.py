"""The gRPC server of all five services: health, reflection, TLS, errors and draining."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from neurorad.rpc import status
from neurorad.rpc.logs import REQUEST_ID_KEY, begin_request
from neurorad.rpc.network import address, listen
from neurorad.settings import ServiceName

Response = TypeVar("Response")
Context = grpc.aio.ServicerContext[Any, Response]
HEALTH_SERVICE: str = health.SERVICE_NAME

_OPTIONS = (
    # By default a second server binds a taken port without complaint, and gets half of the calls.
    ("grpc.so_reuseport", 0),
    # Callers then look the name up again and find new replicas. Calls in progress finish first.
    ("grpc.max_connection_age_ms", 10_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),  # allows the gateway's keepalive
)


class RpcServer:
    """One of our services. It reports NOT_SERVING until `set_ready`."""

    def __init__(self, name: ServiceName, interceptors: Sequence[grpc.aio.ServerInterceptor] = ()) -> None:
        self.grpc = grpc.aio.server(interceptors=interceptors, options=_OPTIONS)
        self.ready = False
        self._service = f"neurorad.v1.{name.title()}Service"
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)
        reflection.enable_server_reflection(
            (self._service, HEALTH_SERVICE, reflection.SERVICE_NAME), self.grpc
        )

    async def start(self, host: str, port: int, tls: grpc.ServerCredentials | None = None) -> int:
        """Begin to listen, and return the port."""
        listen(host, port).close()  # gRPC's own failure to bind gives no reason
        if tls:
            port = self.grpc.add_secure_port(address(host, port), tls)
        else:
            port = self.grpc.add_insecure_port(address(host, port))
        await self.set_ready(False)
        await self.grpc.start()
        return port

    async def set_ready(self, ready: bool) -> None:
        self.ready = ready
        state = health_pb2.HealthCheckResponse
        for service in ("", self._service):
            await self._health.set(service, state.SERVING if ready else state.NOT_SERVING)

    async def drain(self, grace_s: float) -> None:
        """Take no more calls, and give those in progress `grace_s` to finish."""
        self.ready = False
        await self._health.enter_graceful_shutdown()
        await self.grpc.stop(grace_s)


@asynccontextmanager
async def answering(context: Context[Any]) -> AsyncIterator[None]:
    """Give the call its request id, and end it with the status and sentence of whatever is raised."""
    identity = (REQUEST_ID_KEY, begin_request(dict(context.invocation_metadata() or ()).get(REQUEST_ID_KEY)))
    context.set_trailing_metadata((identity,))
    try:
        yield
    except Exception as error:
        failure, sentence = status.describe(error)
        trailers = [identity, (status.CODE_KEY, failure.code)]
        if failure.http in status.WORTH_RETRYING:
            trailers.append(("retry-after", str(status.RETRY_AFTER_S)))
        await context.abort(grpc.StatusCode[failure.grpc], sentence, tuple(trailers))


async def send(context: Context[Response], messages: Iterable[Response]) -> None:
    for message in messages:
        await context.write(message)
