"""The four stages behind gRPC, as `pipeline.predict` calls them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

import grpc
from prometheus_client import Counter, Histogram

from neurorad.core.bundle import Bundle
from neurorad.core.errors import NeuroradError, UnavailableError, UnknownModelError
from neurorad.core.inputs import AnyStudy
from neurorad.core.maps import Maps, NetworkStudy
from neurorad.core.progress import checkpoint
from neurorad.core.regions import RegionalMeasurements, Regions
from neurorad.core.result import Features, Measurements, Risk, Withheld
from neurorad.core.scan import Scan
from neurorad.core.study import Study
from neurorad.core.volume import Mask
from neurorad.rpc.admission import Reserve
from neurorad.rpc.arrays import Inbox, Outbox, first_of
from neurorad.rpc.balancing import StageChannels
from neurorad.rpc.channels import restoring_errors
from neurorad.rpc.files import parts_of
from neurorad.rpc.logs import REQUEST_ID_KEY, request_id
from neurorad.rpc.messages import decode_features, decode_measurements, decode_risk, encode_values
from neurorad.rpc.metrics import observed
from neurorad.rpc.networks import decode_coverage, receive_maps, receive_regions, send_maps, send_regions
from neurorad.rpc.retries import Attempts, cause_of
from neurorad.rpc.status import unreachable
from neurorad.rpc.uploads import batches
from neurorad.rpc.v1.classification_pb2 import ClassifyRequest
from neurorad.rpc.v1.classification_pb2_grpc import ClassificationServiceStub
from neurorad.rpc.v1.features_pb2 import MeasureRequest
from neurorad.rpc.v1.features_pb2_grpc import FeaturesServiceStub
from neurorad.rpc.v1.preprocessing_pb2 import PreprocessRequest, PreprocessResponse
from neurorad.rpc.v1.preprocessing_pb2_grpc import PreprocessingServiceStub
from neurorad.rpc.v1.segmentation_pb2 import SegmentRequest
from neurorad.rpc.v1.segmentation_pb2_grpc import SegmentationServiceStub
from neurorad.settings import StageName

Request = TypeVar("Request")
Answer = TypeVar("Answer")
Method = TypeVar("Method", bound=Callable[..., Awaitable[Any]])
_CONNECT_S = 1.0  # even with no patience, a new channel needs a moment
log = logging.getLogger(__name__)


def _retried(stage: StageName) -> Callable[[Method], Method]:
    """Make a method of `RemoteStages` wait for its stage, and call it again where that may help."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        async def retrying(self: "RemoteStages", bundle: Bundle, *arguments: Any, **named: Any) -> Any:
            with observed(self.durations, stage, "gateway", level=logging.DEBUG):
                return await self._until_answered(
                    stage, bundle, lambda: method(self, bundle, *arguments, **named)
                )

        return cast(Method, retrying)

    return decorate


@dataclass(frozen=True)
class RemoteStages:
    """The stages for one request. Its deadline goes with every call, and cancelling it cancels the call."""

    channels: StageChannels
    deadline: float  # on the event loop's clock
    reserve: Reserve
    patience_s: float  # how long a call waits for a replica that can take it
    durations: Histogram
    retries: Counter

    @_retried("preprocessing")
    async def preprocess(self, bundle: Bundle, study: Study) -> Scan:
        async with self._preprocessing(bundle, study) as inbox:
            return await inbox.scan(inbox.first.scan)

    @_retried("preprocessing")
    async def make_maps(self, bundle: Bundle, study: NetworkStudy) -> Maps:
        async with self._preprocessing(bundle, study) as inbox:
            return await receive_maps(inbox, inbox.first.maps)

    @asynccontextmanager
    async def _preprocessing(
        self, bundle: Bundle, study: AnyStudy
    ) -> AsyncIterator[Inbox[PreprocessResponse]]:
        parts = await asyncio.to_thread(parts_of, study)
        requests = (PreprocessRequest(model_digest=bundle.digest, chunks=batch) for batch in batches(parts))
        call = PreprocessingServiceStub(self.channels["preprocessing"]).Preprocess(**self._options())
        async with _sent(call, requests):
            answers = aiter(call)
            while (first := await first_of(answers)).step:
                checkpoint(first.step)
            inbox = Inbox(first, answers, self.reserve)
            yield inbox
            await inbox.close()

    @_retried("segmentation")
    async def parcellate(self, bundle: Bundle) -> Regions:
        call = SegmentationServiceStub(self.channels["segmentation"]).Segment(**self._options())
        async with _sent(call, [SegmentRequest(model_digest=bundle.digest)]):
            inbox = await Inbox.open(call, self.reserve)
            regions = await receive_regions(inbox, inbox.first.regions)
            await inbox.close()
            return regions

    @_retried("segmentation")
    async def segment(self, bundle: Bundle, scan: Scan) -> Mask:
        outbox = Outbox()
        first = SegmentRequest(model_digest=bundle.digest, scan=outbox.scan(scan))
        call = SegmentationServiceStub(self.channels["segmentation"]).Segment(**self._options())
        async with _sent(call, outbox.stream(first)):
            inbox = await Inbox.open(call, self.reserve)
            mask = await inbox.mask(inbox.first.mask)
            await inbox.close()
            return mask

    @_retried("features")
    async def measure(self, bundle: Bundle, scan: Scan, mask: Mask) -> Measurements:
        outbox = Outbox()
        first = MeasureRequest(model_digest=bundle.digest, scan=outbox.scan(scan), mask=outbox.mask(mask))
        call = FeaturesServiceStub(self.channels["features"]).Measure(**self._options())
        async with _sent(call, outbox.stream(first)):
            return decode_measurements((await call).measurements)

    @_retried("features")
    async def measure_regions(self, bundle: Bundle, maps: Maps, regions: Regions) -> RegionalMeasurements:
        outbox = Outbox()
        first = MeasureRequest(
            model_digest=bundle.digest, maps=send_maps(outbox, maps), regions=send_regions(outbox, regions)
        )
        call = FeaturesServiceStub(self.channels["features"]).Measure(**self._options())
        async with _sent(call, outbox.stream(first)):
            answer = await call
        return RegionalMeasurements(
            decode_features(answer.measurements.features), decode_coverage(answer.coverage)
        )

    @_retried("classification")
    async def classify(
        self, bundle: Bundle, features: Features, clinical: Mapping[str, float]
    ) -> Risk | Withheld:
        request = ClassifyRequest(
            model_digest=bundle.digest, features=encode_values(features), clinical=encode_values(clinical)
        )
        stub = ClassificationServiceStub(self.channels["classification"])
        answer = await stub.Classify(request, **self._options())
        return (
            decode_risk(answer.risk) if answer.HasField("risk") else Withheld(tuple(answer.withheld.reasons))
        )

    def _options(self) -> dict[str, Any]:
        remaining_s = self.deadline - asyncio.get_running_loop().time()
        return {"timeout": remaining_s, "metadata": ((REQUEST_ID_KEY, request_id.get()),)}

    async def _until_answered(
        self, stage: StageName, bundle: Bundle, attempt: Callable[[], Awaitable[Answer]]
    ) -> Answer:
        attempts = Attempts(self.patience_s)
        while True:
            await self._until_serving(stage)
            try:
                with restoring_errors(f"{stage} service"):
                    return await attempt()
            except NeuroradError as error:
                cause = cause_of(error)
                if cause is None or (pause_s := attempts.pause_after(cause)) is None:
                    if isinstance(error, UnknownModelError):
                        # The caller named a model that the gateway has, so the fault is the deployment's.
                        raise UnavailableError(
                            f"The {stage} service does not have this model; give all five the same models."
                        ) from None
                    raise
            if cause == "unknown_model":
                self.channels.hand_over(stage, bundle)
            self.retries.labels(stage, cause).inc()
            log.info("calling %s again: %s", stage, cause)
            await asyncio.sleep(pause_s)

    async def _until_serving(self, stage: StageName) -> None:
        try:
            async with asyncio.timeout(max(self.patience_s, _CONNECT_S)):
                await self.channels.until_serving(stage)
        except TimeoutError:
            raise unreachable(f"{stage} service", "no replica is serving") from None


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
