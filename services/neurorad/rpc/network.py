"""Addresses, ports and certificates."""

import socket
import ssl
from dataclasses import dataclass
from ipaddress import ip_address
from typing import TYPE_CHECKING, NamedTuple, Self

from neurorad.core.errors import InputError

if TYPE_CHECKING:
    from neurorad.settings import Settings

# Far enough that servers on neighbouring ports do not want each other's second port.
SECOND_PORT_OFFSET = 10_000


class Ports(NamedTuple):
    """Where one service listens."""

    grpc: int
    rest: int | None = None
    metrics: int | None = None


@dataclass(frozen=True, repr=False)
class MutualTls:
    """This service's certificate and key, and the authority that signs its peers', as PEM."""

    cert: bytes
    key: bytes
    ca: bytes

    @classmethod
    def read(cls, settings: "Settings") -> Self | None:
        cert, key, ca = settings.tls_cert, settings.tls_key, settings.tls_ca
        if not (cert and key and ca):
            return None
        try:
            # gRPC would find these faults only at a handshake, and not say which.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(cert, key, password="")
            context.load_verify_locations(ca)
            return cls(cert.read_bytes(), key.read_bytes(), ca.read_bytes())
        except OSError:
            raise InputError(
                "tls_cert, tls_key and tls_ca must be readable PEM files, and the key must be the "
                "certificate's own, without a password."
            ) from None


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
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = (error.strerror or "").partition(" (while")[0].lower()
        raise InputError(f"Cannot listen on {address(host, port)} ({reason}); choose another.") from None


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
