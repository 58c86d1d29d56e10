"""A session's rows, read and written inside someone else's transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sql

from lastword.chat.store import tables
from lastword.chat.store.files import write_files
from lastword.chat.store.references import NewFiles, swap_in_messages
from lastword.chat.store.tables import dump, load
from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import (
    SessionMessage,
    SurfaceLine,
    calls_of,
    files_in,
    parts_of,
    text_of,
)
from lastword_harness.frontends.base import Note
from lastword_harness.sessions.branches import Branch
from lastword_harness.sessions.open_rounds import RoundEvent, closing_results
from lastword_harness.sessions.reducer import reduce_all
from lastword_harness.sessions.session import Session, reserved_calls
from lastword_harness.sessions.transcript import going_back

MAX_TITLE_LENGTH = 80
# A client may have seen events that a dead process never stored. Its ending must come after them.
UNSTORED_EVENTS = 1 << 32
INTERRUPTED = "the turn was interrupted: the process that ran it is gone"


class Numbered(NamedTuple):
    id: int
    event: events.Event


@dataclass(frozen=True, slots=True, kw_only=True)
class Stored:
    key: str
    agent: str
    title: str
    created_at: float
    updated_at: float
    session: Session
    notes: list[Note]
    turn: str
    frontend: str
    is_running: bool
    turn_start: Session  # as it was before the latest turn's first reply, while that turn runs
    last_event: int
    folded_event: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """What a turn has added since it last wrote."""

    events: Sequence[Numbered]
    notes: Sequence[tuple[int, Note]] = ()  # each with its event's id
    files: NewFiles = field(default_factory=NewFiles)
    # None if the events only extend a draft, or answer some calls of the pending round. Its first
    # `kept` messages are stored already.
    session: Session | None = None
    kept: int = 0
    opens_turn: bool = False
    moves_branches: bool = False
    asker: dict[str, Any] | None = None  # the owner, who is stored while a call waits for others
    ends_turn: bool = False


def read_session(connection: sql.Connection, row: sql.Row[Any]) -> Stored:
    bodies = sql.select(tables.messages.c.body).where(tables.messages.c.session == row.key)
    found = connection.scalars(bodies.order_by(tables.messages.c.position))
    messages = [load(body) for body in found]
    session = with_rounds(Session(id=row.id, messages=messages), row)
    if row.memory:
        session["memory"] = load(row.memory)
    if branches := _read_branches(connection, row.key):
        session["branches"] = branches
    if row.replaced:
        session["replaced"] = load(row.replaced)
    notes, folded = _read_notes(connection, row.key, session), row.folded_event
    if row.pending and folded < row.last_event:
        later = read_events(connection, row.key, row.turn, folded)
        if answers := [each for each in later if isinstance(each.event, RoundEvent)]:
            session, folded = reduce_all(session, (e for _, e in answers)), answers[-1].id
    return Stored(
        key=row.key,
        agent=row.agent,
        title=row.title,
        created_at=row.created_at,
        updated_at=row.updated_at,
        session=session,
        notes=notes,
        turn=row.turn,
        frontend=row.frontend,
        is_running=row.lease_until is not None,
        turn_start=_at_turn_start(session, *load(row.turn_start)) if row.turn_start else session,
        last_event=row.last_event,
        folded_event=folded,
    )


def with_rounds(session: Session, row: Any) -> Session:
    if row.pending:
        session["pending"] = load(row.pending)
    if row.deferred:
        session["deferred"] = load(row.deferred)
    return session


def write_change(
    connection: sql.Connection, key: str, turn: str, change: Change, now: float
) -> None:
    """It replaces what it overlaps, so a write whose fate was never learnt can be made again."""
    first, last = change.events[0].id, change.events[-1].id
    batch = [[id, events.to_json(event, snapshot=False)] for id, event in change.events]
    _delete(connection, tables.events, key, tables.events.c.last_event >= first)
    row = {"session": key, "last_event": last, "turn": turn, "batch": dump(batch)}
    connection.execute(tables.events.insert(), row)
    write_files(connection, key, change.files)

    values: dict[str, Any] = {"last_event": last, "updated_at": now}
    if (session := change.session) is not None:
        _write_messages(connection, key, session, change)
        values |= {"folded_event": last, **_asking(session, change.asker, now)}
        for name in ("pending", "deferred", "memory", "replaced"):
            values[name] = dump(value) if (value := session.get(name)) else None
        if change.kept == 0 and session["messages"]:
            values["title"] = _title(session["messages"][0])
        if change.opens_turn:
            values["turn_start"] = turn_start(session)
    _write_notes(connection, key, change)
    if session is not None and change.moves_branches:
        _write_branches(connection, key, session.get("branches", {}))
    if change.ends_turn:
        values |= {"lease_until": None, "stop_reason": None, "turn_start": None}
    connection.execute(tables.sessions.update().where(tables.sessions.c.key == key).values(values))


def move_files(connection: sql.Connection, key: str, position: int) -> None:
    """Out of a message that was written in format 0001."""
    owning = sql.select(tables.sessions.c.key).where(tables.sessions.c.key == key)
    connection.execute(owning.with_for_update())  # as a turn does before it writes
    table, new = tables.messages, NewFiles()
    which = (table.c.session == key, table.c.position == position)
    if body := connection.scalar(sql.select(table.c.body).where(*which)):
        [message] = swap_in_messages([load(body)], new.take)
        write_files(connection, key, new)
        connection.execute(table.update().where(*which), {"body": dump(message)})


def close_interrupted(connection: sql.Connection, stored: Stored, now: float) -> None:
    """End a turn whose lease has lapsed. Its calls get error results, and are not run again."""
    error = events.Error(INTERRUPTED, Outcome.ERROR)
    closing: list[events.Event] = [events.Discard(), *closing_results(stored.session)]
    failed = reduce_all(stored.session, closing)
    ending = [*going_back(failed), error]
    first, session = stored.last_event + UNSTORED_EVENTS, reduce_all(failed, ending)
    numbered = [Numbered(*pair) for pair in enumerate([*closing, *ending], first)]
    change = Change(
        events=numbered,
        notes=[(numbered[-1].id, Note(len(failed["messages"]), events.to_json(error)))],
        session=session,
        kept=count_unchanged(stored.session, session),
        moves_branches=True,
        ends_turn=True,
    )
    write_change(connection, stored.key, stored.turn, change, now)


def read_events(connection: sql.Connection, key: str, turn: str, after: int) -> list[Numbered]:
    table = tables.events
    batches = sql.select(table.c.batch).where(
        table.c.session == key, table.c.turn == turn, table.c.last_event > after
    )
    return [
        Numbered(id, event)
        for batch in connection.scalars(batches.order_by(table.c.last_event))
        for id, data in load(batch)
        if id > after and (event := events.from_json(data))
    ]


def first_id(batch: str) -> int:
    return int(load(batch)[0][0])


def turn_start(session: Session) -> str:
    return dump([len(session["messages"]), session.get("pending")])


def count_unchanged(old: Session, new: Session) -> int:
    """Of the first messages. `reduce` keeps the very objects that it does not change."""
    pairs = list(zip(old["messages"], new["messages"], strict=False))
    return next((at for at, (before, now) in enumerate(pairs) if before is not now), len(pairs))


def _write_messages(connection: sql.Connection, key: str, session: Session, change: Change) -> None:
    _delete(connection, tables.messages, key, tables.messages.c.position >= change.kept)
    new = enumerate(session["messages"][change.kept :], change.kept)
    if rows := [{"session": key, "position": at, "body": dump(message)} for at, message in new]:
        connection.execute(tables.messages.insert(), rows)


def _write_notes(connection: sql.Connection, key: str, change: Change) -> None:
    if change.notes:
        _delete(connection, tables.notes, key, tables.notes.c.event >= change.notes[0][0])
        rows = [
            {"session": key, "event": id, "position": note.position, "body": dump(note.event)}
            for id, note in change.notes
        ]
        connection.execute(tables.notes.insert(), rows)


def _delete(connection: sql.Connection, table: sql.Table, key: str, which: Any) -> None:
    connection.execute(table.delete().where(table.c.session == key, which))


def _asking(session: Session, asker: dict[str, Any] | None, now: float) -> dict[str, Any]:
    if not (rules := {dump(rule): rule for _, rule in reserved_calls(session)}):
        return {"asker": None, "approvers": None, "asked_at": None}
    since = sql.func.coalesce(tables.sessions.c.asked_at, now)
    asking = {"approvers": dump([*rules.values()]), "asked_at": since}
    return asking | {"asker": dump(asker)} if asker else asking


def _read_notes(connection: sql.Connection, key: str, session: Session) -> list[Note]:
    """Those of the path. Format 0005 kept tools' surfaces as notes, which go into their rounds."""
    noted = tables.notes.select().where(tables.notes.c.session == key)
    path = [
        *session["messages"],
        *([session["pending"]["message"]] if "pending" in session else ()),
    ]
    notes: list[Note] = []
    lines: dict[int, list[SurfaceLine]] = {}  # by their message's `id`
    for row in connection.execute(noted.order_by(tables.notes.c.event)):
        event, at, messages = load(row.body), row.position, path
        if row.branch and (branch := session.get("branches", {}).get(load(row.branch))):
            at, messages = at - branch["at"], branch["messages"]
        if event["type"] == "surface" and at < len(messages) and calls_of(parts_of(messages[at])):
            own = lines.setdefault(id(messages[at]), [])
            own.append(SurfaceLine(surfaceId=event["surfaceId"], line=event["line"]))
            messages[at].setdefault("surfaces", own)  # unless it has been written with them since
        elif not row.branch:
            notes.append(Note(at, event))
    return notes


def _at_turn_start(session: Session, count: int, pending: Any) -> Session:
    start = Session(id=session["id"], messages=session["messages"][:count])
    if pending:
        start["pending"] = pending
    if deferred := [round for round in session.get("deferred", ()) if round["at"] < count]:
        start["deferred"] = deferred
    # A replay has the calls of the branches that this turn's message replaced.
    asked = count - any(message["role"] == "user" for message in start["messages"][-1:])
    if older := {k: b for k, b in session.get("branches", {}).items() if b["at"] < asked}:
        start["branches"] = older
    return start


def _title(message: SessionMessage) -> str:
    names = (file.get("name", "") for file in files_in([message])[:MAX_TITLE_LENGTH])
    text = text_of(parts_of(message)).strip() or ", ".join(filter(None, names))
    words = " ".join(text[: 4 * MAX_TITLE_LENGTH].replace("\0", " ").split())
    return words[:MAX_TITLE_LENGTH].encode(errors="replace").decode()


def _read_branches(connection: sql.Connection, session: str) -> dict[str, Branch]:
    branches = tables.branches
    query = sql.select(branches.c.key, branches.c.body).where(branches.c.session == session)
    rows = connection.execute(query.order_by(branches.c.number))
    return {load(key): load(body) for key, body in rows}


def _write_branches(connection: sql.Connection, session: str, now: dict[str, Branch]) -> None:
    """An exchange takes its notes along, as it leaves the path and comes back.

    A branch does not change while it is one, so only those that came or went are written.
    """
    branches, notes = tables.branches, tables.notes
    query = sql.select(branches.c.key, branches.c.number).where(branches.c.session == session)
    stored = {row.key: row.number for row in connection.execute(query)}
    wanted = {dump(key): branch for key, branch in now.items()}
    own_notes = notes.update().where(notes.c.session == session)
    new = (key for key in wanted if key not in stored)
    for number, key in enumerate(new, max(stored.values(), default=0) + 1):
        branch = wanted[key]
        row = {"session": session, "key": key, "number": number, "body": dump(branch)}
        connection.execute(branches.insert(), row)
        its = notes.c.position.between(branch["at"] + 1, branch["at"] + len(branch["messages"]))
        connection.execute(own_notes.where(notes.c.branch.is_(None), its), {"branch": key})
    for key in stored.keys() - wanted.keys():
        named = (branches.c.session == session, branches.c.key == key)
        connection.execute(branches.delete().where(*named))
        connection.execute(own_notes.where(notes.c.branch == key), {"branch": None})
