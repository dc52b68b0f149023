"""Prometheus metrics, and the plain port that offers them with the probes. No label holds a caller's text."""

import logging
from asyncio import CancelledError
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from threading import Thread
from time import perf_counter
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    make_wsgi_app,
)

from neurorad.core.errors import AbandonedError, NeuroradError
from neurorad.core.machine import available_cores
from neurorad.rpc.admission import Admission
from neurorad.rpc.network import listen
from neurorad.rpc.status import describe
from neurorad.rpc.tls import Certificates

_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 20, 30, 60, 120, 300)
log = logging.getLogger(__name__)


class Metrics:
    """One process's metrics."""

    def __init__(self, admission: Admission) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.gauge("requests_in_flight", "Requests admitted and not yet answered.").set_function(
            lambda: admission.requests
        )
        self.gauge("bytes_in_flight", "Bytes of uploads and arrays that those requests hold.").set_function(
            lambda: admission.bytes
        )
        self.gauge("cores", "Cores that this process may use.").set(available_cores())
        self.stage_duration = self.histogram(
            "stage_duration_seconds",
            "One call of a stage, as timed by the stage, or by the gateway with the hop.",
            ("stage", "timed_by", "outcome"),
        )

    def follow(self, ready: Callable[[], bool], certificates: Certificates | None) -> None:
        self.gauge("ready", "1 while this service takes requests.").set_function(ready)
        if certificates:
            self.gauge(
                "certificate_expiry_timestamp_seconds", "When mutual TLS stops working unless it is rotated."
            ).set_function(lambda: certificates.current().expiry)

    def counter(self, name: str, meaning: str, labels: Iterable[str]) -> Counter:
        return Counter(name, meaning, labels, namespace="neurorad", registry=self.registry)

    def gauge(self, name: str, meaning: str, labels: Iterable[str] = ()) -> Gauge:
        return Gauge(name, meaning, labels, namespace="neurorad", registry=self.registry)

    def histogram(self, name: str, meaning: str, labels: Iterable[str]) -> Histogram:
        return Histogram(
            name, meaning, labels, namespace="neurorad", registry=self.registry, buckets=_BUCKETS_S
        )


@contextmanager
def observed(histogram: Histogram, *labels: str, level: int = logging.INFO) -> Iterator[None]:
    """Time a call and log it, with its outcome as the last label."""
    start, outcome = perf_counter(), "ok"
    try:
        yield
    except BaseException as error:
        outcome = describe(AbandonedError() if isinstance(error, CancelledError) else error)[0].code
        if isinstance(error, Exception) and not isinstance(error, NeuroradError):
            log.exception("unexpected failure")
        raise
    finally:
        seconds = perf_counter() - start
        histogram.labels(*labels, outcome).observe(seconds)
        call, duration_ms = " ".join(labels), round(1000 * seconds)
        fields = {"call": call, "outcome": outcome, "duration_ms": duration_ms}
        log.log(level, "%s %s in %d ms", call, outcome, duration_ms, extra={"fields": fields})


@contextmanager
def probe_port(host: str, port: int, metrics: Metrics, ready: Callable[[], bool]) -> Iterator[int]:
    """Serve /livez, /readyz and /metrics, and nothing else, from a thread. Yields the port."""
    scrape = make_wsgi_app(metrics.registry)

    def app(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        match environ["PATH_INFO"]:
            case "/metrics":
                return list(scrape(environ, respond))
            case "/readyz" if not ready():
                status = "503 Service Unavailable"
            case "/livez" | "/readyz":
                status = "200 OK"
            case _:
                status = "404 Not Found"
        respond(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    with _ProbeServer(host, port) as server:
        server.set_app(app)
        Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *args: object) -> None:
        """The default writes the raw path to the log."""


class _ProbeServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        # The base class would bind IPv4 only, and then ask DNS for the host's name.
        super().__init__((host, port), _QuietHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listen(host, port)
        self.server_name, self.server_port = host, self.socket.getsockname()[1]
        self.setup_environ()

    def handle_error(self, *args: object) -> None:
        """A prober that hangs up or stalls is not worth a traceback."""
