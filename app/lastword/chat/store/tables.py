"""The tables for sessions, as the migrations leave them. Times are Unix seconds.

JSON is kept as ASCII text, because PostgreSQL's own types refuse NUL and half a surrogate pair, and
models write both.
"""

import json
from contextlib import suppress
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from lastword.net.bodies import long_json
from lastword_harness.frontends.base import AS_ASCII
from lastword_harness.support.large_json import pieces

metadata = MetaData()
_ASKS = text("asker IS NOT NULL")


def _session() -> Column[str]:
    parent = ForeignKey("lastword_sessions.key", ondelete="CASCADE")
    return Column("session", Text, parent, primary_key=True)


sessions = Table(
    "lastword_sessions",
    metadata,
    Column("key", Text, primary_key=True),  # never used again, as an id may be after a delete
    Column("owner", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("pending", Text),
    # The latest turn. It is running while it has a lease.
    Column("turn", Text, nullable=False),
    Column("frontend", Text, nullable=False),
    Column("turn_start", Text),  # the number of messages and `pending`, before its first reply
    Column("lease_until", Double),
    Column("stop_reason", Text),  # set when someone has asked it to stop
    Column("last_event", BigInteger, nullable=False),
    Column("folded_event", BigInteger, nullable=False),  # the last in messages and pending
    Column("memory", Text),
    Column("replaced", Text),
    # The owner's id and claims, only while a reserved approval waits. Its tool runs as the owner.
    Column("asker", Text),
    Column("approvers", Text),  # the distinct rules of the calls that wait
    Column("deferred", Text),
    Column("asked_at", Double),  # since when `asker` has been set: its place in the queue
    UniqueConstraint("owner", "id", name="lastword_sessions_owner_id"),
    Index("lastword_sessions_recent", "owner", "updated_at"),
    Index("lastword_sessions_age", "updated_at"),
    Index("lastword_sessions_lease", "lease_until"),
    Index("lastword_sessions_turn", "turn"),
    Index("lastword_sessions_asking", "updated_at", sqlite_where=_ASKS, postgresql_where=_ASKS),
)
messages = Table(
    "lastword_messages",
    metadata,
    _session(),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("body", Text, nullable=False),
)
# Exchanges that are off the path. A key is JSON too, since it comes from a client's id.
branches = Table(
    "lastword_branches",
    metadata,
    _session(),
    Column("key", Text, primary_key=True),
    Column("number", Integer, nullable=False),  # in the order in which they were set aside
    Column("body", Text, nullable=False),
)
# In pieces, so that no read or write is long. Each piece repeats its file's type and size.
files = Table(
    "lastword_files",
    metadata,
    _session(),
    Column("id", Text, primary_key=True),
    Column("piece", Integer, primary_key=True, autoincrement=False),
    Column("media_type", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
# Events that are no part of a message, and that a page shows again after a reload.
notes = Table(
    "lastword_notes",
    metadata,
    _session(),
    Column("event", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, nullable=False),  # how many messages came before it
    Column("body", Text, nullable=False),
    Column("branch", Text),  # the key of its exchange, while that is off the path
)
# Recent turns' events, in batches, for as long as a client may resume.
events = Table(
    "lastword_events",
    metadata,
    _session(),
    Column("last_event", BigInteger, primary_key=True, autoincrement=False),
    Column("turn", Text, nullable=False),
    Column("batch", Text, nullable=False),
)
listeners = Table(
    "lastword_listeners",
    metadata,
    _session(),
    Column("id", Text, primary_key=True),
    Column("is_remote", Boolean, nullable=False),  # to the process that runs the turn
    Column("until", Double, nullable=False),
    Index("lastword_listeners_id", "id"),
)
turn_starts = Table(
    "lastword_turn_starts",
    metadata,
    Column("turn", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("lease_until", Double),  # of a running turn that has no session
    Index("lastword_turn_starts_owner", "owner", "at"),
)


def dump(value: Any) -> str:
    """A column's JSON, like `load` in steps if it is long, or a thread would keep the GIL."""
    return "".join(pieces(value, AS_ASCII))


def load(text: str) -> Any:
    if len(text) > long_json.STEP_BYTES:
        # What is stored must be read, even if it is past a limit on what a client may send.
        with suppress(ValueError, RecursionError, long_json.TooLongStringError):
            return long_json.load(text.encode())
    return json.loads(text)
