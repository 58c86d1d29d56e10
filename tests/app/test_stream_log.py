"""The stream log's store, on SQLite and on PostgreSQL: filters, retention, failures, format."""

import json
import random
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import combinations
from pathlib import Path

import msgspec
import psycopg
import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from jsonschema import validate

from benchmarks.stream_log import report
from lastword.cli import preflight
from lastword.database import deletion
from lastword.records import sink
from lastword.records.metrics.registry import Metrics
from lastword.records.record import AttemptRecord, Record, first_id_at, new_id
from lastword.records.stream_log import queries as stream_queries
from lastword.records.stream_log import tables as stream_tables
from lastword.records.stream_log import writer as stream_log
from lastword.records.stream_log.queries import Filter
from lastword.records.stream_log.tallying import DAY, HOUR, MINUTE
from lastword.records.stream_log.writer import StreamLog, open_database
from lastword.records.summary import Stream
from lastword.settings import Settings, SettingsError
from lastword_auditor import Outcome
from lastword_auditor.wire import Blame
from tests.support.service import PATIENCE, eventually

VERSIONS = "lastword_streams_version"


def record(age=0, outcomes=("completed",), upstream="openai", model="m", caller=None, name="req"):
    """One attempt for each outcome, with the request ids `req-0`, `req-1` and so on."""
    started_at = time.time() - age
    attempts = tuple(
        AttemptRecord(
            upstream=upstream,
            model=model,
            status=200,
            request_id=f"{name}-{number}",
            report=report(Outcome(outcome)),
            error_type=None,
            blame=Blame.PROVIDER if outcome in ("error", "timeout") else Blame.NOBODY,
            first_content_seconds=None,
            longest_gap_seconds=None,
            duration_seconds=0,
        )
        for number, outcome in enumerate(outcomes)
    )
    return Record(
        id=new_id(started_at),
        time=datetime.fromtimestamp(started_at, UTC),
        source="relay",
        upstream=upstream,
        caller=caller,
        method="POST",
        path="/v1/chat/completions",
        mode="guard",
        dialect="openai-chat",
        model=model,
        streamed=True,
        status=200,
        outcome=Outcome(outcomes[-1]),
        error_type=None,
        duration_seconds=0,
        attempts=attempts,
        blame=attempts[-1].blame,
    )


class Log(StreamLog):
    """The real one, with its drops in sight."""

    batch_seconds = 0.01

    def __init__(self, url, **settings):
        settings = Settings.model_validate({"database": url, **settings})
        self.metrics = Metrics(settings.upstreams, settings.max_models)
        self.metrics.admit("openai", "openai-chat", "m", "relay")
        super().__init__(settings, self.metrics)

    @property
    def dropped(self):
        return self.metrics.dropped_records("streams").get()

    def take(self, *records):
        for each in records:
            self.add(each)
        eventually(lambda: self.settled == self.taken)

    def ask(self, query, *arguments):
        return self.database.transact(lambda c: query(c, *arguments), writes=False)

    def ids(self, limit=10_000, **wanted):
        return [id for id, _ in self.ask(stream_queries.find_streams, Filter(**wanted), limit)]

    def count(self, table):
        return self.ask(lambda c: c.scalar(sql.select(sql.func.count()).select_from(table)))


def latest_first(records):
    return sorted((each.id for each in records), reverse=True)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(stream_log, "RETRY_SECONDS", 0.01)


@pytest.fixture
def log(url):
    with closing(Log(url)) as log:
        yield log


def test_every_combination_of_filters_pages_through_what_it_should(log):
    choose = random.Random(0).choice
    endings = [["completed"], ["tool_use"], ["error"], ["timeout", "completed"], ["incomplete"]]
    records = [
        record(
            age, choose(endings), choose(["openai", "gemini"]), choose("mn"), choose([None, "c"])
        )
        for age in range(200)
    ]
    log.take(*records)
    since, until = records[150].time.timestamp(), records[20].time.timestamp()
    filters = {
        "outcome": (
            ["completed", "error", "error"],
            lambda r: r.outcome in ("completed", "error"),
        ),
        "upstream": ("openai", lambda r: r.upstream == "openai"),
        "model": ("n", lambda r: r.model == "n"),
        "caller": ("c", lambda r: r.caller == "c"),
        "request_id": ("req-1", lambda r: len(r.attempts) == 2),
        "troubled": (True, lambda r: len(r.attempts) == 2 or r.outcome in ("error", "incomplete")),
        "since": (since, lambda r: r.time.timestamp() >= since),
        "until": (until, lambda r: r.time.timestamp() < until),
    }
    for names in (names for size in (0, 1, 2, 8) for names in combinations(filters, size)):
        wanted, found, before = {name: filters[name][0] for name in names}, [], None
        while page := log.ids(30, before=before, **wanted):
            found, before = found + page, page[-1]
        expected = [r for r in records if all(filters[name][1](r) for name in names)]
        assert found == latest_first(expected), names


def test_any_attempts_request_id_finds_the_stream(log):
    wanted = record(outcomes=["error", "timeout", "completed"], name="wanted")
    log.take(record(), wanted, record())
    assert [log.ids(request_id=f"wanted-{n}") for n in range(4)] == [[wanted.id]] * 3 + [[]]


@pytest.mark.parametrize("text", ["a\0b", "'; DROP TABLE x; -- %s ? :a", "😀" * 128, ""])
def test_odd_names_cost_no_record(log, text):
    odd = record(outcomes=["error", "completed"], model=text, caller=text, name=text)
    log.take(record(), odd)
    assert json.loads(log.ask(stream_queries.find_stream, odd.id))["model"] == text
    assert (len(log.ids()), log.dropped) == (2, 0)


def test_a_record_that_cannot_be_written_does_not_end_the_log(log):
    log.take(record(model="\ud800"))
    log.take(after := record())
    assert (log.ids(), log.dropped) == ([after.id], 1)


def test_the_counts_add_up_and_a_batch_written_twice_counts_once(log):
    batch = [record(), record(outcomes=["error", "completed"]), record(model="junk")]
    log.take(*batch)
    log.write(batch)
    log.take(record(outcomes=["timeout"]), record(2 * HOUR))
    since = int(time.time())
    counts = log.ask(stream_queries.count_by_model, since - HOUR, MINUTE)
    assert sorted(row[:6] for row in counts) == [
        ("openai", "m", "completed", 2, 1, 1),
        ("openai", "m", "timeout", 1, 0, 1),
        ("openai", "other", "completed", 1, 0, 0),
    ]
    steps = log.ask(stream_queries.count_over_time, since - DAY, 3 * HOUR)
    assert sum(count for *_, count in steps) == 5
    assert all(start % (3 * HOUR) == 0 for start, *_ in steps)


def test_old_records_go_with_all_that_is_theirs(url):
    old = [record(days * DAY, ["error", "completed"]) for days in (3, 4)]
    with closing(Log(url)) as log:
        log.take(*old, young := record(1.5 * DAY))
    with closing(Log(url, stream_retention_days=2)) as log:
        eventually(lambda: log.ids() == [young.id])
        assert log.count(stream_tables.earlier_requests) == 0
        # Its hour's: minutes are kept for a day.
        eventually(lambda: log.count(stream_tables.tallies) == 1)


def test_only_the_latest_are_kept_however_many_must_go(url, monkeypatch):
    monkeypatch.setattr(deletion, "STEP_BYTES", 1 << 15)
    records = [record(age) for age in range(100)]
    with closing(Log(url, max_stream_records=10)) as log:
        log.take(*records)
        eventually(lambda: log.ids() == latest_first(records[:10]))


def test_closing_writes_what_waits(url):
    log, records = Log(url), [record() for _ in range(1200)]
    for each in records:
        log.add(each)
    log.close(PATIENCE)
    with closing(Log(url)) as log:
        assert log.ids() == latest_first(records)


def test_two_writers_lose_nothing(url):
    with closing(Log(url)) as a, closing(Log(url)) as b:
        for _ in range(1500):
            a.add(record())
            b.add(record())
        a.take(), b.take()
        assert (len(a.ids()), a.dropped + b.dropped) == (3000, 0)
        assert a.ask(stream_queries.count_by_model, 0, HOUR)[0][3] == 3000


def test_behind_a_lock_records_wait_up_to_a_limit_and_the_rest_are_counted(log, monkeypatch):
    monkeypatch.setattr(sink, "MAX_WAITING_RECORDS", 20)
    locked, release = threading.Event(), threading.Event()

    def lock(connection):
        if not log.database.is_sqlite:
            connection.exec_driver_sql("LOCK TABLE lastword_streams")
        locked.set()
        release.wait(PATIENCE)

    log.take(record())
    holder = threading.Thread(target=log.database.transact, args=(lock, True))
    holder.start()
    assert locked.wait(PATIENCE)
    for _ in range(100):
        log.add(record())
    assert log.dropped >= 60
    release.set()
    holder.join()
    log.take()
    assert len(log.ids()) + log.dropped == 101


@pytest.mark.parametrize("pragma", ["max_page_count = 1", "query_only = ON"])
def test_a_full_or_read_only_file_drops_and_recovers(tmp_path, pragma, caplog):
    def spoil(connection, _):
        connection.execute(f"PRAGMA {pragma}")

    with closing(Log(str(tmp_path / "lastword.db"))) as log:
        log.take(record())
        engine = log.database._engine
        sql.event.listen(engine, "checkout", checkout := lambda c, entry, _: spoil(c, entry))
        log.take(*(record() for _ in range(200)))
        assert log.dropped > 190
        assert caplog.text.count("the sink streams dropped") == 1
        sql.event.remove(engine, "checkout", checkout)
        engine.dispose()
        log.take(record())
        assert len(log.ids()) + log.dropped == 202


@pytest.mark.slow
def test_a_read_only_server_drops(postgres):
    url = postgres.new_database()
    with closing(Log(url)) as log:
        log.take(record())
    with psycopg.connect(url, autocommit=True) as connection:
        name = connection.info.dbname
        connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    with closing(Log(url)) as log:
        log.take(record(), record())
        assert (len(log.ids()), log.dropped) == (1, 2)


@pytest.mark.slow
def test_ids_keep_their_order_in_any_language(postgres):
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        locale = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'da'"
        connection.execute(f"CREATE DATABASE danish {locale}")
    start = first_id_at(time.time())[:-2]
    records = [msgspec.structs.replace(record(), id=start + end) for end in ("aa", "ff")]
    with closing(Log(postgres.url("danish"))) as log:
        log.take(*records)
        assert log.ids(1) == [records[1].id]


def test_the_tables_are_what_the_migrations_make(log):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": VERSIONS})
        return compare_metadata(context, stream_tables.metadata)

    assert log.ask(differences) == []


def test_a_newer_database_is_refused_at_start(url):
    settings = Settings.model_validate({"database": url})
    with closing(open_database(settings)) as database:
        newer = f"UPDATE {VERSIONS} SET version_num = '9999'"
        database.transact(lambda connection: connection.exec_driver_sql(newer), writes=True)
    with pytest.raises(SettingsError, match="streams are in format 9999, from a newer Lastword"):
        preflight.prepare(settings)


def test_format_0001_opens_whole(url):
    """The dump is never regenerated: it is what users' databases hold."""
    dump = Path(__file__).with_name("streams_format_0001.sql").read_text("utf-8")
    is_sqlite = url.startswith("sqlite")
    address = url.replace(".db", "-streams.db") if is_sqlite else url.replace(":", "+psycopg:", 1)
    engine = sql.create_engine(address)
    with engine.begin() as connection:
        for statement in dump.split(";\n")[:-1]:
            connection.exec_driver_sql(
                statement.replace(' COLLATE "C"', "") if is_sqlite else statement
            )
    engine.dispose()
    with closing(Log(url, stream_retention_days=100_000)) as log:
        failed, rescued = log.ids()
        assert log.ids(request_id="first-0", caller="café", troubled=True) == [rescued]
        assert log.ids(outcome=["timeout"], upstream="gemini") == [failed]
        body = json.loads(log.ask(stream_queries.find_stream, rescued))
        validate(body, msgspec.json.schema(Stream))
        assert [attempt["outcome"] for attempt in body["attempts"]] == ["error", "completed"]
        counts = log.ask(stream_queries.count_by_model, 0, HOUR)
        assert ("openai", "m", "completed", 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0) in counts
        assert log.ids(rescued=True) == [rescued]
        assert rescued in log.ids(silent_failure=True)
        assert log.ids(left_in_silence=True) == log.ids(trace_id="ab" * 16) == []
        for id in (failed, rescued):
            assert f"'{log.ask(stream_queries.find_stream, id)}'" in dump
        log.take(new := msgspec.structs.replace(record(), trace_id="ab" * 16))
        assert log.ids(trace_id="ab" * 16) == [new.id]
        assert log.ids(rescuable=True) == []
        lost = record(outcomes=["error"], caller="c")
        log.take(lost := msgspec.structs.replace(lost, is_lost=True, rescuable=True))
        assert log.ids(rescuable=True) == [lost.id]
        for wanted in (Filter(outcome=["error"]), Filter(caller="c")):
            (sums,) = log.ask(stream_queries.count_by_model, 0, HOUR, wanted)
            assert (sums.lost_without_rescue, sums.rescuable) == (1, 1)


def test_a_records_own_time_is_an_exact_bound_for_its_id():
    for step in range(16):  # a clock's floats are a quarter of a microsecond apart
        started_at = 1_800_000_000.25 + step * 2**-22
        each = msgspec.structs.replace(record(), time=datetime.fromtimestamp(started_at, UTC))
        shown = msgspec.json.decode(each.json, type=dict)["time"]
        assert first_id_at(datetime.fromisoformat(shown).timestamp()) == first_id_at(started_at)
