"""Taking turns at the rows of `jobs` and `deliveries`, which are both queues."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

from sqlalchemy import ColumnElement, Row, Table, and_, func, or_, select

from neurorad.core.errors import UnavailableError
from neurorad.gateway.jobs.database import Database


class LeaseLost(Exception):
    """Another worker has the row now, or it was deleted. Whoever sees this must leave it alone."""


class Queue:
    """The rows of one table that `only` selects, in the order that they fall due."""

    def __init__(self, database: Database, table: Table, lease_s: float, *only: ColumnElement[bool]) -> None:
        self._database, self._table, self._lease_s = database, table, lease_s
        self._free = and_(
            table.c.due_at.is_not(None),
            or_(table.c.lease_until.is_(None), table.c.lease_until < database.now),
            *only,
        )

    def wait_s(self) -> float | None:
        """Return the time until a free row falls due, if there is one. This takes no lock."""
        with self._database.reading() as connection:
            query = select(func.min(self._table.c.due_at) - self._database.now).where(self._free)
            wait_s: float | None = connection.scalar(query)
        return wait_s

    def claim(self, **changes: object) -> Row[Any] | None:
        table, now = self._table, self._database.now
        first = select(table.c.id).where(self._free, table.c.due_at <= now).order_by(table.c.due_at).limit(1)
        with self._database.writing() as connection:
            return connection.execute(
                table.update()
                .where(table.c.id == first.with_for_update(skip_locked=True).scalar_subquery())
                .values(lease=secrets.token_hex(16), lease_until=now + self._lease_s, **changes)
                .returning(table)
            ).first()

    def renew(self, row: Row[Any]) -> None:
        """Extend the lease, or raise LeaseLost: a frozen replica can wake after a takeover."""
        with self._database.writing() as connection:
            renewal = self._table.update().where(self.held(row))
            if not connection.execute(
                renewal.values(lease_until=self._database.now + self._lease_s)
            ).rowcount:
                raise LeaseLost

    def held(self, row: Row[Any]) -> ColumnElement[bool]:
        return and_(self._table.c.id == row.id, self._table.c.lease == row.lease)

    @contextmanager
    def holding(self, row: Row[Any]) -> Iterator[None]:
        """Keep the lease while the block runs, and leave the block quietly if it is lost."""
        over = Event()

        def keep() -> None:
            with suppress(LeaseLost):
                while not over.wait(self._lease_s / 4):
                    with suppress(UnavailableError):
                        self.renew(row)

        Thread(target=keep, daemon=True).start()
        try:
            with suppress(LeaseLost):
                yield
        finally:
            over.set()


def backoff_s(failures: int, longest_s: float) -> float:
    """Return 1, 2, 4... seconds, less up to a quarter so that retries spread out."""
    return min(2.0 ** min(failures, 30), longest_s) * (1 - secrets.randbelow(250) / 1000)
