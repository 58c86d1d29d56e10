"""A database. Each transaction is one plain function, run off the event loop."""

import asyncio
import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError

from lastword.database import DatabaseError
from lastword.database.migrate import migrate
from lastword.database.sqlite_file import SqliteFile

T = TypeVar("T")

THREADS = 4  # for reads, and as many for writes where the database takes several at once
MAX_WAITING = 10_000  # transactions
PATIENCE_SECONDS = 10  # for a connection, or for a lock
MIGRATION_SECONDS = 600  # at start, for another process's migration
QUEUE_SECONDS = 15  # for a thread
ABANDONED_MILLISECONDS = 30_000  # or a replica that vanished would hold its locks for hours
_UNDEFINED_TABLE = "42P01"
logger = logging.getLogger(__name__)


class Database:
    def __init__(self, url: str, history: str, durable: bool = True) -> None:
        """`history` names its folder of migrations."""
        self.url = sql.make_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        path = self.url.database or ""
        self._file = SqliteFile(path, durable, PATIENCE_SECONDS) if self.is_sqlite else None
        self._engine = _sqlite(self.url, self._file) if self._file else _postgresql(self.url)
        self._history = history
        self._is_migrated = self._was_migrated = False
        self._migrating = threading.Lock()
        self._readers = ThreadPoolExecutor(THREADS, f"{history}-read")
        self._writers = ThreadPoolExecutor(1 if self.is_sqlite else THREADS, f"{history}-write")
        self._chores = ThreadPoolExecutor(1, f"{history}-chores")
        self._waiting = 0

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    async def read(self, work: Callable[[sql.Connection], T]) -> T:
        return await self._submit(self._readers, self.transact, work, False, PATIENCE_SECONDS)

    async def write(self, work: Callable[[sql.Connection], T]) -> T:
        return await self._submit(self._writers, self.transact, work, True, PATIENCE_SECONDS)

    async def aside(self, chore: Callable[[], T]) -> T:
        """On a thread that no read or write waits for. It begins its own transactions."""
        return await self._submit(self._chores, chore)

    async def empty_log(self) -> bool:
        """SQLite's write-ahead log has old pages, with deleted text. False if it was in use."""
        if self._file is None:
            return True
        return await asyncio.wrap_future(self._writers.submit(self._file.checkpoint, "TRUNCATE"))

    def reuse_log(self) -> None:
        """So that the next transaction overwrites SQLite's log, and does not add to it."""
        if self._file:
            self._file.checkpoint("PASSIVE")

    def transact(
        self, work: Callable[[sql.Connection], T], writes: bool, patience: float = MIGRATION_SECONDS
    ) -> T:
        """In the caller's thread. The first transaction that can connect runs the migrations.

        So does the first to find the database gone or empty.
        `patience` is for a migration that another thread or process has begun.
        """
        try:
            if self._needs_migration():
                self._migrate(patience)
            try:
                return self._transact(work, writes)
            except DBAPIError as error:
                if not _lacks_a_table(error):
                    raise
            self._is_migrated = False
            self._migrate(patience)
            return self._transact(work, writes)
        except (DBAPIError, sqlite3.Error, OSError, sql.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise DatabaseError(f"{self}: {cause}") from None

    def now(self, connection: sql.Connection) -> float:
        """The database's clock, which replicas agree on."""
        if self.is_sqlite:
            return time.time()
        return float(connection.scalar(sql.text("SELECT extract(epoch FROM clock_timestamp())")))

    def size_of(self, text: sql.ColumnElement[Any]) -> sql.ColumnElement[int]:
        """In bytes, or in characters where SQLite may lack `octet_length`: stored JSON is ASCII."""
        return sql.func.length(text) if self.is_sqlite else sql.func.octet_length(text)

    def close(self) -> None:
        for threads in (self._readers, self._writers, self._chores):
            threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    async def _submit(self, threads: ThreadPoolExecutor, job: Callable[..., T], *given: Any) -> T:
        if self._waiting >= MAX_WAITING:
            raise DatabaseError(f"{self}: {MAX_WAITING} transactions are waiting")
        queued = threads.submit(job, *given)
        # One that has begun can't be cancelled, so a write is never reported as lost when it isn't.
        timer = asyncio.get_running_loop().call_later(QUEUE_SECONDS, queued.cancel)
        self._waiting += 1
        try:
            return await asyncio.wrap_future(queued)
        except asyncio.CancelledError:
            if cast(asyncio.Task[object], asyncio.current_task()).cancelling():
                raise
            raise DatabaseError(f"{self}: no thread was free in {QUEUE_SECONDS} s") from None
        finally:
            timer.cancel()
            self._waiting -= 1

    def _transact(self, work: Callable[[sql.Connection], T], writes: bool) -> T:
        with self._engine.connect() as connection:
            if self.is_sqlite:
                # A reader that turns writer fails at once on a busy file, where this would wait.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            else:
                if not writes:
                    connection.execution_options(isolation_level="REPEATABLE READ")
                connection.exec_driver_sql(
                    f"SET LOCAL lock_timeout = '{PATIENCE_SECONDS}s';"
                    f"SET LOCAL idle_in_transaction_session_timeout = {ABANDONED_MILLISECONDS}"
                )
            result = work(connection)
            connection.commit()
            return result

    def _needs_migration(self) -> bool:
        return not self._is_migrated or bool(self._file and self._file.has_changed())

    def _migrate(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        if not self._migrating.acquire(timeout=patience):
            raise DatabaseError(f"{self}: it was not migrated within {patience:g} s")
        try:
            if self._needs_migration():
                self._is_migrated = False
                if self._file:
                    self._file.adopt()
                    self._engine.dispose()
                left = deadline - time.monotonic()
                was_empty = self._transact(lambda c: migrate(c, self._history, left), writes=True)
                if self._file:
                    self._file.note_log()
                if was_empty and self._was_migrated:
                    logger.warning("%s has lost its %s, and begins again", self, self._history)
                self._is_migrated = self._was_migrated = True
        finally:
            self._migrating.release()


def _lacks_a_table(error: DBAPIError) -> bool:
    code = getattr(error.orig, "sqlstate", None)
    return code == _UNDEFINED_TABLE or str(error.orig).startswith("no such table")


def _sqlite(url: sql.URL, file: SqliteFile) -> sql.Engine:
    return sql.create_engine(url, creator=file.connect, pool_size=THREADS + 2, hide_parameters=True)


def _postgresql(url: sql.URL) -> sql.Engine:
    patience = {
        "connect_timeout": str(PATIENCE_SECONDS),
        "tcp_user_timeout": str(PATIENCE_SECONDS * 1000),
        "client_encoding": "utf8",
    }
    return sql.create_engine(
        url.set(drivername="postgresql+psycopg", query={**patience, **url.query}),
        connect_args={"prepare_threshold": None},  # a pooler in front may not keep them
        pool_size=2 * THREADS + 1,
        pool_pre_ping=True,
        hide_parameters=True,
    )
