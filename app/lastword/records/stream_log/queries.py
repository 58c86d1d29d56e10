"""Reads the stream log."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import sqlalchemy as sql
from pydantic import BaseModel, Field

from lastword.records.record import first_id_at
from lastword.records.stream_log.tables import (
    SUMS,
    UNAUDITED,
    caller_tallies,
    earlier_requests,
    streams,
    tallies,
)
from lastword.records.stream_log.tallying import HOUR, MINUTE
from lastword_auditor.wire import Outcome

Name = Annotated[str | None, Field(max_length=300, pattern=r"^[^\x00]*$")]
Moment = Annotated[
    datetime | None, Field(description="RFC 3339 (UTC if it has no zone), or Unix seconds.")
]


class Filter(BaseModel, frozen=True, use_attribute_docstrings=True):
    """As a query gives it. The tallies can be filtered by the first four."""

    outcome: list[Outcome] = []
    """Repeat it for several."""
    upstream: Name = None
    model: Name = None
    caller: Name = None
    request_id: Name = None
    trace_id: Name = None
    troubled: bool = False
    """Only those that failed or were rescued."""
    left_in_silence: bool = False
    """Only those that the client left during a long silence."""
    rescued: bool = False
    rescuable: bool = False
    """Only those lost in `observe` or `guard` that `rescue` could have tried to save."""
    silent_failure: bool = False
    """Only those with a failed attempt that HTTP called a success."""
    other_model: bool = False
    """Only those that the summary has under the model `other`."""
    unaudited: bool = False
    """Streams in no known dialect. It counts as an `outcome`."""
    since: Moment = None
    until: Moment = None
    before: Name = None  # an id

    @property
    def outcomes(self) -> list[str]:
        return [each.value for each in self.outcome] + [UNAUDITED] * self.unaudited


EVERYTHING = Filter()
CALLERS = 200
_MARKS = ("troubled", "left_in_silence", "rescued", "rescuable", "silent_failure", "other_model")


def find_streams(connection: sql.Connection, wanted: Filter, limit: int) -> list[tuple[str, str]]:
    """Ids and bodies, the latest first."""
    c = streams.c
    named = {
        c.upstream: wanted.upstream,
        c.model: wanted.model,
        c.caller: wanted.caller,
        c.trace_id: wanted.trace_id and wanted.trace_id.lower(),
    }
    conditions: list[Any] = [
        column == value for column, value in named.items() if value is not None
    ]
    for mark in _MARKS:
        if getattr(wanted, mark):
            conditions.append(sql.text(mark))  # word for word as in its index
    if wanted.since is not None:
        conditions.append(c.id >= _first_id(wanted.since))
    if wanted.until is not None:
        conditions.append(c.id < _first_id(wanted.until))
    if wanted.before is not None:
        conditions.append(c.id < wanted.before)
    if wanted.request_id is not None:
        last = sql.select(c.id).where(c.request_id == wanted.request_id)
        earlier = sql.select(earlier_requests.c.stream)
        either = last.union(earlier.where(earlier_requests.c.request_id == wanted.request_id))
        known = connection.scalars(either.order_by(sql.desc("id")).limit(10_000)).all()
        conditions.append(c.id.in_(known))

    # One query for each outcome, because an index is in the order of time only within one.
    ids: list[str] = []
    for outcome in [c.outcome == each for each in set(wanted.outcomes)] or [sql.true()]:
        query = sql.select(c.id).where(outcome, *conditions).order_by(c.id.desc())
        ids += connection.scalars(query.limit(limit))
    page = sql.select(c.id, c.body).where(c.id.in_(sorted(ids)[-limit:])).order_by(c.id.desc())
    return [(id, body) for id, body in connection.execute(page)]


def find_stream(connection: sql.Connection, id: str) -> str | None:
    body: str | None = connection.scalar(sql.select(streams.c.body).where(streams.c.id == id))
    return body


def has_streams(connection: sql.Connection) -> bool:
    return connection.scalar(sql.select(streams.c.id).limit(1)) is not None


def count_over_time(
    connection: sql.Connection, since: int, step: int, wanted: Filter = EVERYTHING
) -> Sequence[Any]:
    """Rows of a step's start, an outcome and a count."""
    c = _tallies_for(wanted).c
    start = (c.start - c.start % sql.literal_column(str(int(step)))).label("at")
    query = sql.select(start, c.outcome, sql.func.sum(c.requests))
    query = query.where(*_within(c, since, step, wanted))
    return connection.execute(query.group_by("at", c.outcome)).all()


def count_by_model(
    connection: sql.Connection, since: int, step: int, wanted: Filter = EVERYTHING
) -> Sequence[Any]:
    """Rows of an upstream, a model, an outcome, and each of `SUMS` under its name."""
    c = _tallies_for(wanted).c
    keys = (c.upstream, c.model, c.outcome)
    query = sql.select(*keys, *(sql.func.sum(c[each.name]).label(each.name) for each in SUMS))
    return connection.execute(query.where(*_within(c, since, step, wanted)).group_by(*keys)).all()


def busiest_callers(connection: sql.Connection, since: int, wanted: Filter) -> list[str]:
    """By the hour, which is close enough for a menu. It ignores the filter's own caller."""
    c = caller_tallies.c
    anyones = wanted.model_copy(update={"caller": None})
    conditions = _within(c, since // HOUR * HOUR, HOUR, anyones)
    query = sql.select(c.caller).where(*conditions).group_by(c.caller)
    return list(connection.scalars(query.order_by(sql.func.sum(c.requests).desc()).limit(CALLERS)))


def _first_id(moment: datetime) -> str:
    return first_id_at((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())


def _tallies_for(wanted: Filter) -> sql.Table:
    return tallies if wanted.caller is None else caller_tallies


def _within(c: Any, since: int, step: int, wanted: Filter) -> list[Any]:
    conditions = [c.span == (MINUTE if step % HOUR else HOUR), c.start >= since]
    for name in ("upstream", "model", "caller"):
        if (value := getattr(wanted, name)) is not None:
            conditions.append(c[name] == value)
    return conditions + [c.outcome.in_(wanted.outcomes)] * bool(wanted.outcomes)
