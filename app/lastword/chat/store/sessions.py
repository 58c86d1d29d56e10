"""Sessions, by owner and id: read, list, delete, and let the old ones go."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sql

from lastword.chat.store import tables
from lastword.chat.store.leases import Lease
from lastword.chat.store.references import with_data_inside
from lastword.chat.store.rows import Stored, close_interrupted, first_id, move_files, read_session
from lastword.chat.store.tables import sessions
from lastword.database.connection import Database
from lastword.database.deletion import delete_some

RESUME_SECONDS = 600  # for which a turn's events outlast it
SWEEP_ROWS = 50  # in one transaction
# The owner of sessions that are gone for everyone, while their rows are deleted bit by bit.
_NOBODY = "deleted"
_PARTS = [table for table in tables.metadata.tables.values() if table.foreign_keys]
logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ListedSession:
    id: str
    agent: str
    title: str
    created_at: float
    updated_at: float
    running: bool
    waiting: bool


class Sessions:
    def __init__(self, database: Database, on_interrupted: Callable[[str], None]) -> None:
        self.database = database
        self._on_interrupted = on_interrupted
        self._has_deleted = True  # what the log may still hold. An earlier process may have

    async def load(self, owner: str, id: str) -> Stored | None:
        """Whoever finds a turn whose lease has lapsed closes it. Files in messages move out."""
        named = sql.and_(sessions.c.owner == owner, sessions.c.id == id)

        def read(connection: sql.Connection) -> tuple[Stored | None, bool, list[int]]:
            if (row := connection.execute(sessions.select().where(named)).first()) is None:
                return None, False, []
            until = row.lease_until
            lapsed = until is not None and until <= self.database.now(connection)
            stored = read_session(connection, row)
            return stored, lapsed, with_data_inside(stored.session["messages"])

        stored, lapsed, unmoved = await self.database.read(read)
        if stored is None or not (lapsed or unmoved):
            return stored
        if lapsed:
            await self.close_lapsed(stored.key)
        for position in unmoved:
            await self.database.write(partial(move_files, key=stored.key, position=position))
        return (await self.database.read(read))[0]

    async def latest_turn(self, owner: str, id: str) -> tuple[Lease, bool] | None:
        """And whether it runs. For those who need no messages, which may be huge."""

        def read(connection: sql.Connection) -> tuple[Lease, bool] | None:
            c, now = sessions.c, self.database.now(connection)
            query = sql.select(c.key, c.turn, c.lease_until).where(c.owner == owner, c.id == id)
            row = connection.execute(query).first()
            return (Lease(row.key, row.turn), (row.lease_until or 0) > now) if row else None

        return await self.database.read(read)

    async def size(self, owner: str, id: str) -> int:
        """The bytes that `load` would read."""
        size_of = self.database.size_of
        size: sql.ColumnElement[int] = sql.func.coalesce(size_of(sessions.c.pending), 0)
        size += sql.func.coalesce(size_of(sessions.c.deferred), 0)
        for table in (tables.messages, tables.branches, tables.notes):
            total = sql.select(sql.func.coalesce(sql.func.sum(size_of(table.c.body)), 0))
            size += total.where(table.c.session == sessions.c.key).scalar_subquery()
        query = sql.select(size).where(sessions.c.owner == owner, sessions.c.id == id)
        return await self.database.read(lambda connection: connection.scalar(query) or 0)

    async def turn_after(self, stored: Stored, event: int) -> str | None:
        """The turn that has what followed an event, or None if that is no longer kept."""
        if event >= stored.last_event:
            return stored.turn

        def read(connection: sql.Connection) -> str | None:
            c = tables.events.c
            kept = sql.select(c.turn, c.batch).where(c.session == stored.key).order_by(c.last_event)
            oldest = connection.execute(kept.limit(1)).first()
            if oldest is None or first_id(oldest.batch) > event + 1:
                return None
            turn: str | None = connection.scalar(kept.where(c.last_event > event).limit(1))
            return turn

        return await self.database.read(read)

    async def recent(self, owner: str, limit: int, before: float | None) -> list[ListedSession]:
        """The most recently used first."""

        def read(connection: sql.Connection) -> list[ListedSession]:
            c, now = sessions.c, self.database.now(connection)
            is_running = sql.func.coalesce(c.lease_until, 0) > now
            states = is_running, (c.pending.is_not(None) | c.deferred.is_not(None)) & ~is_running
            query = sql.select(c.id, c.agent, c.title, c.created_at, c.updated_at, *states)
            query = query.where(
                c.owner == owner, sql.true() if before is None else c.updated_at < before
            )
            rows = connection.execute(query.order_by(c.updated_at.desc()).limit(limit))
            return [ListedSession(*row) for row in rows]

        return await self.database.read(read)

    async def delete(self, owner: str, id: str) -> bool:
        named = _disown().where(sessions.c.owner == owner, sessions.c.id == id)
        key = await self.database.write(lambda c: c.scalar(named.returning(sessions.c.key)))
        if key is not None:
            await self._purge(sessions.c.key == key)
        await self._erase()
        return key is not None

    async def close_lapsed(self, key: str | None = None) -> None:
        which = sql.true() if key is None else sessions.c.key == key

        def close(connection: sql.Connection) -> list[str]:
            now = self.database.now(connection)
            lapsed = (
                sessions.select()
                .where(which, sessions.c.lease_until <= now)
                .order_by(sessions.c.key)
            )
            rows = connection.execute(lapsed.limit(SWEEP_ROWS).with_for_update()).all()
            for row in rows:
                # Each at a time of its own, because the list's pages are cut by time.
                now = self.database.now(connection)
                close_interrupted(connection, read_session(connection, row), now)
            return [row.agent for row in rows]

        for agent in await self.database.write(close):
            self._on_interrupted(agent)

    async def sweep(self, retention: float | None) -> None:
        """Any replica may do this at any time."""
        await self.close_lapsed()
        await self._purge(sessions.c.owner == _NOBODY)  # a deletion may have been cut short
        await self._forget_what_turns_needed()
        while retention and await self.database.write(lambda c: self._expire(c, retention)):
            await self._purge(sessions.c.owner == _NOBODY)
        await self._erase()

    async def _purge(self, which: sql.ColumnElement[bool]) -> None:
        keys = sql.select(sessions.c.key).where(which)
        if await self.database.read(lambda connection: connection.scalar(keys.limit(1))):
            for part in _PARTS:
                await self._delete(part, part.c.session.in_(keys))
            await self._delete(sessions, which)
            self._has_deleted = True

    async def _delete(self, table: sql.Table, which: sql.ColumnElement[bool]) -> None:
        while await self.database.aside(partial(delete_some, self.database, table, which)):
            pass

    async def _erase(self) -> None:
        """If a reader is in the way, the next sweep does it."""
        if self._has_deleted:
            self._has_deleted = False
            if not await self.database.empty_log():
                self._has_deleted = True

    async def _forget_what_turns_needed(self) -> None:
        now, events = await self.database.read(self.database.now), tables.events
        resumable = sql.exists().where(
            sessions.c.key == events.c.session,
            sessions.c.lease_until.is_not(None) | (sessions.c.updated_at > now - RESUME_SECONDS),
        )
        await self._delete(events, ~resumable)
        await self._delete(tables.listeners, tables.listeners.c.until < now - 60)
        starts = tables.turn_starts
        last_alive = sql.func.coalesce(starts.c.lease_until, starts.c.at)
        await self._delete(starts, last_alive < now - 60)

    def _expire(self, connection: sql.Connection, retention: float) -> int:
        old = sql.and_(
            sessions.c.updated_at < self.database.now(connection) - retention,
            sessions.c.owner != _NOBODY,
            sessions.c.lease_until.is_(None),
            sessions.c.asker.is_(None),  # an approver has yet to decide its call
        )
        some = sql.select(sessions.c.key).where(old).limit(SWEEP_ROWS)
        deleted = _disown().where(sessions.c.key.in_(some), old)
        # Not `IS NOT NULL`, which SQLite 3.40 takes for true here.
        sizes = connection.scalars(deleted.returning(self.database.size_of(sessions.c.pending)))
        waited = list(map(bool, sizes))
        if any(waited):
            logger.warning(
                "%d old sessions were deleted as they waited for their user", sum(waited)
            )
        return len(waited)


def _disown() -> sql.Update:
    """No owner, turn or approver finds such a session, and its id is free again."""
    idle = {"turn": "", "lease_until": None, "asker": None}
    return sessions.update().values(owner=_NOBODY, id=sessions.c.key, **idle)
