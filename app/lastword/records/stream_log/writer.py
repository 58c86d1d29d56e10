"""Writes every record to the database, and lets the old ones go."""

import logging
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from lastword.database import DatabaseError
from lastword.database.connection import Database
from lastword.database.deletion import delete_some
from lastword.records.metrics.registry import Metrics
from lastword.records.record import Record, first_id_at
from lastword.records.sink import Sink
from lastword.records.stream_log.tables import (
    SUMS,
    caller_tallies,
    earlier_requests,
    holders,
    insert_rows,
    streams,
    tallies,
)
from lastword.records.stream_log.tallying import DAY, HOUR, MINUTE, Tallier, outcome_of, without_nul
from lastword.settings import Settings
from lastword_auditor.wire import SUCCESSES

PRUNE_STEPS = 10  # between two batches. They must delete more than a batch adds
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
    name = "streams"
    batch_seconds = 0.5
    chore_seconds = MINUTE

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.database = open_database(settings)
        self._tallier = Tallier(metrics.known_model)
        self._max_age = settings.stream_retention_days * DAY
        self._max_records = settings.max_stream_records
        self._prune_at = self._complain_at = 0.0
        self._unpruned = 0
        self._pruning: Iterator[None] | None = None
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

        def insert(connection: sql.Connection) -> None:
            if insert_rows(connection, streams, rows):  # or an earlier try did get through
                insert_rows(connection, earlier_requests, earlier)
                insert_rows(connection, tallies, tallied.rows, _adding_up(tallies))
                insert_rows(
                    connection, caller_tallies, tallied.callers_rows, _adding_up(caller_tallies)
                )

        try:
            self.database.transact(insert, writes=True)
        except DatabaseError:
            time.sleep(RETRY_SECONDS)
            try:
                self.database.transact(insert, writes=True)
            except DatabaseError as error:
                self.drop(len(batch), str(error))
        self._unpruned += len(batch)

    def do_chores(self) -> None:
        """Prunes a few steps' worth, so that batches are written in between."""
        is_due = time.monotonic() >= self._prune_at or self._unpruned > self._max_records // 20
        pruning, self._pruning = self._pruning or (self._prune() if is_due else None), None
        try:
            if pruning and len(list(islice(pruning, PRUNE_STEPS))) == PRUNE_STEPS:
                self._pruning = pruning
                self._work.set()
        except DatabaseError as error:
            if time.monotonic() >= self._complain_at:
                self._complain_at = time.monotonic() + MINUTE
                logger.warning("old records could not be deleted: %s", error)

    def _prune(self) -> Iterator[None]:
        """It pauses after each step."""
        now = time.time()
        self._prune_at, self._unpruned = time.monotonic() + min(MINUTE, self._max_age), 0
        # It walks the index of every id that stays: too slow to repeat for each step.
        beyond = sql.select(streams.c.id).order_by(streams.c.id.desc()).offset(self._max_records)
        last = self.database.transact(lambda connection: connection.scalar(beyond.limit(1)), False)
        cutoff = max(last or "", first_id_at(now - self._max_age))
        old: list[tuple[sql.Table, sql.ColumnElement[bool]]] = [
            (earlier_requests, earlier_requests.c.stream <= cutoff),
            (holders, holders.c.stream <= cutoff),
            (streams, streams.c.id <= cutoff),
        ]
        for span, age in ((MINUTE, min(DAY, self._max_age)), (HOUR, self._max_age)):
            start = int(max(0, now - age - span))
            old += [
                (t, (t.c.span == span) & (t.c.start < start)) for t in (tallies, caller_tallies)
            ]
        for table, which in old:
            while not self._is_closing and delete_some(self.database, table, which):
                yield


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
        flag(record.rescuable),
    )


def _adding_up(table: sql.Table) -> str:
    sums = (f"{c.name} = {table.name}.{c.name} + excluded.{c.name}" for c in SUMS)
    key = ", ".join(table.primary_key.columns.keys())
    return f"ON CONFLICT ({key}) DO UPDATE SET {', '.join(sums)}"
