"""Who runs a session's turn, and who listens to it. This is all that replicas share.

A running turn holds a lease. Only its holder can write, and only until it lapses.
"""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sql
from sqlalchemy.exc import IntegrityError

from lastword.chat.store import tables
from lastword.chat.store.rows import Change, Numbered, Stored, read_events, turn_start, write_change
from lastword.chat.store.tables import listeners, sessions, turn_starts
from lastword.database.connection import Database

LISTENER_SECONDS = 3.0
# A turn that could not write must be refused before its reply begins. This lock holds up no writer.
_READY_TO_WRITE = sql.text(f"LOCK TABLE {', '.join(tables.metadata.tables)} IN ROW EXCLUSIVE MODE")


class SessionChangedError(Exception):
    """Another turn began since the session was read."""


class LeaseLostError(Exception):
    """It lapsed, or the session was deleted."""


class TooManyTurnsError(Exception):
    """Its argument names the limit."""


@dataclass(frozen=True, slots=True)
class Lease:
    key: str
    turn: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim:
    owner: str
    id: str
    agent: str
    frontend: str
    listener: str
    max_running_turns: int
    max_turns_per_minute: int


@dataclass(frozen=True, slots=True)
class News:
    """What others want of a turn."""

    stop_reason: str | None
    has_remote_listener: bool


@dataclass(frozen=True, slots=True)
class Standing:
    is_running: bool
    has_lapsed: bool = False
    listened_until: float | None = None


class Leases:
    def __init__(self, database: Database, seconds: float) -> None:
        self._database = database
        self.seconds = seconds

    async def begin(self, claim: Claim, stored: Stored | None) -> Lease:
        """Start a turn, if the session is still as `stored` and the owner is within the limits."""
        lease = Lease(stored.key if stored else secrets.token_hex(12), secrets.token_hex(12))

        def begin(connection: sql.Connection) -> None:
            now = self._database.now(connection)
            if not self._database.is_sqlite:
                connection.execute(_READY_TO_WRITE)
            self._count_turn(connection, claim, lease.turn, now)
            turn = {
                "turn": lease.turn,
                "frontend": claim.frontend,
                "turn_start": turn_start(stored.session) if stored else None,
                "lease_until": now + self.seconds,
                "updated_at": now,
            }
            if stored is None:
                _create(connection, claim, turn | {"key": lease.key, "created_at": now})
            else:
                unchanged = sessions.update().where(
                    sessions.c.key == stored.key,
                    sessions.c.turn == stored.turn,
                    sessions.c.lease_until.is_(None),
                )
                if not connection.execute(unchanged, turn).rowcount:
                    raise SessionChangedError
                events = tables.events  # a listener may still be reading the turn before
                connection.execute(
                    events.delete().where(
                        events.c.session == lease.key, events.c.turn != stored.turn
                    )
                )
                connection.execute(listeners.delete().where(listeners.c.session == lease.key))
            _add_listener(connection, lease.key, claim.listener, False, now)

        await self._database.write(begin)
        return lease

    async def begin_sessionless(self, claim: Claim) -> str:
        """Gives the turn. Its lease only counts it among its owner's."""
        turn = secrets.token_hex(12)

        def begin(connection: sql.Connection) -> None:
            now = self._database.now(connection)
            self._count_turn(connection, claim, turn, now)
            started = turn_starts.update().where(turn_starts.c.turn == turn)
            connection.execute(started, {"lease_until": now + self.seconds})

        await self._database.write(begin)
        return turn

    async def end_sessionless(self, turn: str) -> None:
        ended = turn_starts.update().where(turn_starts.c.turn == turn).values(lease_until=None)
        await self._database.write(lambda connection: connection.execute(ended))

    async def write(self, lease: Lease, change: Change) -> None:
        def write(connection: sql.Connection) -> None:
            now = self._database.now(connection)
            held = sessions.update().where(_is(lease), sessions.c.lease_until > now)
            if not connection.execute(held, {"lease_until": now + self.seconds}).rowcount:
                raise LeaseLostError
            write_change(connection, lease.key, lease.turn, change, now)

        await self._database.write(write)

    async def renew(self, turns: Collection[str], listening: Collection[str]) -> None:
        def renew(connection: sql.Connection) -> None:
            now = self._database.now(connection)
            for table in (sessions, turn_starts):
                held = table.update().where(table.c.turn.in_(turns), table.c.lease_until > now)
                connection.execute(held, {"lease_until": now + self.seconds})
            alive = listeners.update().where(listeners.c.id.in_(listening))
            connection.execute(alive, {"until": now + LISTENER_SECONDS})

        await self._database.write(renew)

    async def news(self, turns: Collection[str]) -> dict[str, News]:
        """By turn. One that is missing has lost its lease, or has ended."""

        def read(connection: sql.Connection) -> dict[str, News]:
            now = self._database.now(connection)
            remote = sql.exists().where(
                listeners.c.session == sessions.c.key,
                listeners.c.is_remote,
                listeners.c.until > now,
            )
            query = sql.select(sessions.c.turn, sessions.c.stop_reason, remote).where(
                sessions.c.turn.in_(turns), sessions.c.lease_until > now
            )
            return {turn: News(stop, heard) for turn, stop, heard in connection.execute(query)}

        return await self._database.read(read)

    async def ask_to_stop(self, lease: Lease, reason: str) -> None:
        running = sessions.update().where(_is(lease), sessions.c.lease_until.is_not(None))
        await self._database.write(lambda c: c.execute(running, {"stop_reason": reason}))

    async def watch(
        self, lease: Lease, after: int | None = None
    ) -> tuple[Standing, list[Numbered]]:
        """How a turn stands and, at the same instant, its events after an id."""

        def read(connection: sql.Connection) -> tuple[Standing, list[Numbered]]:
            now = self._database.now(connection)
            found = [] if after is None else read_events(connection, lease.key, lease.turn, after)
            until = connection.scalar(sql.select(sessions.c.lease_until).where(_is(lease)))
            if until is None:
                return Standing(is_running=False), found
            latest = sql.select(sql.func.max(listeners.c.until)).where(
                listeners.c.session == lease.key, listeners.c.until > now
            )
            return Standing(True, until <= now, connection.scalar(latest)), found

        return await self._database.read(read)

    async def join(self, lease: Lease, listener: str, is_remote: bool) -> None:
        def join(connection: sql.Connection) -> None:
            if connection.scalar(sql.select(sessions.c.key).where(_is(lease)).with_for_update()):
                _add_listener(
                    connection, lease.key, listener, is_remote, self._database.now(connection)
                )

        await self._database.write(join)

    async def leave(self, listener: str) -> None:
        gone = listeners.delete().where(listeners.c.id == listener)
        await self._database.write(lambda connection: connection.execute(gone))

    def _count_turn(self, connection: sql.Connection, claim: Claim, turn: str, now: float) -> None:
        if not self._database.is_sqlite:  # or requests sent together would all count too few
            connection.execute(
                sql.select(sql.func.pg_advisory_xact_lock(sql.func.hashtext(claim.owner)))
            )
        count = sql.select(sql.func.count())
        with_session, without = (
            count.where(table.c.owner == claim.owner, table.c.lease_until > now).scalar_subquery()
            for table in (sessions, turn_starts)
        )
        if (connection.scalar(sql.select(with_session + without)) or 0) >= claim.max_running_turns:
            raise TooManyTurnsError("max_running_turns")
        recent = count.where(turn_starts.c.owner == claim.owner, turn_starts.c.at > now - 60)
        if (connection.scalar(recent) or 0) >= claim.max_turns_per_minute:
            raise TooManyTurnsError("max_turns_per_minute")
        connection.execute(turn_starts.insert(), {"turn": turn, "owner": claim.owner, "at": now})


def _is(lease: Lease) -> sql.ColumnElement[bool]:
    return sql.and_(sessions.c.key == lease.key, sessions.c.turn == lease.turn)


def _create(connection: sql.Connection, claim: Claim, values: dict[str, object]) -> None:
    named = {"owner": claim.owner, "id": claim.id, "agent": claim.agent}
    empty = {"title": "", "last_event": 0, "folded_event": 0}
    try:
        connection.execute(sessions.insert(), values | named | empty)
    except IntegrityError:
        raise SessionChangedError from None


def _add_listener(
    connection: sql.Connection, key: str, id: str, is_remote: bool, now: float
) -> None:
    row = {"session": key, "id": id, "is_remote": is_remote, "until": now + LISTENER_SECONDS}
    connection.execute(listeners.insert(), row)
