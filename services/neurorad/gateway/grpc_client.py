"""`Client`'s calls over gRPC."""

from collections.abc import Iterator, Mapping, Sequence

import grpc

from neurorad.core.errors import InputError
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import AnyResult
from neurorad.gateway.messages import decode_model, decode_result
from neurorad.rpc.channels import CHANNEL_OPTIONS, restoring_errors
from neurorad.rpc.files import Part
from neurorad.rpc.uploads import batches
from neurorad.rpc.v1 import gateway_pb2 as pb
from neurorad.rpc.v1.gateway_pb2_grpc import GatewayServiceStub


class GrpcCalls:
    def __init__(self, address: str, tls: bool, headers: Mapping[str, str], timeout_s: float | None) -> None:
        target = f"dns:///{address}"
        self._channel = (
            grpc.secure_channel(target, grpc.ssl_channel_credentials(), CHANNEL_OPTIONS)
            if tls
            else grpc.insecure_channel(target, CHANNEL_OPTIONS)
        )
        self._stub = GatewayServiceStub(self._channel)
        self._metadata, self._timeout_s = tuple(headers.items()), timeout_s

    def predict(
        self, parts: Sequence[Part], model: str, clinical: Mapping[str, str], timeout_s: float | None
    ) -> AnyResult:
        values = [pb.ClinicalValue(name=name, value=value) for name, value in clinical.items()]
        first = pb.PredictRequest(model=model, clinical=values)
        unreadable: list[InputError] = []

        def requests() -> Iterator[pb.PredictRequest]:
            yield first
            try:
                yield from (pb.PredictRequest(chunks=batch) for batch in batches(parts))
            except InputError as error:
                # gRPC reads this generator in its own thread, and reports a failure only as UNKNOWN.
                unreadable.append(error)
                raise

        with restoring_errors("server"):
            call = self._stub.Predict(requests(), timeout=timeout_s, metadata=self._metadata)
            try:
                return decode_result(call)
            finally:
                call.cancel()
                if unreadable:
                    raise unreadable[0] from None

    def models(self) -> list[ModelInfo]:
        with restoring_errors("server"):
            answer = self._stub.ListModels(
                pb.ListModelsRequest(), timeout=self._timeout_s, metadata=self._metadata
            )
        return [decode_model(model) for model in answer.models]

    def close(self) -> None:
        self._channel.close()
