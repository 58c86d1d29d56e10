"""A database. Each transaction is one plain function, run off the event loop."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError

from lastword.database import DatabaseError
from lastword.database.migrate import migrate

T = TypeVar("T")

THREADS = 4  # for reads, and as many for writes where the database takes several at once
MAX_WAITING = 10_000  # transactions
PATIENCE_SECONDS = 10  # for a connection, or for a lock
MIGRATION_SECONDS = 600  # at start, for another process's migration
CHECKPOINT_SECONDS = 0.2  # for readers
QUEUE_SECONDS = 15  # for a thread
ABANDONED_MILLISECONDS = 30_000  # or a replica that vanished would hold its locks for hours


class Database:
    def __init__(self, url: str, history: str, durable: bool = True) -> None:
        """`history` names its folder of migrations."""
        self.url = sql.make_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._engine = _sqlite(self.url, durable) if self.is_sqlite else _postgresql(self.url)
        self._history = history
        self._is_migrated = False
        self._migrating = threading.Lock()
        self._readers = ThreadPoolExecutor(THREADS, f"{history}-read")
        self._writers = ThreadPoolExecutor(1 if self.is_sqlite else THREADS, f"{history}-write")
        self._waiting = 0

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    async def read(self, work: Callable[[sql.Connection], T]) -> T:
        return await self._submit(self._readers, work, writes=False)

    async def write(self, work: Callable[[sql.Connection], T]) -> T:
        return await self._submit(self._writers, work, writes=True)

    async def empty_log(self) -> bool:
        """SQLite's write-ahead log has old pages, with deleted text. False if it was in use."""

        def checkpoint() -> bool:
            # It holds up writers while it waits, so it has a connection with little patience.
            path = self.url.database or ""
            with suppress(sqlite3.Error), closing(sqlite3.connect(path, CHECKPOINT_SECONDS)) as own:
                return not own.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            return False

        return not self.is_sqlite or await asyncio.wrap_future(self._writers.submit(checkpoint))

    def transact(
        self, work: Callable[[sql.Connection], T], writes: bool, patience: float = MIGRATION_SECONDS
    ) -> T:
        """In the caller's thread. The first transaction that can connect runs the migrations.

        `patience` is for a migration that another thread or process has begun.
        """
        try:
            if not self._is_migrated:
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

    def size_of(self, text: sql.ColumnElement[str]) -> sql.ColumnElement[int]:
        """In bytes, or in characters where SQLite may lack `octet_length`: stored JSON is ASCII."""
        return sql.func.length(text) if self.is_sqlite else sql.func.octet_length(text)

    def close(self) -> None:
        for threads in (self._readers, self._writers):
            threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    async def _submit(
        self, threads: ThreadPoolExecutor, work: Callable[[sql.Connection], T], writes: bool
    ) -> T:
        if self._waiting >= MAX_WAITING:
            raise DatabaseError(f"{self}: {MAX_WAITING} transactions are waiting")
        queued = threads.submit(self.transact, work, writes, PATIENCE_SECONDS)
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

    def _migrate(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        if not self._migrating.acquire(timeout=patience):
            raise DatabaseError(f"{self}: it was not migrated within {patience:g} s")
        try:
            if not self._is_migrated:
                if self.is_sqlite:
                    _create_private(Path(self.url.database or ""))
                left = deadline - time.monotonic()
                self._transact(lambda c: migrate(c, self._history, left), writes=True)
                self._is_migrated = True
        finally:
            self._migrating.release()


def _sqlite(url: sql.URL, durable: bool) -> sql.Engine:
    engine = sql.create_engine(
        url,
        connect_args={"timeout": PATIENCE_SECONDS, "isolation_level": None},
        pool_size=THREADS + 2,
        hide_parameters=True,
    )

    @sql.event.listens_for(engine, "connect")
    def prepare(connection: sqlite3.Connection, _: Any) -> None:
        _use_write_ahead_log(connection)
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")  # or deleted text stays in free pages

    return engine


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """This one statement does not wait for a lock, which processes that start together hold."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _create_private(path: Path) -> None:
    """Conversations are not for the machine's other users."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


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
