"""Access over HTTP: scopes for routes, the page's session, and keeping other sites' pages out."""

import asyncio
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, FastAPI, Request, Response
from pydantic import BaseModel

from neurorad.core.errors import ScopeError, TokenError
from neurorad.gateway.access.caller import Caller, Scope
from neurorad.gateway.access.gate import ANONYMOUS, token_hash
from neurorad.gateway.core import Gateway
from neurorad.rpc.network import is_loopback

CALLER = "neurorad.caller"  # in the ASGI scope
_COOKIE = "neurorad_session"
_POLLING = "x-neurorad-polling"  # the page's own refreshes, which keep no session alive


async def admit(gateway: Gateway, request: Request) -> Caller:
    """Return who is calling. The body is not read."""
    headers, trusted = request.headers, gateway.settings.http_hosts
    host, origin, site = headers.get("host", ""), headers.get("origin"), headers.get("sec-fetch-site")
    name = _name(f"//{host}")
    # Browsers set these two, and a page cannot. Following a link to the review page changes nothing.
    if site:
        following_link = (request.method, request.scope["path"]) == ("GET", "/")
        foreign = site not in ("same-origin", "none") and not following_link
    else:
        proxied = f"https://{host}" if name in trusted else None  # a proxy may have ended TLS
        foreign = origin not in (None, f"{request.scope['scheme']}://{host}", proxied)
    if foreign:
        raise ScopeError("This request comes from a page of another site, which may not use this server.")

    address = request.client.host if request.client else ""
    session = request.cookies.get(_COOKIE, "")
    caller = await gateway.gate.identify(
        headers.get("authorization", ""), address, session, _POLLING not in headers
    )
    # A site can point its own name at 127.0.0.1, and its page is then of the same origin.
    if caller.name == ANONYMOUS and not (is_loopback(name) or name in trusted):
        raise ScopeError("Without tokens, this server answers only to localhost and the names in http_hosts.")
    return caller


def _name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _needs(*any_of: Scope) -> Any:
    async def caller(request: Request) -> Caller:
        found: Caller = request.scope[CALLER]
        found.require(*any_of)
        return found

    return Depends(caller)


Submitter = Annotated[Caller, _needs(Scope.SUBMIT)]
Follower = Annotated[Caller, _needs(Scope.SUBMIT, Scope.READ)]
Reader = Annotated[Caller, _needs(Scope.READ)]
Reviewer = Annotated[Caller, _needs(Scope.REVIEW)]
Admin = Annotated[Caller, _needs(Scope.ADMIN)]


class Session(BaseModel):
    name: str | None  # null on a server without tokens
    scopes: list[Scope]


def add_session_routes(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/v1/session", operation_id="get_session")
    async def get_session(caller: Follower) -> Session:
        """Say who the caller is, and what they may do."""
        name = None if caller.name == ANONYMOUS else caller.name
        return Session(name=name, scopes=[scope for scope in Scope if caller.may(scope)])

    @app.post("/v1/session", operation_id="sign_in", status_code=204)
    async def sign_in(request: Request, response: Response, caller: Reader) -> None:
        """Trade the token in `Authorization` for a cookie that ends after `session_idle_s` without use."""
        if not (digest := token_hash(request.headers.get("authorization", ""))):
            raise TokenError("Signing in needs a token.")
        idle_s = gateway.settings.session_idle_s
        key = await asyncio.to_thread(
            lambda: gateway.store.open().credentials.start_session(digest, caller, idle_s)
        )
        secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        response.set_cookie(_COOKIE, key, httponly=True, samesite="strict", secure=secure)

    @app.delete("/v1/session", operation_id="sign_out", status_code=204)
    def sign_out(request: Request, response: Response, caller: Follower) -> None:
        """End the session."""
        if store := gateway.store.existing():
            store.credentials.end_session(request.cookies.get(_COOKIE, ""), caller)
        response.delete_cookie(_COOKIE)
