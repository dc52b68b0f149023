"""Opening the job store only when needed, so that a plain server loads no database and makes no file."""

from threading import Lock
from typing import TYPE_CHECKING

from neurorad.core.errors import InputError
from neurorad.settings import Settings

if TYPE_CHECKING:
    from neurorad.gateway.jobs.store import JobStore


class StoreHandle:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, Lock()
        self.opened: JobStore | None = None

    def exists(self) -> bool:
        return self.opened is not None or self._settings.has_store()

    def existing(self) -> "JobStore | None":
        return self.open() if self.exists() else None

    def open(self) -> "JobStore":
        """Return the store, creating it if need be."""
        if not self._settings.jobs:
            raise InputError("This server keeps no jobs, since its setting `jobs` is off; use /v1/predict.")
        with self._lock:
            if self.opened is None:
                from neurorad.gateway.jobs.store import JobStore

                self.opened = JobStore(self._settings)
            return self.opened
