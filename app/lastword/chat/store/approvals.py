"""The sessions, of any owner, that wait for an approval which is reserved for others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sql

from lastword.chat.store.rows import with_rounds
from lastword.chat.store.tables import load, sessions
from lastword.database.connection import Database
from lastword_harness import Session

_WAITS = sessions.c.asker.is_not(None)


class Entry(NamedTuple):
    key: str
    since: float
    size: int  # the bytes that `read_waiting` would read


@dataclass(frozen=True, slots=True)
class Waiting:
    key: str
    agent: str
    title: str
    since: float
    asker: dict[str, Any]  # the owner's `id` and `claims`, as they were then
    round: Session  # it has only the open rounds


async def waiting_for(
    database: Database,
    meets: Callable[[Mapping[str, Any]], bool],
    *,
    not_of: str | None,
    after: float = 0,
    limit: int = 1,
    key: str | None = None,
) -> list[Entry]:
    """Those whose rule someone `meets`, oldest first, but for those of the owner `not_of`.

    Anyone may ask, so no round is loaded.
    """
    c = sessions.c
    which = sql.and_(_WAITS, c.asked_at > after, sql.true() if key is None else c.key == key)
    which &= sql.true() if not_of is None else c.owner != not_of
    size = database.size_of(c.asker)
    for rounds in (c.pending, c.deferred):
        size += sql.func.coalesce(database.size_of(rounds), 0)

    def read(connection: sql.Connection) -> list[Entry]:
        kinds = connection.scalars(sql.select(c.approvers).where(which).distinct())
        met = [rules for rules in kinds if any(map(meets, load(rules)))]
        query = sql.select(c.key, c.asked_at, size)
        query = query.where(which, c.approvers.in_(met)).order_by(c.asked_at).limit(limit)
        return [Entry(*row) for row in connection.execute(query)]

    return await database.read(read)


async def read_waiting(database: Database, entries: Sequence[Entry]) -> list[Waiting]:
    """Those of them that still wait."""
    c = sessions.c
    query = sql.select(c.key, c.agent, c.title, c.asked_at, c.asker, c.id, c.pending, c.deferred)
    query = query.where(_WAITS, c.key.in_([entry.key for entry in entries])).order_by(c.asked_at)

    def read(connection: sql.Connection) -> list[Waiting]:
        return [
            Waiting(
                row.key,
                row.agent,
                row.title,
                row.asked_at,
                load(row.asker),
                with_rounds(Session(id=row.id, messages=[]), row),
            )
            for row in connection.execute(query)
        ]

    return await database.read(read) if entries else []
