"""Addresses and ports."""

import socket
from ipaddress import ip_address
from typing import NamedTuple

from neurorad.core.errors import InputError

# Far enough that servers on neighbouring ports do not want each other's second port.
SECOND_PORT_OFFSET = 10_000


class Ports(NamedTuple):
    """Where one service listens."""

    grpc: int
    rest: int | None = None
    metrics: int | None = None
    dicom: int | None = None


def is_loopback(host: str) -> bool:
    """Whether `host` can only mean this machine. Names are not looked up, since the answer may change."""
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket; port 0 takes a free one."""
    try:
        server = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = (error.strerror or "").partition(" (while")[0].lower()
        raise InputError(f"Cannot listen on {address(host, port)} ({reason}); choose another.") from None
    # Connections inherit this. asyncio does not set it on such a socket, and each answer would wait 40 ms.
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def second_port(host: str, first: int, chosen: int | None) -> int:
    """Return `chosen`, or else the port that follows from `first` if it is free, or else 0."""
    if chosen is not None:
        return chosen
    if not 0 < first <= 65535 - SECOND_PORT_OFFSET:
        return 0
    try:
        listen(host, first + SECOND_PORT_OFFSET).close()
    except InputError:
        return 0
    return first + SECOND_PORT_OFFSET
