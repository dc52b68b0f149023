"""The job store's database: SQLite in a folder, or PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from threading import Lock

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Engine,
    create_engine,
    event,
    exc,
    func,
    literal_column,
    make_url,
    select,
    text,
)

from neurorad.core.errors import InputError, UnavailableError

SQLITE_FILE = "jobs.sqlite"
_MIGRATION_LOCK = 0x6E6575726F726164  # "neurorad"
_CLOCKS = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) AS double precision)",
}
# A commit is on disk when it returns, and what is deleted is overwritten.
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
# A frozen replica must not hold its row locks for ever, nor a silent server our threads.
_POSTGRES = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15_000}
_POSTGRES_TIMEOUTS = (
    "SET LOCAL statement_timeout = '20s'; SET LOCAL idle_in_transaction_session_timeout = '20s'"
)


class Database:
    def __init__(self, url: str | None, folder: Path) -> None:
        self._engine = _postgres(url) if url else _sqlite(folder / SQLITE_FILE)
        self._is_sqlite = not url
        # SQLite makes a second writer poll with growing sleeps; a lock hands over at once.
        self._writer: AbstractContextManager[object] = Lock() if self._is_sqlite else nullcontext()
        self.now: ColumnElement[float] = literal_column(_CLOCKS[self._engine.name], Double[float]())

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Yield a transaction that is durable once the block ends."""
        with self._writer, self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    def reading(self) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN")

    def lock(self, connection: Connection, key: int, shared: bool = False) -> None:
        """Hold a lock until the transaction ends. SQLite needs none, as its writers take turns anyway."""
        if not self._is_sqlite:
            take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
            connection.execute(select(take(key)))

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(sqlite_begin if self._is_sqlite else _POSTGRES_TIMEOUTS)
                yield connection
        except exc.IntegrityError:
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            # The driver's text may quote a row.
            cause = type(getattr(error, "orig", error)).__name__
            raise UnavailableError(f"The job database cannot be used ({cause}); try again later.") from None

    def migrate(self) -> None:
        """Create the tables, or bring them up to date."""
        with self.writing() as connection:
            if not self._is_sqlite:
                connection.execute(text("SET LOCAL statement_timeout = 0"))
            self.lock(connection, _MIGRATION_LOCK)  # replicas start together
            if not is_current(connection):
                command.upgrade(_migrations(connection), "head")


def is_current(connection: Connection) -> bool:
    """Return whether the tables need no migration. Those of a later version are refused."""
    scripts = ScriptDirectory.from_config(_migrations(connection))
    found = MigrationContext.configure(connection).get_current_revision()
    if found and found not in (script.revision for script in scripts.walk_revisions()):
        raise InputError("The job store was written by a later version of neurorad; install that version.")
    return found == scripts.get_current_head()


def _migrations(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", f"{__package__}:migrations")
    return config


def _sqlite(path: Path) -> Engine:
    path.touch(mode=0o600)  # the write-ahead log takes the same mode
    engine = create_engine(
        make_url("sqlite://").set(database=str(path)),
        connect_args={"timeout": 20, "isolation_level": None},
        hide_parameters=True,
        max_overflow=64,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, record: object) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres(text: str) -> Engine:
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError("database_url is not of the form postgresql://USER:PASSWORD@HOST/NAME.")
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args=_POSTGRES | {"prepare_threshold": None},  # which poolers do not pass on
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise InputError('PostgreSQL needs `pip install "neurorad[postgres]"`.') from None
