"""A session's files. Each is stored once, whichever messages name it, and goes with its session."""

import base64
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import sqlalchemy as sql

from lastword.chat.store.references import PIECE_BYTES, NewFiles, Reference
from lastword.chat.store.tables import files, sessions
from lastword.database import DatabaseError
from lastword.database.connection import Database

BATCH_FILES = 200  # in one query


def write_files(connection: sql.Connection, key: str, new: NewFiles) -> None:
    # Only the dialect in use, since PostgreSQL's takes 3 MB.
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert
    rows = [
        {"session": key, "piece": number, "data": data, **file._asdict()}
        for file, pieces in new.items()
        for number, data in enumerate(pieces)
    ]
    if rows:
        connection.execute(insert(files).on_conflict_do_nothing(), rows)


@dataclass(frozen=True, slots=True)
class SessionFiles:
    database: Database
    owner: str
    session_id: str

    async def find(self, id: str) -> Reference | None:
        query = self._select([id], files.c.id, files.c.size, files.c.media_type).limit(1)
        row = await self.database.read(lambda connection: connection.execute(query).first())
        return Reference._make(row) if row else None

    async def pieces(self, file: Reference) -> AsyncIterator[bytes]:
        """Each is read when it is wanted, so a slow reader holds no memory and no transaction."""
        for number, _ in enumerate(range(0, file.size, PIECE_BYTES)):
            yield await self._piece(file, number)

    async def in_base64(self, wanted: Iterable[Reference]) -> AsyncIterator[tuple[bytes, bool]]:
        """Their pieces, each with whether its file ends there. Small files are read together."""
        for batch in _batches(wanted):
            if len(batch) > 1:
                found = await self.database.read(partial(self._payloads, batch))
                for file in batch:
                    yield "".join(found[file]).encode(), True
                continue
            left = batch[0].size
            async for piece in self.pieces(batch[0]):
                yield base64.b64encode(piece), not (left := left - len(piece))

    async def data_urls(self, wanted: Collection[Reference]) -> dict[Reference, str]:
        def read(connection: sql.Connection) -> dict[Reference, str]:
            found = (self._payloads(batch, connection) for batch in _batches(wanted))
            return {file: file.data_url(each[file]) for each in found for file in each}

        return await self.database.read(read)

    def _payloads(
        self, batch: Sequence[Reference], connection: sql.Connection
    ) -> dict[Reference, list[str]]:
        found: dict[str, list[str]] = {file.id: [] for file in batch}
        query = self._select(list(found), files.c.id, files.c.data).order_by(files.c.piece)
        for row in connection.execute(query):
            found[row.id].append(base64.b64encode(row.data).decode())
        if not all(found.values()):
            raise self._gone()
        return {file: found[file.id] for file in batch}

    async def _piece(self, file: Reference, number: int) -> bytes:
        query = self._select([file.id], files.c.data).where(files.c.piece == number)
        piece: bytes | None = await self.database.read(lambda connection: connection.scalar(query))
        if piece is None:
            raise self._gone()
        return piece

    def _select(self, ids: Sequence[str], *columns: Any) -> sql.Select[Any]:
        named = (sessions.c.owner == self.owner, sessions.c.id == self.session_id)
        return sql.select(*columns).join_from(files, sessions).where(*named, files.c.id.in_(ids))

    def _gone(self) -> DatabaseError:
        return DatabaseError(f"{self.database}: a file has gone with its session")


def _batches(wanted: Iterable[Reference]) -> Iterator[list[Reference]]:
    """Each is one file, or several that are no larger than a piece together."""
    batch: list[Reference] = []
    size = 0
    for file in wanted:
        if batch and (size + file.size > PIECE_BYTES or len(batch) == BATCH_FILES):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch
