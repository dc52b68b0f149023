"""What every HTTP request passes first: who is calling, the routes, metrics, and problem+json errors."""

import json
from contextlib import nullcontext
from http.client import responses
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from neurorad.core.errors import InputError, TokenError
from neurorad.gateway.access.http import CALLER, admit
from neurorad.gateway.core import Gateway
from neurorad.gateway.review.page import page
from neurorad.gateway.schema import PROBLEM_JSON, Problem
from neurorad.rpc.logs import REQUEST_ID_KEY, begin_request
from neurorad.rpc.metrics import observed
from neurorad.rpc.status import RETRY_AFTER_S, WORTH_RETRYING, describe

_OPEN_PATHS = ("/livez", "/readyz")
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_RETRY = {"Retry-After": str(RETRY_AFTER_S)}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, **dict.fromkeys(WORTH_RETRYING, _RETRY)}


class _NoRouteError(InputError):
    def __init__(self, status: int, sentence: str, headers: dict[str, str]) -> None:
        super().__init__(sentence)
        self.status, self.headers = status, headers


class Guard:
    """ASGI middleware. Only the probes and the routes of `api` get through, so BentoML's own pages do not."""

    def __init__(self, app: ASGIApp, gateway: Gateway, api: FastAPI) -> None:
        self._app, self._gateway, self._api = app, gateway, api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _OPEN_PATHS:
            await self._app(scope, receive, send)
            return

        headers = Headers(scope=scope)
        answered, request_id = False, begin_request(headers.get(REQUEST_ID_KEY))

        async def tracked_send(message: Message) -> None:
            nonlocal answered
            if not answered:
                sent = MutableHeaders(scope=message)
                sent.update({REQUEST_ID_KEY: request_id, **_PRIVATE})
                if self._gateway.leaving:  # so that the caller's next request goes to another replica
                    sent["Connection"] = "close"
            answered = True
            await send(message)

        match, route = self._route(scope)
        # The label is a route's name: a raw path may hold an identifier, and has no bound.
        name, duration = route.name if route else "other", self._gateway.request_duration
        try:
            # Scrapes would dilute the share of failed requests, and fill the log.
            with nullcontext() if name == "metrics" else observed(duration, "rest", name):
                scope[CALLER] = await admit(self._gateway, Request(scope))
                if match is Match.NONE:
                    raise _NoRouteError(404, "There is no such route; /openapi.json lists them.", {})
                if match is Match.PARTIAL:
                    allowed = ", ".join(sorted(route.methods))
                    raise _NoRouteError(405, f"This route takes only {allowed}.", {"Allow": allowed})
                await self._app(scope, receive, tracked_send)
        except Exception as error:
            if not answered:
                # The page holds no data, and asks for the token itself.
                signing_in = isinstance(error, TokenError) and (scope["method"], scope["path"]) == (
                    "GET",
                    "/",
                )
                await (page(401, _HEADERS[401]) if signing_in else _problem(error))(
                    scope, receive, tracked_send
                )

    def _route(self, scope: Scope) -> tuple[Match, Any]:
        matches = [(route.matches(scope)[0], route) for route in self._api.routes]
        return max([(Match.NONE, None), *matches], key=lambda found: found[0].value)


def _problem(error: Exception) -> Response:
    failure, sentence = describe(error)
    status, headers = failure.http, _HEADERS.get(failure.http)
    if isinstance(error, _NoRouteError):
        status, headers = error.status, error.headers
    problem = Problem.model_construct(
        title=responses.get(status, "Error"), status=status, detail=sentence, code=failure.code
    )
    # json.dumps escapes a lone surrogate, which a clinical name may hold and UTF-8 cannot.
    return Response(json.dumps(dict(problem)), status, headers, PROBLEM_JSON)
