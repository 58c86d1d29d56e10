"""Writes every record to the database, and lets the old ones go."""

import logging
import time
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from lastword.database import DatabaseError
from lastword.database.connection import Database
from lastword.records.metrics.registry import Metrics
from lastword.records.record import Record, first_id_at
from lastword.records.sink import Sink
from lastword.records.stream_log.tables import (
    SUMS,
    caller_tallies,
    earlier_requests,
    streams,
    tallies,
)
from lastword.records.stream_log.tallying import DAY, HOUR, MINUTE, Tallier, outcome_of, without_nul
from lastword.settings import Settings
from lastword_auditor.wire import SUCCESSES

PRUNE_ROWS = 2000  # in one transaction
RETRY_SECONDS = 1
logger = logging.getLogger(__name__)


def open_database(settings: Settings) -> Database:
    """On SQLite it is a file of its own, so that pruning can't hold up an agent's turn."""
    url = settings.database.get_secret_value()
    if url.startswith("sqlite:///"):
        path = Path(url.removeprefix("sqlite:///"))
        url = f"sqlite:///{path.with_stem(f'{path.stem}-streams')}"
    return Database(url, "streams", durable=False)


class StreamLog(Sink):
    batch_seconds = 0.5
    chore_seconds = MINUTE

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.database = open_database(settings)
        self._tallier = Tallier(metrics.known_model)
        self._max_age = settings.stream_retention_days * DAY
        self._max_records = settings.max_stream_records
        self._prune_at = 0.0
        self._unpruned = 0
        self._cutoff: str | None = None  # the last id to go, while pruning is under way
        self._complained_at = -float("inf")
        super().__init__(metrics.dropped_records("streams").inc)

    def close(self, patience: float = 2) -> None:
        super().close(patience)
        self.database.close()

    def write(self, batch: list[Record]) -> None:
        tallied = self._tallier.tally(batch)
        flag = int if self.database.is_sqlite else bool  # sqlite3 is slow to take a bool
        rows = [_row(record, record.id in tallied.as_other, flag) for record in batch]
        earlier = [
            (record.id, without_nul(attempt.request_id))
            for record in batch
            for attempt in record.attempts[:-1]
            if attempt.request_id
        ]

        def insert(connection: sql.Connection) -> bool:
            if _insert(connection, streams, rows):  # or an earlier try did get through
                _insert(connection, earlier_requests, earlier)
                _insert(connection, tallies, tallied.rows, _adding_up(tallies))
                _insert(
                    connection, caller_tallies, tallied.callers_rows, _adding_up(caller_tallies)
                )
            return True

        if not self._try(insert):
            time.sleep(RETRY_SECONDS)
            if not self._try(insert):
                self._on_drop(len(batch))
        self._unpruned += len(batch)

    def do_chores(self) -> None:
        """Prunes one transaction's worth, so that batches are written in between."""
        is_due = time.monotonic() >= self._prune_at or self._unpruned > self._max_records // 20
        cutoff = self._cutoff or (is_due and self._find_cutoff())
        if cutoff and self._try(lambda connection: self._prune(connection, cutoff, time.time())):
            self._cutoff = cutoff
            self._work.set()
        else:
            self._cutoff = None

    def _find_cutoff(self) -> str:
        """It walks the index of every id that stays: too slow to repeat for each transaction."""
        self._prune_at, self._unpruned = time.monotonic() + min(MINUTE, self._max_age), 0
        beyond_count = (
            sql.select(streams.c.id).order_by(streams.c.id.desc()).offset(self._max_records)
        )
        last = self._try(lambda connection: connection.scalar(beyond_count.limit(1)), writes=False)
        return max(last or "", first_id_at(time.time() - self._max_age))

    def _prune(self, connection: sql.Connection, cutoff: str, now: float) -> bool:
        oldest = sql.select(streams.c.id).where(streams.c.id <= cutoff).order_by(streams.c.id)
        partway = connection.scalar(oldest.offset(PRUNE_ROWS).limit(1))
        last = partway or cutoff
        connection.execute(streams.delete().where(streams.c.id <= last))
        connection.execute(earlier_requests.delete().where(earlier_requests.c.stream <= last))
        for span, age in ((MINUTE, min(DAY, self._max_age)), (HOUR, self._max_age)):
            for table in (tallies, caller_tallies):
                old = (table.c.span == span, table.c.start < int(max(0, now - age - span)))
                connection.execute(table.delete().where(*old))
        return partway is not None

    def _try(self, work: Callable[[sql.Connection], Any], writes: bool = True) -> Any:
        try:
            return self.database.transact(work, writes)
        except DatabaseError as error:
            if time.monotonic() > self._complained_at + MINUTE:
                self._complained_at = time.monotonic()
                logger.warning("the stream log can't be written: %s", error)
            return None


def _row(record: Record, is_other_model: bool, flag: type[int]) -> tuple[Any, ...]:
    outcome, summary = record.outcome, record.summary
    return (
        record.id,
        record.upstream,
        without_nul(record.model),
        without_nul(record.caller),
        outcome_of(record),
        without_nul(record.attempts[-1].request_id) if record.attempts else None,
        flag(outcome is not None and (outcome not in SUCCESSES or summary.rescued)),
        record.json.decode(),
        record.trace_id,
        *map(flag, (summary.left_in_silence, summary.rescued, record.silent_failures > 0)),
        flag(is_other_model),
    )


def _adding_up(table: sql.Table) -> str:
    sums = (f"{c.name} = {table.name}.{c.name} + excluded.{c.name}" for c in SUMS)
    key = ", ".join(table.primary_key.columns.keys())
    return f"ON CONFLICT ({key}) DO UPDATE SET {', '.join(sums)}"


def _insert(
    connection: sql.Connection,
    table: sql.Table,
    rows: Sequence[tuple[Any, ...]],
    on_conflict: str = "ON CONFLICT DO NOTHING",
) -> int:
    """One statement: for each row of many, this thread would take the GIL from the relay."""
    if not rows:
        return 0
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    values = ", ".join([f"({', '.join([mark] * len(table.columns))})"] * len(rows))
    statement = f"INSERT INTO {table.name} ({', '.join(table.columns.keys())}) VALUES {values}"
    flat = tuple(chain.from_iterable(rows))
    return connection.exec_driver_sql(f"{statement} {on_conflict}", flat).rowcount
