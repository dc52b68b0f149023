"""The store's backlog as metrics. Every replica reports the same figures, so query them with `max`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily

from neurorad.core.errors import UnavailableError
from neurorad.gateway.jobs.handle import StoreHandle
from neurorad.gateway.jobs.records import HIDDEN, State
from neurorad.settings import Settings


class _Backlog(NamedTuple):
    jobs: dict[str, int]  # by state
    owed: dict[str, int]  # by destination
    overdue_s: float = 0
    oldest_s: float = 0


class Gauges:
    """A store that has not been made yet counts as empty."""

    def __init__(self, store: StoreHandle, settings: Settings) -> None:
        self._store, self._settings = store, settings

    def collect(self) -> Iterator[GaugeMetricFamily]:
        backlog = None
        with suppress(UnavailableError):
            backlog = self._read() if self._store.exists() else _Backlog({}, {})
        yield GaugeMetricFamily("neurorad_job_store_up", "1 while the database answers.", backlog is not None)
        if backlog is None:
            return
        yield GaugeMetricFamily(
            "neurorad_job_overdue_seconds", "How long a job has been due.", backlog.overdue_s
        )
        yield GaugeMetricFamily(
            "neurorad_delivery_age_seconds", "Of the oldest result owed.", backlog.oldest_s
        )
        states = GaugeMetricFamily("neurorad_jobs", "Jobs in the store.", labels=["state"])
        for state in State:
            if state not in HIDDEN:
                states.add_metric([state.value], backlog.jobs.get(state, 0))
        owed = GaugeMetricFamily("neurorad_deliveries_pending", "Results still owed.", labels=["destination"])
        for name, count in (dict.fromkeys(self._settings.all_peers, 0) | backlog.owed).items():
            owed.add_metric([name], count)
        yield from (states, owed)

    def _read(self) -> _Backlog | None:
        from sqlalchemy import func, select

        from neurorad.gateway.jobs.schema import deliveries, jobs

        if (store := self._store.opened) is None:
            return None
        now, owed = store.database.now, deliveries.c.due_at.is_not(None)
        by_state = select(jobs.c.state, func.count()).group_by("state")
        by_destination = select(deliveries.c.destination, func.count()).where(owed).group_by("destination")
        overdue = select(now - func.min(jobs.c.due_at)).where(jobs.c.state.not_in(HIDDEN))
        oldest = select(now - func.min(deliveries.c.created_at)).where(owed)
        with store.database.reading() as connection:
            return _Backlog(
                dict(connection.execute(by_state).all()),
                dict(connection.execute(by_destination).all()),
                max(connection.scalar(overdue) or 0, 0),
                connection.scalar(oldest) or 0,
            )
