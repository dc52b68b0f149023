"""Predictions from a running gateway, with the interface of a model in this process."""

import os
import re
from typing import TYPE_CHECKING, Self, Unpack, overload
from urllib.parse import urlsplit

from neurorad.core.errors import InputError, TokenError

if TYPE_CHECKING:
    from neurorad.core.inputs import NetworkImages
    from neurorad.core.layout import Spacing
    from neurorad.core.model_info import ModelInfo
    from neurorad.core.result import AnyResult, NetworkResult, Result
    from neurorad.core.study import Clinical, ImageSource
    from neurorad.gateway.grpc_client import GrpcCalls
    from neurorad.gateway.rest_client import RestCalls


class Client:
    """A gateway at an `http://` or `https://` URL (REST), or at a `grpc://` or `grpcs://` one.

    `token` defaults to the variable NEURORAD_TOKEN, and `model` to the server's default. `timeout` is in
    seconds, and None waits as long as the server allows; `raw_timeout` takes its place for T1 or BOLD. One
    client may be used from several threads.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        model: str | None = None,
        timeout: float | None = 300.0,
        raw_timeout: float | None = 1800.0,
    ) -> None:
        token = (os.environ.get("NEURORAD_TOKEN", "") if token is None else token).strip()
        if not re.fullmatch(r"[!-~]*", token):
            raise TokenError("The API token holds a space or a character outside ASCII; copy it again.")
        self._model, self._timeout_s, self._raw_timeout_s = model, timeout, raw_timeout
        self._calls = _connect(url, {"authorization": f"Bearer {token}"} if token else {}, timeout)

    @overload
    def predict(
        self,
        *,
        flair: "ImageSource",
        mask: "ImageSource | None" = None,
        clinical: "Clinical | None" = None,
        model: str | None = None,
        spacing: "Spacing" = None,
        slice_order: str | None = None,
    ) -> "Result": ...

    @overload
    def predict(
        self,
        *,
        clinical: "Clinical | None" = None,
        model: str | None = None,
        **images: "Unpack[NetworkImages]",
    ) -> "NetworkResult": ...

    def predict(
        self,
        *,
        flair: "ImageSource | None" = None,
        mask: "ImageSource | None" = None,
        clinical: "Clinical | None" = None,
        model: str | None = None,
        spacing: "Spacing" = None,
        slice_order: str | None = None,
        **images: "Unpack[NetworkImages]",
    ) -> "AnyResult":
        """Return what `Model.predict` returns, or raise what it raises. File names are not sent."""
        from neurorad.core.inputs import is_raw, sources_of, study_of
        from neurorad.core.layout import Layout
        from neurorad.rpc.files import parts_of

        # Clinical values are parsed from their text in any case, so this loses nothing.
        values = {
            name: "" if value is None else str(value)
            for name, value in ({} if clinical is None else clinical).items()
        }
        study = study_of({"flair": flair, "mask": mask, **images}, Layout.parse(spacing, slice_order))
        timeout_s = self._raw_timeout_s if is_raw(sources_of(study)) else self._timeout_s
        return self._calls.predict(parts_of(study), model or self._model or "", values, timeout_s)

    def models(self) -> "list[ModelInfo]":
        """Return the models that the server offers."""
        return self._calls.models()

    def close(self) -> None:
        self._calls.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _connect(url: str, headers: dict[str, str], timeout_s: float | None) -> "RestCalls | GrpcCalls":
    try:
        parts = urlsplit(url)
        scheme, port = parts.scheme if parts.hostname and url.isprintable() else "", parts.port
    except ValueError:
        scheme, port = "", None
    if scheme in ("http", "https"):
        from neurorad.gateway.rest_client import RestCalls

        return RestCalls(url, headers, timeout_s)
    if scheme in ("grpc", "grpcs") and port:
        from neurorad.gateway.grpc_client import GrpcCalls

        return GrpcCalls(parts.netloc, scheme == "grpcs", headers, timeout_s)
    raise InputError("The server's URL must look like http://HOST:PORT or grpc://HOST:PORT.")
