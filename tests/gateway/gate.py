"""A segmentation service that a test steers, and a gateway in front of it."""

import socket
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.stack import metric, served, stage_settings


class Gate:
    """The test's side of gated.py."""

    def __init__(self, folder):
        self.folder = folder
        self.command = [sys.executable, "-P", Path(__file__).with_name("gated.py"), folder, "serve"]
        (folder / "calls").touch()

    def calls(self):
        return len((self.folder / "calls").read_text().split())

    @contextmanager
    def set(self, file, text=""):
        (self.folder / "calls").write_text("")
        (self.folder / file).write_text(text)
        try:
            yield
        finally:
            (self.folder / file).unlink()


def gateway_before(stack, folder, segmentation_url, **settings):
    addresses = stage_settings(stack) | {"segmentation_address": segmentation_url.removeprefix("grpc://")}
    return served(folder, "gateway", **addresses, **settings)


def in_flight(stage):
    return metric(f"{stage.url('probes')}/metrics", "neurorad_requests_in_flight")


def free_ports(count):
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]
