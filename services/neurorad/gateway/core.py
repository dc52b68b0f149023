"""What the REST and gRPC APIs both do: check the token, admit a request, and run the chain."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import TypeVar

from neurorad import pipeline
from neurorad.core.bundle import DEFAULT_MODELS, Bundle
from neurorad.core.errors import InputError
from neurorad.core.inputs import AnyStudy, pipeline_of
from neurorad.core.manifest import Pipeline
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import AnyResult, Status
from neurorad.core.study import Clinical
from neurorad.gateway.access.gate import Gate
from neurorad.gateway.jobs.handle import StoreHandle
from neurorad.rpc.admission import Admission, Reserve, raw_admission
from neurorad.rpc.balancing import StageChannels
from neurorad.rpc.files import RawLimits, Spool, spooling
from neurorad.rpc.metrics import Metrics
from neurorad.rpc.remote import RemoteStages
from neurorad.rpc.retries import CAUSES
from neurorad.rpc.status import FAILURES, timed_out
from neurorad.settings import STAGES, Settings

Value = TypeVar("Value")


@dataclass
class Admitted:
    """A request that has a place: where its files go, and the stages bound to its deadline."""

    spool: Spool
    stages: RemoteStages


class Gateway:
    """Building one checks the settings, and refuses those that would leave the gateway open."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = StoreHandle(settings)
        self.gate = Gate(settings, self.store)
        self._models = settings.open_models()
        self._models.by_name(settings.default_model)
        self.channels = StageChannels(settings)
        self.leaving = False  # true from SIGTERM on
        self._admission = Admission(settings.max_requests, settings.max_bytes_in_flight)
        self._raw = raw_admission(settings.max_raw_requests, settings.max_raw_bytes)
        self.metrics = Metrics(self._admission)
        self.request_duration = self.metrics.histogram(
            "request_duration_seconds",
            "One API request, from its headers to the end of its answer.",
            ("protocol", "operation", "outcome"),
        )
        self._retries = self.metrics.counter("stage_retries", "Stage calls sent again.", ("stage", "cause"))
        self._results = self.metrics.counter("results", "Answers given.", ("model", "status"))
        # `rate` misses the first event of a series that did not exist before it.
        for protocol, outcome in product(("rest", "grpc"), ("ok", *(failure.code for failure in FAILURES))):
            self.request_duration.labels(protocol, "predict", outcome)
        for labels in product(STAGES, CAUSES):
            self._retries.labels(*labels)
        for bundle, status in product(self._models.bundles(), Status):
            self._results.labels(bundle.name, status.value)

    def bundle(self, model: str) -> Bundle:
        """`model` is compared with the store's names and never used as a path."""
        return self._models.by_name(model or self.settings.default_model)

    def bundle_for(self, model: str, pipeline: Pipeline) -> Bundle:
        """Without a name, images that `default_model` does not take go to the shipped bundle that does."""
        bundle = self.bundle(model)
        if not model and bundle.manifest.pipeline is not pipeline:
            bundle = self.bundle(DEFAULT_MODELS[pipeline])
        bundle.require(pipeline)
        return bundle

    async def models(self) -> list[ModelInfo]:
        bundles = await asyncio.to_thread(self._models.bundles)
        return [ModelInfo.of(bundle, bundle.name == self.settings.default_model) for bundle in bundles]

    @asynccontextmanager
    async def admit(
        self, caller_timeout_s: float | None = None, raw: bool = False
    ) -> AsyncIterator[Admitted]:
        """Give a request its place, its spool and its deadline, which covers the upload too.

        It comes under the limits of a raw run at once if `raw`, or else with its first file of T1 or BOLD.
        """
        settings, start = self.settings, asyncio.get_running_loop().time()

        def deadline(timeout_s: float) -> float:
            return start + (timeout_s if caller_timeout_s is None else min(timeout_s, caller_timeout_s))

        def as_raw() -> Reserve:
            reserve = held.enter_context(self._raw.admit())
            admitted.stages = replace(admitted.stages, deadline=deadline(settings.raw_timeout_s))
            timer.reschedule(admitted.stages.deadline)
            return reserve

        with ExitStack() as held:
            reserve = held.enter_context(self._admission.admit())
            limits = RawLimits(settings.max_raw_bytes, as_raw)
            admitted = Admitted(
                held.enter_context(spooling(settings.max_upload_bytes, reserve, limits)),
                RemoteStages(
                    self.channels,
                    deadline(settings.timeout_s),
                    reserve,
                    settings.retry_s,
                    self.metrics.stage_duration,
                    self._retries,
                ),
            )
            try:
                async with asyncio.timeout_at(admitted.stages.deadline) as timer:
                    if raw:
                        as_raw()
                    yield admitted
            except TimeoutError:
                raise timed_out("server") from None

    async def predict(self, request: Admitted, model: str, clinical: Clinical) -> AnyResult:
        """Run the spooled study."""
        bundle = await asyncio.to_thread(self.bundle_for, model, pipeline_of(request.spool.files()))
        return await self.run(request, bundle, request.spool.study(), clinical)

    async def run(self, request: Admitted, bundle: Bundle, study: AnyStudy, clinical: Clinical) -> AnyResult:
        result = await pipeline.predict(request.stages, bundle, study, clinical)
        self._results.labels(bundle.name, result.status.value).inc()
        return result


def without_repeats(pairs: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    """Return clinical values by name, where a plain dict would silently keep the last of two."""
    values: dict[str, Value] = {}
    for name, value in pairs:
        if name in values and values[name] != value:
            raise InputError(f"{name[:40]} is given twice with different values; give it once.")
        values[name] = value
    return values
