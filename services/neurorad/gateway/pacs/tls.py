"""TLS for DICOM and HTTP. Both sides need version 1.2 or later, which is Python's default."""

import ssl
from pathlib import Path

from neurorad.core.errors import InputError


def server_context(cert: Path, key: Path | None, callers_ca: Path | None = None) -> ssl.SSLContext:
    """With `callers_ca`, a caller must show a certificate that it has signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if callers_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return _loaded(context, cert, key, callers_ca)


def client_context(cert: Path | None, key: Path | None, ca: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca is None:
        context.load_default_certs()
    return _loaded(context, cert, key, ca)


def _loaded(context: ssl.SSLContext, cert: Path | None, key: Path | None, ca: Path | None) -> ssl.SSLContext:
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")
        if ca:
            context.load_verify_locations(ca)
    except OSError:
        raise InputError(
            "The certificates for DICOM and HTTP must be readable PEM files, each with its own key and no "
            "password."
        ) from None
    return context
