"""The gateway's gRPC methods, and the token check in front of them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc

from neurorad.core.errors import InputError, LimitError, NeuroradError
from neurorad.core.limits import MAX_FIELD_BYTES
from neurorad.core.progress import listening
from neurorad.gateway.access.caller import Scope
from neurorad.gateway.core import Gateway, without_repeats
from neurorad.gateway.messages import encode_model, encode_result
from neurorad.rpc.arrays import first_of
from neurorad.rpc.metrics import observed
from neurorad.rpc.server import HEALTH_SERVICE, Context, RpcServer, answering, send
from neurorad.rpc.uploads import store
from neurorad.rpc.v1 import gateway_pb2 as pb
from neurorad.rpc.v1.gateway_pb2_grpc import add_GatewayServiceServicer_to_server

Handler = grpc.RpcMethodHandler
_OPERATIONS = {
    "/neurorad.v1.GatewayService/Predict": "predict",
    "/neurorad.v1.GatewayService/ListModels": "models",
}


def grpc_server(gateway: Gateway) -> RpcServer:
    server = RpcServer("gateway", [_TokenCheck(gateway)])
    add_GatewayServiceServicer_to_server(_Methods(gateway), server.grpc)  # type: ignore[arg-type]
    return server


class _Methods:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def Predict(
        self, requests: AsyncIterator[pb.PredictRequest], context: Context[pb.PredictResponse]
    ) -> None:
        gateway = self._gateway
        async with _call(gateway, context, "predict"), gateway.admit(context.time_remaining()) as admitted:
            requests = aiter(requests)
            first = await first_of(requests)
            if sum(value.ByteSize() for value in first.clinical) > MAX_FIELD_BYTES:
                raise LimitError(f"`clinical` is longer than the limit of {MAX_FIELD_BYTES:,} bytes.")
            clinical = without_repeats((value.name, value.value) for value in first.clinical)
            store(first.chunks, admitted.spool)
            async for request in requests:
                if request.model or request.clinical:
                    raise InputError(
                        "`model` or `clinical` comes after the first message; send them in the first."
                    )
                store(request.chunks, admitted.spool)
            async with _telling_steps(context):
                result = await gateway.predict(admitted, first.model, clinical)
            await send(context, await asyncio.to_thread(list, encode_result(result)))

    async def ListModels(
        self, request: pb.ListModelsRequest, context: Context[pb.ListModelsResponse]
    ) -> pb.ListModelsResponse:
        async with _call(self._gateway, context, "models"):
            return pb.ListModelsResponse(models=map(encode_model, await self._gateway.models()))


class _TokenCheck(grpc.aio.ServerInterceptor):
    """Refuses every call but a health check that has no valid token, before any message is read."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable["Handler[Any, Any] | None"]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> "Handler[Any, Any] | None":
        method = handler_call_details.method
        if not method.startswith(f"/{HEALTH_SERVICE}/"):
            try:
                authorization = str(dict(handler_call_details.invocation_metadata).get("authorization", ""))
                caller = await self._gateway.gate.identify(authorization, "")
                if _OPERATIONS.get(method) == "predict":
                    caller.require(Scope.SUBMIT)
            except NeuroradError as error:
                return self._refusal(error, _OPERATIONS.get(method, "other"))
        return await continuation(handler_call_details)

    def _refusal(self, error: NeuroradError, operation: str) -> "Handler[Any, Any]":
        async def refuse(requests: object, context: Context[Any]) -> None:
            async with _call(self._gateway, context, operation):
                raise error

        return grpc.stream_stream_rpc_method_handler(refuse)  # on the wire, this fits every kind of method


@asynccontextmanager
async def _call(gateway: Gateway, context: Context[Any], operation: str) -> AsyncIterator[None]:
    async with answering(context):
        with observed(gateway.request_duration, "grpc", operation):
            yield


@asynccontextmanager
async def _telling_steps(context: Context[pb.PredictResponse]) -> AsyncIterator[None]:
    steps: asyncio.Queue[str] = asyncio.Queue()

    async def relay() -> None:
        while step := await steps.get():
            await context.write(pb.PredictResponse(step=step))

    relaying = asyncio.create_task(relay())
    try:
        with listening(steps.put_nowait):
            yield
    finally:
        steps.put_nowait("")
        await asyncio.gather(relaying, return_exceptions=True)  # it fails only if the caller has left
