"""Turning a token or a session into a caller."""

import asyncio
from hmac import compare_digest
from time import monotonic

from neurorad.core.errors import InputError, TokenError
from neurorad.gateway.access.caller import Caller, Scope, hashed
from neurorad.gateway.jobs.handle import StoreHandle
from neurorad.rpc.network import is_loopback
from neurorad.settings import Settings

ANONYMOUS = "loopback:anyone"
_FRESH_S = 1.0  # the longest that a revoked token goes on working
_NO_TOKEN = "This server needs an API token; send `Authorization: Bearer TOKEN`."

_Holders = dict[str, tuple[str, tuple[Scope, ...]] | None]  # by a token's hash; None once it is revoked


class Gate:
    """A server is open only on loopback, and only while it has never had a token."""

    def __init__(self, settings: Settings, store: StoreHandle) -> None:
        self._settings, self._store = settings, store
        self._configured: _Holders = {
            hashed(token): (f"settings:{number}", (Scope.ADMIN,))
            for number, token in enumerate(settings.accepted_tokens(), 1)
        }
        self._named: tuple[float, _Holders] = (0, {})
        self._may_be_open = is_loopback(settings.host) and not self._configured
        if not (self._may_be_open or self._configured or any(self._read_named().values())):
            raise InputError(
                f"The gateway listens on {settings.host} only with API tokens; set NEURORAD_TOKENS, or run "
                "`neurorad token add`."
            )

    async def identify(
        self, authorization: str, address: str, session: str = "", active: bool = True
    ) -> Caller:
        """Return who holds the `Authorization` header or the session, or raise TokenError."""
        digest = token_hash(authorization)
        # Neither of the first two touches the database, so /v1/predict outlives it.
        if holder := _find(self._configured, digest):
            return Caller(holder[0], address, holder[1])
        named = await asyncio.to_thread(self._read_named) if self._store.exists() else {}
        if self._may_be_open and not named:
            return Caller(ANONYMOUS, address, (Scope.ADMIN,))
        if session and not authorization and self._store.exists():
            credentials, idle_s = self._store.open().credentials, self._settings.session_idle_s
            digest = await asyncio.to_thread(credentials.session_token, session, idle_s, active)
            if not digest:
                raise TokenError("The session has ended; sign in again.")
        if not digest:
            raise TokenError(_NO_TOKEN)
        if not (holder := _find(self._configured | named, digest)):
            raise TokenError("The API token is not one of this server's; ask its operator for one.")
        return Caller(holder[0], address, holder[1])

    def _read_named(self) -> _Holders:
        until, named = self._named
        if monotonic() >= until and (store := self._store.existing()):
            named = {
                row.sha256: None if row.revoked_at else (row.name, tuple(map(Scope, row.scopes)))
                for row in store.credentials.tokens()
            }
            self._named = monotonic() + _FRESH_S, named
        return named


def token_hash(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return hashed(token.strip()) if scheme.lower() == "bearer" else ""


def _find(holders: _Holders, digest: str) -> tuple[str, tuple[Scope, ...]] | None:
    return next((holder for known, holder in holders.items() if compare_digest(known, digest)), None)
