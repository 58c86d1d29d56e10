"""Fills a stream log with a million records, and times its queries and its pruning.

python -m benchmarks.stream_log [DATABASE_URL]
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from lastword.api.streams import WINDOWS
from lastword.database.connection import Database
from lastword.records.metrics.registry import Metrics
from lastword.records.record import AttemptRecord, Record, first_id_at, new_id
from lastword.records.sink import MAX_BATCH
from lastword.records.stream_log import queries
from lastword.records.stream_log.queries import Filter
from lastword.records.stream_log.tables import metadata, streams
from lastword.records.stream_log.tallying import DAY
from lastword.records.stream_log.writer import StreamLog, open_database
from lastword.settings import Settings
from lastword_auditor import Outcome, Report
from lastword_auditor.report import ANSWERS, SUCCESSES, EventCounts, FinishCause, Usage
from lastword_auditor.wire import Blame

SPAN = 7 * DAY
REPEATS = 5
PAGE = 100
# Shares of the traffic.
MODELS = {
    ("openai", "gpt-5-mini"): 45,
    ("openai", "gpt-5"): 10,
    ("anthropic", "claude-sonnet-4-5"): 30,
    ("anthropic", "claude-haiku-4-5"): 5,
    ("gemini", "gemini-2.5-flash"): 10,
    ("gemini", "gemini-2.5-pro"): 0.01,
}
OUTCOMES = {
    Outcome.COMPLETED: 80,
    Outcome.TOOL_USE: 15,
    Outcome.INCOMPLETE: 2,
    Outcome.CANCELLED: 1.5,
    Outcome.ERROR: 1,
    Outcome.TRANSPORT_CLOSED: 0.4,
    Outcome.TIMEOUT: 0.1,
    Outcome.INVALID: 0.005,
}
CALLERS = {"support-bot": 50, "search": 20, None: 30, "nightly-report": 0.01}
RETRIED_ONE_IN = 100


def report(outcome: Outcome) -> Report:
    is_answer = outcome in ANSWERS
    return Report(
        dialect="openai-chat",
        outcome=outcome,
        successful=outcome in SUCCESSES,
        protocol_complete=is_answer,
        stop_reason="stop" if is_answer else None,
        terminal_event="chat.completion.chunk" if is_answer else None,
        finish_cause=FinishCause("iterator_end"),
        event_count=312,
        event_types=EventCounts({"chat.completion.chunk": 311, "[DONE]": 1}),
        diagnostics=(),
        dropped_diagnostics=0,
        model=None,
        usage=Usage(2048, 310, 1024, None, 0),
        tokens=None,
        error_type=None,
    )


def request_id(number: int, attempt: int) -> str:
    """Scattered, as a provider's are: an index of ascending ones would be too cheap to write."""
    return f"req_{(2 * number + attempt + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"


def records(count: int, end: float) -> Iterator[Record]:
    rng, reports = random.Random(0), {outcome: report(outcome) for outcome in OUTCOMES}

    def draw(shares: dict[Any, float]) -> list[Any]:
        return rng.choices(list(shares), list(shares.values()), k=count)

    drawn = zip(draw(MODELS), draw(OUTCOMES), draw(CALLERS), strict=True)
    for number, ((upstream, model), outcome, caller) in enumerate(drawn):
        started_at = end - SPAN * (1 - number / count)
        endings = [outcome] if number % RETRIED_ONE_IN else [Outcome.TRANSPORT_CLOSED, outcome]
        attempts = tuple(
            AttemptRecord(
                upstream=upstream,
                model=model,
                status=200,
                request_id=request_id(number, attempt),
                report=reports[ending],
                error_type=None,
                blame=Blame.NOBODY if ending in ANSWERS else Blame.PROVIDER,
                first_content_seconds=rng.random(),
                longest_gap_seconds=rng.random(),
                duration_seconds=10 * rng.random(),
            )
            for attempt, ending in enumerate(endings)
        )
        yield Record(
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
            outcome=outcome,
            error_type=None,
            duration_seconds=attempts[-1].duration_seconds,
            attempts=attempts,
            blame=attempts[-1].blame,
        )


def filters(now: float) -> dict[str, Filter]:
    deep = first_id_at(now - 0.99 * SPAN)
    return {
        "no filter": Filter(),
        "a common outcome": Filter(outcome=["completed"]),
        "a rare outcome": Filter(outcome=["invalid"]),
        "all ten outcomes": Filter(outcome=[outcome.value for outcome in Outcome]),
        "an upstream": Filter(upstream="gemini"),
        "a rare model": Filter(model="gemini-2.5-pro"),
        "a rare caller": Filter(caller="nightly-report"),
        "troubled": Filter(troubled=True),
        "an hour, five days ago": Filter(since=now - 5 * DAY, until=now - 5 * DAY + 3600),
        "a request id": Filter(request_id=request_id(1, 0)),
        "an earlier attempt's request id": Filter(request_id=request_id(RETRIED_ONE_IN, 0)),
        "a page 99% of the way back": Filter(before=deep),
        "the same, for a model and an outcome": Filter(
            before=deep, model="gpt-5", outcome=["tool_use"]
        ),
        "a common upstream, a rare outcome": Filter(upstream="openai", outcome=["invalid"]),
        "a common outcome, a rare model": Filter(model="gemini-2.5-pro", outcome=["completed"]),
        "a common upstream, a rare caller": Filter(upstream="openai", caller="nightly-report"),
        "a common caller, a rare model": Filter(caller="support-bot", model="gemini-2.5-pro"),
        "a common caller, a rare outcome": Filter(caller="support-bot", outcome=["invalid"]),
        "troubled, a rare model": Filter(troubled=True, model="gemini-2.5-pro"),
        "troubled, a rare caller": Filter(troubled=True, caller="nightly-report"),
        "troubled, a common caller and outcome": Filter(
            troubled=True, caller="support-bot", outcome=["tool_use"]
        ),
        "a common upstream and model that never meet": Filter(
            upstream="anthropic", model="gpt-5-mini"
        ),
        "the same, with five outcomes": Filter(
            upstream="anthropic", model="gpt-5-mini", outcome=[o.value for o in OUTCOMES][:5]
        ),
    }


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_queries(database: Database, now: float) -> None:
    def show(name: str, *works: Callable[[sql.Connection], Any]) -> None:
        def run() -> int:
            return sum(len(database.transact(work, writes=False)) for work in works)

        rows, seconds = run(), statistics.median(timed(run) for _ in range(REPEATS))
        print(f"{name:48}{seconds * 1000:9.1f} ms{rows:6} rows", flush=True)

    for name, wanted in filters(now).items():
        show(name, partial(queries.find_streams, wanted=wanted, limit=PAGE))
    for name, (length, step) in WINDOWS.items():
        counts = (queries.count_over_time, queries.count_by_model)
        show(f"summary, {name}", *(partial(c, since=int(now) - length, step=step) for c in counts))


class SteppedLog(StreamLog):
    def _run(self) -> None:
        """No thread works for it, so that each of its steps can be timed here."""


def open_log(url: str, max_records: int) -> StreamLog:
    settings = Settings.model_validate({"database": url, "max_stream_records": max_records})
    metrics = Metrics(settings.upstreams, settings.max_models)
    for upstream, model in MODELS:
        metrics.admit(upstream, "openai-chat", model, "relay")
    return SteppedLog(settings, metrics)


def count_rows(database: Database) -> int:
    count = sql.select(sql.func.count()).select_from(streams)
    return database.transact(lambda connection: connection.scalar(count), writes=False) or 0


def bytes_on_disk(database: Database) -> int:
    if database.is_sqlite:
        return Path(database.url.database or "").stat().st_size
    sizes = sql.select(*map(sql.func.pg_total_relation_size, metadata.tables))
    return sum(database.transact(lambda connection: connection.execute(sizes).one(), writes=False))


def fill(log: StreamLog, count: int, now: float) -> None:
    made, seconds = records(count, now), 0.0
    while batch := list(islice(made, MAX_BATCH)):
        seconds += timed(partial(log.write, batch))
    if not log.database.is_sqlite:  # as autovacuum would have, over a week
        engine = sql.create_engine(log.database.url.set(drivername="postgresql+psycopg"))
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql(f"VACUUM ANALYZE {', '.join(metadata.tables)}")
        engine.dispose()
    written, size = count_rows(log.database), bytes_on_disk(log.database)
    print(f"{written:,} records, {written / seconds:,.0f} a second, {size / 1e6:,.0f} MB")


def time_pruning(log: StreamLog, keep: int) -> None:
    excess, steps = count_rows(log.database) - keep, []
    while count_rows(log.database) > keep:
        steps.append(timed(log.do_chores))
    first, usual = steps[0] * 1000, statistics.median(steps) * 1000
    print(f"pruning {excess:,} in {len(steps)} steps: first {first:.0f} ms, median {usual:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", nargs="?", help="an empty one (default: a temporary SQLite)")
    parser.add_argument("--rows", type=int, default=1_000_000)
    args, now = parser.parse_args(), time.time()
    with tempfile.TemporaryDirectory() as folder:
        url = args.database or f"{folder}/lastword.db"
        # Looked at before a log is opened on it, since a log prunes.
        with closing(open_database(Settings.model_validate({"database": url}))) as database:
            if count_rows(database):
                parser.error(f"{database} has streams already: give an empty database")
        keep = args.rows - args.rows // 50
        with closing(open_log(url, keep)) as log:
            fill(log, args.rows, now)
            time_queries(log.database, now)
            time_pruning(log, keep)


if __name__ == "__main__":
    main()
