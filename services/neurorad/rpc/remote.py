"""The four stages behind gRPC, as `pipeline.predict` calls them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client import Histogram

from neurorad.core.bundle import Bundle
from neurorad.core.errors import InputError, UnavailableError, UnknownModelError
from neurorad.core.result import Features, Measurements, Risk, Withheld
from neurorad.core.scan import Scan
from neurorad.core.study import Study
from neurorad.core.volume import Mask
from neurorad.rpc.admission import Reserve
from neurorad.rpc.arrays import Inbox, Outbox
from neurorad.rpc.channels import CHANNEL_OPTIONS, restoring_errors
from neurorad.rpc.files import parts_of
from neurorad.rpc.messages import decode_measurements, decode_risk, encode_values
from neurorad.rpc.metrics import observed
from neurorad.rpc.network import MutualTls, is_loopback
from neurorad.rpc.uploads import batches
from neurorad.rpc.v1.classification_pb2 import ClassifyRequest
from neurorad.rpc.v1.classification_pb2_grpc import ClassificationServiceStub
from neurorad.rpc.v1.features_pb2 import MeasureRequest
from neurorad.rpc.v1.features_pb2_grpc import FeaturesServiceStub
from neurorad.rpc.v1.preprocessing_pb2 import PreprocessRequest
from neurorad.rpc.v1.preprocessing_pb2_grpc import PreprocessingServiceStub
from neurorad.rpc.v1.segmentation_pb2 import SegmentRequest
from neurorad.rpc.v1.segmentation_pb2_grpc import SegmentationServiceStub
from neurorad.settings import STAGES, Settings, StageName

Request = TypeVar("Request")
_HEALTH_TIMEOUT_S = 5.0


class StageChannels:
    """A channel to each stage, opened on first use and shared by all requests."""

    def __init__(self, settings: Settings) -> None:
        self._addresses = {stage: settings.address_of(stage) for stage in STAGES}
        self._tls = MutualTls.read(settings)
        for stage, address in self._addresses.items():
            if not (self._tls or is_loopback(address.rpartition(":")[0])):
                raise InputError(
                    f"The gateway calls {stage} at {address} only with mutual TLS; "
                    "set tls_cert, tls_key and tls_ca."
                )

    def __getitem__(self, stage: StageName) -> grpc.aio.Channel:
        return self._channels[stage]

    async def not_ready(self) -> list[StageName]:
        """Return the stages that are unreachable, starting or stopping."""
        serving = await asyncio.gather(*map(self._is_serving, STAGES))
        return [stage for stage, ready in zip(STAGES, serving, strict=True) if not ready]

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()

    @cached_property
    def _channels(self) -> dict[StageName, grpc.aio.Channel]:
        return {stage: self._open(f"dns:///{address}") for stage, address in self._addresses.items()}

    def _open(self, target: str) -> grpc.aio.Channel:
        if tls := self._tls:
            credentials = grpc.ssl_channel_credentials(tls.ca, tls.key, tls.cert)
            return grpc.aio.secure_channel(target, credentials, CHANNEL_OPTIONS)
        return grpc.aio.insecure_channel(target, CHANNEL_OPTIONS)

    async def _is_serving(self, stage: StageName) -> bool:
        check = health_pb2_grpc.HealthStub(self[stage]).Check  # type: ignore[attr-defined]
        try:
            answer = await check(health_pb2.HealthCheckRequest(), timeout=_HEALTH_TIMEOUT_S)
        except grpc.RpcError:
            return False
        return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)


@dataclass(frozen=True)
class RemoteStages:
    """The stages for one request. Its deadline goes with every call, and cancelling it cancels the call."""

    channels: StageChannels
    deadline: float  # on the event loop's clock
    reserve: Reserve
    durations: Histogram

    async def preprocess(self, bundle: Bundle, study: Study) -> Scan:
        parts = await asyncio.to_thread(parts_of, study)
        requests = (PreprocessRequest(model_digest=bundle.digest, chunks=batch) for batch in batches(parts))
        with self._calling("preprocessing") as channel:
            call = PreprocessingServiceStub(channel).Preprocess(timeout=self._remaining_s())
            async with _sent(call, requests):
                inbox = await Inbox.open(call, self.reserve)
                scan = await inbox.scan(inbox.first.scan)
                await inbox.close()
                return scan

    async def segment(self, bundle: Bundle, scan: Scan) -> Mask:
        outbox = Outbox()
        first = SegmentRequest(model_digest=bundle.digest, scan=outbox.scan(scan))
        with self._calling("segmentation") as channel:
            call = SegmentationServiceStub(channel).Segment(timeout=self._remaining_s())
            async with _sent(call, outbox.stream(first)):
                inbox = await Inbox.open(call, self.reserve)
                mask = await inbox.mask(inbox.first.mask)
                await inbox.close()
                return mask

    async def measure(self, bundle: Bundle, scan: Scan, mask: Mask) -> Measurements:
        outbox = Outbox()
        first = MeasureRequest(model_digest=bundle.digest, scan=outbox.scan(scan), mask=outbox.mask(mask))
        with self._calling("features") as channel:
            call = FeaturesServiceStub(channel).Measure(timeout=self._remaining_s())
            async with _sent(call, outbox.stream(first)):
                return decode_measurements((await call).measurements)

    async def classify(
        self, bundle: Bundle, features: Features, clinical: Mapping[str, float]
    ) -> Risk | Withheld:
        request = ClassifyRequest(
            model_digest=bundle.digest, features=encode_values(features), clinical=encode_values(clinical)
        )
        with self._calling("classification") as channel:
            answer = await ClassificationServiceStub(channel).Classify(request, timeout=self._remaining_s())
        return (
            decode_risk(answer.risk) if answer.HasField("risk") else Withheld(tuple(answer.withheld.reasons))
        )

    def _remaining_s(self) -> float:
        return self.deadline - asyncio.get_running_loop().time()

    @contextmanager
    def _calling(self, stage: StageName) -> Iterator[grpc.aio.Channel]:
        with observed(self.durations, stage, "gateway", level=logging.DEBUG):
            try:
                with restoring_errors(f"{stage} service"):
                    yield self.channels[stage]
            except UnknownModelError:
                # The caller named a model that the gateway has, so the fault is the deployment's.
                raise UnavailableError(
                    f"The {stage} service does not have this model; give all services the same models."
                ) from None


@asynccontextmanager
async def _sent(
    call: grpc.aio.StreamStreamCall[Request, Any] | grpc.aio.StreamUnaryCall[Request, Any],
    requests: Iterable[Request],
) -> AsyncIterator[None]:
    """Write `requests`, and cancel the call if it is left unfinished."""
    try:
        with suppress(asyncio.InvalidStateError):  # the call has ended, and reading it says why
            for request in requests:
                await call.write(request)
        await call.done_writing()
        yield
    finally:
        call.cancel()
