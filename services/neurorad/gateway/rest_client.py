"""`Client`'s calls over REST."""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, RootModel, ValidationError

from neurorad.core.errors import UnavailableError
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import AnyResult
from neurorad.gateway.schema import ModelList, NetworkPrediction, Prediction, Problem
from neurorad.rpc import status
from neurorad.rpc.files import Part
from neurorad.rpc.network import is_loopback

Answer = TypeVar("Answer", bound=BaseModel)


class RestCalls:
    def __init__(self, url: str, headers: Mapping[str, str], timeout_s: float | None) -> None:
        self._http = httpx.Client(
            base_url=url,
            headers=headers,
            timeout=timeout_s,
            # Under the server's 5 s, so that a request is never written to a connection as it closes.
            limits=httpx.Limits(keepalive_expiry=2),
            trust_env=not is_loopback(
                httpx.URL(url).host
            ),  # a proxy must not see a scan meant for this machine
        )

    def predict(
        self, parts: Sequence[Part], model: str, clinical: Mapping[str, str], timeout_s: float | None
    ) -> AnyResult:
        fields = [
            Part("model", model.encode(errors="replace")),
            Part("clinical", json.dumps(clinical).encode()),
        ]
        boundary = secrets.token_hex(16)
        headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
        body = _multipart([*fields, *parts], boundary)
        return self._ask(
            RootModel[Prediction | NetworkPrediction],
            "POST",
            "v1/predict",
            content=body,
            headers=headers,
            timeout=timeout_s,
        ).root.to_result()

    def models(self) -> list[ModelInfo]:
        return self._ask(ModelList, "GET", "v1/models").models

    def close(self) -> None:
        self._http.close()

    def _ask(self, answer: type[Answer], method: str, path: str, **request: Any) -> Answer:
        try:
            response = self._http.request(method, path, **request)
        except (httpx.ReadTimeout, httpx.WriteTimeout, httpx.PoolTimeout):
            raise status.timed_out("server") from None
        except httpx.RequestError as error:
            raise status.unreachable("server", str(error).rstrip(".") or type(error).__name__) from error
        try:
            if response.is_success:
                return answer.model_validate_json(response.content)
            problem = Problem.model_validate_json(response.content)
        except ValidationError:
            raise UnavailableError(
                f"The answer (HTTP {response.status_code}) is not a neurorad gateway's; check the URL."
            ) from None
        raise status.restore(problem.code, problem.detail)


def _multipart(parts: Sequence[Part], boundary: str) -> Iterator[bytes]:
    """Yield the body, opening one file at a time; httpx's `files` would need a whole series open at once."""
    for part in parts:
        yield f'--{boundary}\r\nContent-Disposition: form-data; name="{part.role}"\r\n\r\n'.encode()
        yield from part.chunks()
        yield b"\r\n"
    yield f"--{boundary}--\r\n".encode()
