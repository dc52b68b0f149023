"""`neurorad serve`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from neurorad.settings import ServiceName, Settings

SendTo = Annotated[
    list[str] | None,
    Option(metavar="AET@HOST:PORT", help="Where results go; also a DICOMweb address. Repeatable."),
]
DataDir = Annotated[
    Path | None, Option(metavar="DIR", help="Where jobs are kept (~/.local/state/neurorad) and uploads wait.")
]
Config = Annotated[
    Path | None, Option(metavar="FILE", envvar="NEURORAD_CONFIG", help="A YAML file of settings.")
]


class Service(StrEnum):
    GATEWAY = "gateway"
    PREPROCESSING = "preprocessing"
    SEGMENTATION = "segmentation"
    FEATURES = "features"
    CLASSIFICATION = "classification"


def serve(
    service: Annotated[Service | None, Argument(help="Run only this service.", show_default=False)] = None,
    host: Annotated[
        str | None,
        Option(help="Address to listen on. Any but loopback needs API tokens, or mutual TLS for a stage."),
    ] = None,
    port: Annotated[
        int | None, Option(help="The REST port (8000), or a stage's gRPC port. 0 takes a free one.")
    ] = None,
    grpc_port: Annotated[int | None, Option(help="The gateway's gRPC port (the REST port + 10000).")] = None,
    dicom_port: Annotated[
        int | None, Option(help="Take studies by C-STORE on this port, as AE title NEURORAD.")
    ] = None,
    dicom_host: Annotated[
        str | None, Option(help="The DICOM port's address (--host). Any but loopback needs --dicom-allow.")
    ] = None,
    dicom_allow: Annotated[
        list[str] | None,
        Option(metavar="AET@ADDRESS", help="A sender, by IP address or network. Repeatable."),
    ] = None,
    send_to: SendTo = None,
    models: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="A bundle, or a folder of bundles, to serve too. Repeatable."),
    ] = None,
    device: Annotated[str | None, Option(metavar="auto|cpu|cuda", help="Where segmentation runs.")] = None,
    data_dir: DataDir = None,
    config: Config = None,
) -> None:
    """Serve predictions over REST, gRPC and DICOM: all five processes, unless one is named.

    Every setting is also a NEURORAD_* variable and a key of the --config file.
    """
    from neurorad.settings import Settings

    settings = Settings.load(
        config,
        host=host,
        port=port,
        grpc_port=grpc_port,
        dicom_port=dicom_port,
        dicom_host=dicom_host,
        dicom_allow=dicom_allow or None,
        send_to=send_to or None,
        models=models or None,
        device=device,
        data_dir=data_dir,
    )
    if service is None:
        _serve_all(settings)
    else:
        _serve_one(service.value, settings)


def _serve_all(settings: "Settings") -> None:
    import signal
    from contextlib import suppress

    from neurorad.launcher import Launcher, Stopped
    from neurorad.rpc.logs import configure_logging
    from neurorad.rpc.process import STOP_SIGNALS

    configure_logging("launcher", settings.log_level, settings.log_format)
    launcher = Launcher(settings)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: launcher.request_stop())
    try:
        with suppress(Stopped):
            addresses = launcher.start()
            urls = {"REST": addresses.rest_url, "gRPC": addresses.grpc_url}
            urls |= _job_urls(settings, addresses.rest_url, addresses.dicom_port)
            urls |= {f"{name} metrics": url for name, url in addresses.metrics_urls.items()}
            _print_ready("neurorad", urls, settings)
            launcher.supervise()
    finally:
        launcher.stop()


def _serve_one(name: "ServiceName", settings: "Settings") -> None:
    from neurorad.rpc.network import Ports, address
    from neurorad.server import run

    def announce(ports: Ports, ready: bool) -> None:
        kinds = (
            ("REST", settings.http_scheme, ports.rest),
            ("gRPC", settings.grpc_scheme if ports.rest else "grpc", ports.grpc),
            ("probes", "http", ports.metrics),
        )
        urls = {kind: f"{scheme}://{address(settings.host, port)}" for kind, scheme, port in kinds if port}
        if ports.rest:
            urls |= _job_urls(settings, urls["REST"], ports.dicom)
        if ready:
            _print_ready(name, urls, settings)

    run(name, settings, announce)


def _job_urls(settings: "Settings", rest_url: str, dicom_port: int | None) -> dict[str, str]:
    from neurorad.rpc.network import address

    urls = {"review page": f"{rest_url}/"} if settings.jobs else {}
    if dicom_port:
        urls["DICOM"] = f"{settings.ae_title}@{address(settings.dicom_host or settings.host, dicom_port)}"
    if settings.jobs and not settings.database_url:
        urls["job store"] = str(settings.store_folder)
    return urls


def _print_ready(name: str, urls: dict[str, str], settings: "Settings") -> None:
    if settings.log_format == "json":  # a collector takes both streams, so each line must be an object
        logging.getLogger(__name__).info("ready", extra={"fields": {"urls": urls}})
        return
    width = max(map(len, urls))
    lines = (f"  {kind:{width}}  {url}" for kind, url in urls.items())
    print("\n".join((f"{name} is ready (Ctrl-C stops it)", *lines)), flush=True)
