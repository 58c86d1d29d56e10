"""The store, on SQLite and on PostgreSQL: its migrations, its format, its leases."""

import asyncio
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from lastword.chat.store import tables
from lastword.chat.store.leases import (
    Claim,
    Lease,
    LeaseLostError,
    Leases,
    SessionChangedError,
    TooManyTurnsError,
)
from lastword.chat.store.references import PIECE_BYTES
from lastword.chat.store.rows import Change, Numbered
from lastword.chat.store.sessions import Sessions
from lastword.cli import preflight
from lastword.database import DatabaseError
from lastword.database.connection import Database
from lastword.settings import SettingsError, load_settings
from lastword_harness import create_session, events, reduce
from lastword_harness.sessions.session import awaits_approval, check_session

VERSIONS = "lastword_sessions_version"
HELLO = events.Message("Hello", "m1")
OPENING = Change(events=[Numbered(1, HELLO)], session=reduce(create_session("s"), HELLO))
ENDING = Change(events=[Numbered(2, events.Error("It failed."))], ends_turn=True)
MIGRATE = """
import sys, alembic.command
from lastword.database.connection import Database
database = Database(sys.argv[1], "sessions")
print(flush=True)
sys.stdin.read()
database.transact(lambda connection: None, writes=False)
"""


@pytest.fixture
def database(url):
    with closing(Database(url, "sessions")) as database:
        yield database


@pytest.fixture
def interrupted():
    return []


@pytest.fixture
def sessions(database, interrupted):
    return Sessions(database, interrupted.append)


@pytest.fixture
def leases(database):
    return Leases(database, 600)


def claim(id="s", owner="ann", running=100, per_minute=100):
    names = {"owner": owner, "id": id, "agent": "default", "frontend": "events", "listener": "l"}
    return Claim(**names, max_running_turns=running, max_turns_per_minute=per_minute)


def execute(database, statement):
    database.transact(lambda connection: connection.execute(statement), writes=True)


def lapse(database):
    execute(database, tables.sessions.update().values(lease_until=1))


def rows(database, table):
    return database.transact(lambda c: c.execute(table.select()).all(), writes=False)


async def kinds_of_result(*work):
    return [type(result) for result in await asyncio.gather(*work, return_exceptions=True)]


@pytest.mark.slow
def test_processes_that_start_together_leave_the_declared_tables(url, database):
    command, pipe = [sys.executable, "-c", MIGRATE, url], subprocess.PIPE
    processes = [subprocess.Popen(command, stdin=pipe, stdout=pipe) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
        process.stdout.close()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 3

    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": VERSIONS})
        return compare_metadata(context, tables.metadata)

    assert database.transact(differences, writes=False) == []


def test_a_newer_database_is_refused_at_start(url, database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    execute(database, sql.text(f"UPDATE {VERSIONS} SET version_num = '9999'"))
    settings = load_settings({"database": url, "model": "openai/m"}, {})
    with pytest.raises(SettingsError, match=r"format 9999, from a newer Lastword.*upgrade"):
        preflight.prepare(settings)


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text(text := "Some notes.\n" * 50)
    database = Database(f"sqlite:///{path}", "sessions")
    with closing(database), pytest.raises(DatabaseError, match=r"notes\.txt: file is not a"):
        database.transact(lambda connection: None, writes=False)
    assert path.read_text() == text


async def test_format_0001_opens_whole(url, sessions):
    engine = sql.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    dump = Path(__file__).with_name("sessions_format_0001.sql").read_text("utf-8")
    with engine.begin() as connection:
        for statement in dump.split(";\n")[:-1]:
            connection.exec_driver_sql(statement)
    engine.dispose()

    talked = await sessions.load("operator", "talked")
    check_session(talked.session)
    asked, call, result, answer, unanswered = talked.session["messages"]
    assert asked["content"] == [
        {"type": "text", "text": "Where is order 7? 😀\0"},
        {"type": "image", "url": "https://example.com/receipt.png"},
    ]
    assert (call["content"][0]["input"], result["content"][0]["content"]) == (
        {"label": "7"},
        "shipped",
    )
    assert (answer["content"], unanswered["id"]) == ("It has shipped.", "m2")
    assert (talked.agent, talked.title) == ("default", "Where is order 7? 😀")
    assert [(note.position, note.event["type"]) for note in talked.notes] == [(5, "error")]
    assert awaits_approval((await sessions.load("operator", "waiting")).session, "c1")
    lapse(sessions.database)  # whatever this machine's clock says
    running = await sessions.load("operator", "running")
    assert (running.is_running, running.title) == (False, "Tell me more.")


async def test_of_turns_that_begin_together_one_wins(sessions, leases):
    for _ in ("a new session", "a stored one"):
        stored = await sessions.load("ann", "s")
        kinds = await kinds_of_result(*(leases.begin(claim(), stored) for _ in range(6)))
        assert (kinds.count(Lease), kinds.count(SessionChangedError)) == (1, 5)
        lapse(sessions.database)


async def test_a_session_that_was_read_before_another_turn_is_stale(sessions, leases):
    await leases.write(await leases.begin(claim(), None), ENDING)
    stale = await sessions.load("ann", "s")
    await leases.write(await leases.begin(claim(), stale), ENDING)
    with pytest.raises(SessionChangedError):
        await leases.begin(claim(), stale)


async def test_only_a_lapsed_lease_marks_a_turn_interrupted(sessions, leases, interrupted):
    await leases.write(await leases.begin(claim(), None), OPENING)
    await sessions.sweep(None)
    assert (await sessions.load("ann", "s")).is_running
    lapse(sessions.database)
    for stored in await asyncio.gather(*(sessions.load("ann", "s") for _ in range(6))):
        assert (stored.is_running, len(stored.notes)) == (False, 1)
    assert interrupted == ["default"]


async def test_a_lapsed_lease_cannot_write_or_come_back(sessions, leases):
    old = await leases.begin(claim(), None)
    lapse(sessions.database)
    await leases.renew([old.turn], [])
    assert await leases.news([old.turn]) == {}
    with pytest.raises(LeaseLostError):
        await leases.write(old, OPENING)
    await leases.begin(claim(), await sessions.load("ann", "s"))
    with pytest.raises(LeaseLostError):
        await leases.write(old, OPENING)
    assert (await sessions.load("ann", "s")).session["messages"] == []


async def test_a_deleted_session_leaves_nothing_and_its_id_is_free(database, sessions, leases):
    old = await leases.begin(claim(), None)
    await leases.write(old, OPENING)
    assert not await sessions.delete("bob", "s")
    assert await sessions.delete("ann", "s")
    assert rows(database, tables.messages) == rows(database, tables.events) == []
    await leases.begin(claim(), None)
    with pytest.raises(LeaseLostError):
        await leases.write(old, OPENING)


@pytest.mark.slow
async def test_a_replica_that_vanishes_in_a_transaction_frees_its_locks(postgres, monkeypatch):
    locked, finished = threading.Event(), threading.Event()
    touch = tables.sessions.update().values(title="touched")

    def vanish(connection):
        connection.execute(touch)
        locked.set()
        finished.wait(60)

    with closing(Database(postgres.new_database(), "sessions")) as database:
        await Leases(database, 600).begin(claim(), None)
        with monkeypatch.context() as patch:
            patch.setattr("lastword.database.connection.ABANDONED_MILLISECONDS", 500)
            vanished = asyncio.create_task(database.write(vanish))
            assert await asyncio.to_thread(locked.wait, 60)
        execute(database, touch)
        finished.set()
        assert await kinds_of_result(vanished) == [DatabaseError]


async def test_a_write_can_be_made_twice(sessions, leases):
    lease = await leases.begin(claim(), None)
    for _ in range(2):
        await leases.write(lease, OPENING)
    assert (await leases.watch(lease, 0))[1] == OPENING.events
    assert (await sessions.load("ann", "s")).session == OPENING.session


@pytest.mark.parametrize("limit", ["running", "per_minute"])
async def test_limits_hold_for_turns_that_begin_together(leases, limit):
    claims = [claim(f"s{number}", **{limit: 2}) for number in range(8)]
    kinds = await kinds_of_result(*(leases.begin(claim, None) for claim in claims))
    assert (kinds.count(Lease), kinds.count(TooManyTurnsError)) == (2, 6)
    assert await leases.begin(claim(owner="bob", **{limit: 2}), None)


async def test_pages_skip_none_of_the_sessions_that_one_crash_closed(sessions, leases):
    for id in "abc":
        await leases.begin(claim(id), None)
    lapse(sessions.database)
    await sessions.sweep(None)
    seen, before = [], None
    while page := await sessions.recent("ann", 1, before):
        seen, before = [*seen, page[0].id], page[0].updated_at
    assert sorted(seen) == ["a", "b", "c"]


async def test_a_sweep_takes_only_what_is_old_and_at_rest(database, sessions, leases, caplog):
    for id in ("old", "recent"):
        await leases.write(await leases.begin(claim(id), None), ENDING)
    await leases.write(await leases.begin(claim("running"), None), OPENING)
    aged = tables.sessions.update().where(tables.sessions.c.id != "recent")
    execute(database, aged.values(updated_at=1))
    await sessions.sweep(None)
    assert (len(rows(database, tables.sessions)), len(rows(database, tables.events))) == (3, 2)
    await sessions.sweep(3600)
    assert "waited for their user" not in caplog.text
    assert [summary.id for summary in await sessions.recent("ann", 9, None)] == [
        "recent",
        "running",
    ]


async def store_old_photos(database, count):
    """Sessions at rest, each with 3 MiB in a file."""
    leases = Leases(database, 600)
    piece = {"id": "f", "media_type": "image/png", "size": 3 << 20, "data": bytes(PIECE_BYTES)}
    for number in range(count):
        await leases.write(lease := await leases.begin(claim(f"old{number}"), None), OPENING)
        await leases.write(lease, ENDING)
        for n in range(4):
            execute(database, tables.files.insert().values(session=lease.key, piece=n, **piece))
    execute(database, tables.sessions.update().values(updated_at=1))


@pytest.mark.parametrize("how", ["sweep", "delete"])
async def test_turns_go_on_while_sessions_are_deleted_and_find_none_half_gone(
    database, sessions, leases, how
):
    await store_old_photos(database, 2)
    stale, seen = await sessions.load("ann", "old0"), set()
    lease = await leases.begin(claim(), None)
    deleting = asyncio.create_task(
        sessions.sweep(3600) if how == "sweep" else sessions.delete("ann", "old0")
    )
    count = sql.select(sql.func.count()).select_from(tables.files)
    while not deleting.done():
        await leases.write(lease, OPENING)
        seen.add(pieces := await database.read(lambda connection: connection.scalar(count)))
        if pieces < 8:
            assert await sessions.load("ann", "old0") is None
            with pytest.raises(SessionChangedError):
                await leases.begin(claim("old0"), stale)
    await deleting
    assert any(pieces % 4 for pieces in seen)  # it wrote in the middle of one session's photo
    left = len(rows(database, tables.sessions)), len(rows(database, tables.files))
    assert left == ((1, 0) if how == "sweep" else (2, 4))


async def test_a_deletion_that_was_cut_short_is_finished_by_any_sweep(database, sessions):
    await store_old_photos(database, 1)
    deleting = asyncio.create_task(sessions.delete("ann", "old0"))
    while await sessions.load("ann", "old0"):
        pass
    deleting.cancel()
    await Sessions(database, print).sweep(None)
    assert rows(database, tables.sessions) == rows(database, tables.files) == []


def test_the_write_ahead_log_shrinks_after_a_large_write(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/a.db", "sessions")) as database:
        execute(database, sql.text("CREATE TABLE large AS SELECT zeroblob(12000000) AS data"))
        execute(database, sql.text("INSERT INTO large VALUES (1)"))
        assert (tmp_path / "a.db-wal").stat().st_size <= 4 << 20
