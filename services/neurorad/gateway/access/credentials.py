"""Named tokens and the page's sessions. The database holds only their hashes."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, exc, select

from neurorad.core.errors import InputError
from neurorad.gateway.access.caller import Caller, Scope, hashed
from neurorad.gateway.jobs.audit import Audit
from neurorad.gateway.jobs.database import Database
from neurorad.gateway.jobs.schema import sessions, tokens


class Credentials:
    def __init__(self, database: Database, audit: Audit) -> None:
        self._database, self._audit = database, audit

    def add_token(self, name: str, scopes: Sequence[Scope], by: Caller) -> str:
        """Return a new token. It cannot be shown again."""
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise InputError("A token's name has up to 64 letters, digits and the signs . _ - @.")
        token = f"nrd_{secrets.token_urlsafe(32)}"
        row = {"sha256": hashed(token), "name": name, "scopes": sorted(set(scopes))}
        try:
            with self._database.writing() as connection:
                connection.execute(tokens.insert().values(**row, created_at=self._database.now))
                self._audit.add(connection, by, "token_added", detail=f"{name}: {', '.join(scopes)}")
        except exc.IntegrityError:
            raise InputError("A token has that name, or had it; choose another.") from None
        return token

    def revoke_token(self, name: str, by: Caller) -> None:
        with self._database.writing() as connection:
            live = tokens.update().where(tokens.c.name == name, tokens.c.revoked_at.is_(None))
            if not connection.execute(live.values(revoked_at=self._database.now)).rowcount:
                raise InputError("No token in use has that name; `neurorad token list` shows them.")
            self._audit.add(connection, by, "token_revoked", detail=name)

    def tokens(self) -> Sequence[Row[Any]]:
        """Return all, revoked ones too."""
        with self._database.reading() as connection:
            return connection.execute(select(tokens).order_by(tokens.c.created_at)).all()

    def start_session(self, token_sha256: str, caller: Caller, idle_s: float) -> str:
        key, now = secrets.token_urlsafe(32), self._database.now
        with self._database.writing() as connection:
            connection.execute(sessions.delete().where(sessions.c.active_at < now - idle_s))
            connection.execute(
                sessions.insert().values(sha256=hashed(key), token_sha256=token_sha256, active_at=now)
            )
            self._audit.add(connection, caller, "signed_in")
        return key

    def session_token(self, key: str, idle_s: float, active: bool) -> str:
        """Return the hash of a live session's token, or nothing. Only `active` use keeps it alive."""
        now = self._database.now
        live = (sessions.c.sha256 == hashed(key), sessions.c.active_at >= now - idle_s)
        with (self._database.writing if active else self._database.reading)() as connection:
            if active:
                connection.execute(sessions.update().where(*live).values(active_at=now))
            return str(connection.scalar(select(sessions.c.token_sha256).where(*live)) or "")

    def end_session(self, key: str, caller: Caller) -> None:
        with self._database.writing() as connection:
            connection.execute(sessions.delete().where(sessions.c.sha256 == hashed(key)))
            self._audit.add(connection, caller, "signed_out")
