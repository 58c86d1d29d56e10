"""Writes captures beside the stream log, and lets the old ones go."""

import logging
import time
import zlib
from collections.abc import Callable, Iterator

import sqlalchemy as sql

from lastword.database import DatabaseError
from lastword.database.connection import Database
from lastword.database.deletion import delete_some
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
    name = "captures"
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
            self.drop(len(record.evidence), f"{MAX_WAITING_BYTES >> 20} MiB were waiting")
            return
        taken = self.taken
        super().add(record)
        self._taken_bytes += _size(record) * (self.taken - taken)

    def write(self, batch: list[Record]) -> None:
        try:
            for evidence in (evidence for record in batch for evidence in record.evidence):
                self._write(evidence)
            self._prune()
        finally:
            self._settled_bytes += sum(map(_size, batch))

    def do_chores(self) -> None:
        if time.monotonic() >= self._prune_at:
            self._prune()

    def _write(self, evidence: Evidence) -> None:
        head, packer = evidence.capture.head, zlib.compressobj(1)
        body = b"".join([*map(packer.compress, evidence.masked().lines()), packer.flush()])
        row = {"stream": head.stream, "attempt": head.attempt, "body": body}
        try:
            self.database.transact(lambda c: c.execute(captures.insert(), row), writes=True)
        except DatabaseError as error:
            self.drop(1, str(error))

    def _prune(self) -> None:
        self._prune_at = time.monotonic() + self.chore_seconds
        settings, c = self._settings(), captures.c
        old = c.stream <= first_id_at(time.time() - settings.capture_retention_days * DAY)
        newest = sql.select(c.stream, c.attempt).order_by(c.stream.desc(), c.attempt.desc())
        beyond = newest.offset(settings.max_captures).limit(1)
        try:
            if last := self.database.transact(lambda c: c.execute(beyond).first(), writes=False):
                old |= sql.tuple_(c.stream, c.attempt) <= tuple(last)
            while not self._is_closing and delete_some(self.database, captures, old):
                pass
        except DatabaseError as error:
            logger.info("old captures could not be deleted: %s", error)  # the stream log warns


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
    return sum(evidence.size + evidence.secrets.size for evidence in record.evidence)
