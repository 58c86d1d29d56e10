"""Writes captures beside the stream log, and lets the old ones go."""

import logging
import time
import zlib
from collections.abc import Callable, Iterator

import sqlalchemy as sql

from lastword.database import DatabaseError
from lastword.database.connection import Database
from lastword.records.captures.recording import Evidence
from lastword.records.record import Record, first_id_at
from lastword.records.sink import Sink
from lastword.records.stream_log.tables import captures
from lastword.records.stream_log.tallying import DAY
from lastword.settings import Settings

MAX_WAITING_BYTES = 64 << 20
PIECE_BYTES = 256 << 10
logger = logging.getLogger(__name__)


class CaptureLog(Sink):
    batch_seconds = 0.1
    chore_seconds = 60

    def __init__(
        self, database: Database, settings: Callable[[], Settings], on_drop: Callable[[int], None]
    ) -> None:
        self.database = database
        self._settings = settings  # as they are now
        self._taken_bytes = self._settled_bytes = 0  # each has one thread that writes it
        self._prune_at = 0.0
        super().__init__(on_drop)

    def add(self, record: Record) -> None:
        if self._taken_bytes - self._settled_bytes > MAX_WAITING_BYTES:
            self._on_drop(len(record.evidence))
            return
        taken = self.taken
        super().add(record)
        self._taken_bytes += _size(record) * (self.taken - taken)

    def write(self, batch: list[Record]) -> None:
        try:
            for evidence in (evidence for record in batch for evidence in record.evidence):
                self._write(evidence)
        finally:
            self._settled_bytes += sum(map(_size, batch))

    def do_chores(self) -> None:
        if time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + self.chore_seconds
            self._try(self._prune)

    def _write(self, evidence: Evidence) -> None:
        head, packer = evidence.capture.head, zlib.compressobj(1)
        body = b"".join([*map(packer.compress, evidence.masked().lines()), packer.flush()])

        def insert(connection: sql.Connection) -> None:
            row = {"stream": head.stream, "attempt": head.attempt, "body": body}
            connection.execute(captures.insert(), row)
            self._prune(connection)

        if not self._try(insert):
            self._on_drop(1)

    def _prune(self, connection: sql.Connection) -> None:
        settings, c = self._settings(), captures.c
        cutoff = first_id_at(time.time() - settings.capture_retention_days * DAY)
        connection.execute(captures.delete().where(c.stream <= cutoff))
        newest = sql.select(c.stream, c.attempt).order_by(c.stream.desc(), c.attempt.desc())
        if last := connection.execute(newest.offset(settings.max_captures).limit(1)).first():
            older = sql.tuple_(c.stream, c.attempt) <= tuple(last)
            connection.execute(captures.delete().where(older))

    def _try(self, work: Callable[[sql.Connection], None]) -> bool:
        try:
            self.database.transact(work, True)
        except DatabaseError as error:
            logger.info("captures can't be written: %s", error)  # the stream log warns of that
            return False
        return True


def captured_attempts(connection: sql.Connection, stream: str) -> list[int]:
    query = sql.select(captures.c.attempt).where(captures.c.stream == stream)
    return list(connection.scalars(query.order_by(captures.c.attempt)))


def find_capture(connection: sql.Connection, stream: str, attempt: int | None) -> bytes | None:
    """Packed. With no attempt, the last."""
    query = sql.select(captures.c.body).where(captures.c.stream == stream)
    if attempt is not None:
        query = query.where(captures.c.attempt == attempt)
    found: bytes | None = connection.scalar(query.order_by(captures.c.attempt.desc()).limit(1))
    return found


def unpacked(body: bytes) -> Iterator[bytes]:
    unpacker = zlib.decompressobj()
    while piece := unpacker.decompress(body, PIECE_BYTES):
        body = unpacker.unconsumed_tail
        yield piece


def _size(record: Record) -> int:
    return sum(evidence.size for evidence in record.evidence)
