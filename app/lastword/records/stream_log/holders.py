"""Which fallback holds the state that a conversation has come to depend on.

A process remembers what it has relayed itself. The database has it for other workers and replicas,
and for after a restart. Both keep only digests.
"""

import asyncio
import hashlib
import logging
from collections import OrderedDict
from collections.abc import Iterable
from functools import partial
from time import monotonic

import sqlalchemy as sql

from lastword.database import DatabaseError
from lastword.database.connection import Database
from lastword.records.stream_log.tables import holders, insert_rows

MAX_REMEMBERED = 50_000
MAX_UNSTORED = 10_000
IDLE_SECONDS = 3600  # with nothing new, memory is emptied, so that requests need not be searched
PATIENCE_SECONDS = 1  # a client waits for the database no longer
logger = logging.getLogger(__name__)


class Holders:
    def __init__(self, database: Database | None) -> None:
        self._database = database
        self._known: OrderedDict[str, str] = OrderedDict()
        self._noted_at = 0.0
        self._unstored: list[tuple[str, str, str]] = []
        self._storing: asyncio.Task[None] | None = None

    @property
    def remembers_any(self) -> bool:
        if self._known and monotonic() - self._noted_at > IDLE_SECONDS:
            self._known.clear()
        return bool(self._known)

    def note(self, upstream: str, referents: Iterable[bytes], fallback: str, stream: str) -> None:
        for digest in _digests(upstream, referents):
            if self._known.get(digest) != fallback and len(self._unstored) < MAX_UNSTORED:
                self._unstored.append((digest, stream, fallback))
            self._known[digest], self._noted_at = fallback, monotonic()
        while len(self._known) > MAX_REMEMBERED:
            self._known.popitem(last=False)
        if self._database and self._unstored and self._storing is None:
            self._storing = asyncio.create_task(self._store(self._database))

    async def catch_up(self) -> None:
        """So that the next turn finds it, wherever that arrives."""
        if self._storing is not None:
            await asyncio.wait([self._storing], timeout=PATIENCE_SECONDS)

    def remembered(self, upstream: str, references: Iterable[bytes]) -> str | None:
        return next(filter(None, map(self._known.get, _digests(upstream, references))), None)

    async def stored(self, upstream: str, references: Iterable[bytes]) -> str | None:
        if self._database is None or not (digests := _digests(upstream, references)):
            return None
        query = sql.select(holders.c.fallback).where(holders.c.digest.in_(digests)).limit(1)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                found: str | None = await self._database.read(lambda c: c.scalar(query))
        except (DatabaseError, TimeoutError):
            return None
        return found

    async def _store(self, database: Database) -> None:
        try:
            while rows := self._unstored:
                self._unstored = []
                await database.write(partial(insert_rows, table=holders, rows=rows))
        except DatabaseError as error:
            logger.info("a fallback's conversation was not stored: %s", error)  # the log warns
        finally:
            self._storing = None


def _digests(upstream: str, names: Iterable[bytes]) -> list[str]:
    prefix = upstream.encode() + b"/"
    return [hashlib.blake2b(prefix + name, digest_size=16).hexdigest() for name in names]
