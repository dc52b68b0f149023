"""The certificates for mutual TLS, followed on disk so that they can be rotated without a restart."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import grpc
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509 import load_pem_x509_certificates

from neurorad.core.errors import InputError
from neurorad.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class MutualTls:
    """This service's certificate and key, and the authorities that sign its peers', as PEM."""

    cert: bytes
    key: bytes
    ca: bytes

    def check(self) -> None:
        """Raise ValueError for faults that gRPC would find only at a handshake, and not name."""
        own = load_pem_x509_certificates(self.cert)[0]
        load_pem_x509_certificates(self.ca)
        if load_pem_private_key(self.key, password=None).public_key() != own.public_key():
            raise ValueError("The key is another certificate's.")

    @property
    def expiry(self) -> float:
        """When the certificate or the last of the authorities ends, in seconds since 1970."""
        ends = [
            [certificate.not_valid_after_utc.timestamp() for certificate in load_pem_x509_certificates(pem)]
            for pem in (self.cert, self.ca)
        ]
        return min(*ends[0], max(ends[1]))

    def channel_credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.ca, self.key, self.cert)


class Certificates:
    """The latest set in the three files that was whole."""

    def __init__(self, cert: Path, key: Path, ca: Path) -> None:
        self._paths = (cert, key, ca)
        self._latest: MutualTls | None = None
        self._warned = False
        self.current()

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        cert, key, ca = settings.tls_cert, settings.tls_key, settings.tls_ca
        return cls(cert, key, ca) if cert and key and ca else None

    def current(self) -> MutualTls:
        """Read the files again. While they are half replaced, the set before them stays in use."""
        try:
            found = MutualTls(*(path.read_bytes() for path in self._paths))
            if found != self._latest:
                found.check()
                if self._latest:
                    log.info("using new certificates")
            self._latest, self._warned = found, False
        except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
            sentence = (
                "tls_cert, tls_key and tls_ca must be readable PEM files, and the key must be the "
                "certificate's own, without a password."
            )
            if self._latest is None:
                raise InputError(sentence) from None
            if not self._warned:
                log.warning("%s The previous ones stay in use.", sentence)
            self._warned = True
        return self._latest

    def server_credentials(self) -> grpc.ServerCredentials:
        """Return credentials that look at the files before each handshake."""
        given = self.current()

        def configuration() -> grpc.ServerCertificateConfiguration:
            return grpc.ssl_server_certificate_configuration([(given.key, given.cert)], given.ca)

        def if_changed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal given
            before, given = given, self.current()
            return None if given == before else configuration()

        return grpc.dynamic_ssl_server_credentials(
            configuration(),
            if_changed,  # type: ignore[arg-type]  # the stubs leave out None, which keeps the last
            require_client_authentication=True,
        )
