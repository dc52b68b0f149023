"""The store's backlog as metrics. Every replica reports the same figures, so query them with `max`."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import func, select

from neurorad.gateway.jobs.schema import HIDDEN, State, deliveries, jobs
from neurorad.gateway.jobs.store import JobStore


def backlog(store: JobStore) -> Iterator[GaugeMetricFamily]:
    now = store.database.now
    by_state = select(jobs.c.state, func.count()).group_by("state")
    overdue = select(now - func.min(jobs.c.due_at)).where(jobs.c.state.not_in(HIDDEN))
    owed = select(deliveries.c.destination, func.count(), now - func.min(deliveries.c.created_at))
    with store.database.reading() as connection:
        counts = dict(connection.execute(by_state).all())
        overdue_s = max(connection.scalar(overdue) or 0, 0)
        rows = connection.execute(owed.where(deliveries.c.due_at.is_not(None)).group_by("destination"))
        pending = dict.fromkeys(store.settings.all_peers, (0, 0.0)) | {
            name: (n, age) for name, n, age in rows
        }

    states = GaugeMetricFamily("neurorad_jobs", "Jobs in the store.", labels=["state"])
    for state in State:
        if state not in HIDDEN:
            states.add_metric([state.value], counts.get(state, 0))
    waiting = GaugeMetricFamily("neurorad_deliveries_pending", "Results still owed.", labels=["destination"])
    oldest = GaugeMetricFamily(
        "neurorad_delivery_age_seconds", "Age of the oldest result still owed.", labels=["destination"]
    )
    for name, (count, age_s) in pending.items():
        waiting.add_metric([name], count)
        oldest.add_metric([name], age_s)
    yield from (states, waiting, oldest)
    yield GaugeMetricFamily("neurorad_job_overdue_seconds", "How long the next job has been due.", overdue_s)
