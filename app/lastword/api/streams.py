"""/api/streams: the stream log, and the counts that the status page draws."""

import time
from collections import Counter, defaultdict
from typing import Annotated, Any, Literal, TypeVar

import sqlalchemy as sql
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from lastword.api.context import check_access, config_of
from lastword.api.errors import errors
from lastword.api.replies import JSON_HEADERS
from lastword.net.errors import HttpError
from lastword.records.sink import Sink
from lastword.records.stream_log import queries
from lastword.records.stream_log.capture_log import (
    CaptureLog,
    captured_attempts,
    find_capture,
    unpacked,
)
from lastword.records.stream_log.queries import Name
from lastword.records.stream_log.tables import UNAUDITED
from lastword.records.stream_log.tallying import DAY, HOUR, MINUTE
from lastword.records.stream_log.writer import StreamLog
from lastword.settings import Settings
from lastword_auditor.wire import ANSWERS, Outcome

# Each window's length, and the step of its chart.
WINDOWS = {
    "1h": (HOUR, MINUTE),
    "6h": (6 * HOUR, 5 * MINUTE),
    "24h": (DAY, HOUR),
    "7d": (7 * DAY, 3 * HOUR),
}
_STREAM = {"$ref": "#/components/schemas/Stream"}
_PAGE = {
    "type": "object",
    "required": ["streams", "next"],
    "properties": {
        "streams": {"type": "array", "items": _STREAM},
        "next": {"type": ["string", "null"], "description": "The `before` of the next page."},
    },
}
Log = TypeVar("Log", bound=Sink)
_JSON_LINES = "application/jsonl"
_FILE: dict[int | str, Any] = {200: {"content": {_JSON_LINES: {"schema": {"type": "string"}}}}}
_NONE = 'this stream has no capture: it did not break, is too old, or lacked capture = "failures"'


class StreamQuery(queries.Filter, frozen=True):
    limit: int = Field(default=100, ge=1, le=1000)


class TimeStep(BaseModel):
    start: int = Field(description="Unix seconds.")
    outcomes: dict[Outcome, int]


class Cost(BaseModel):
    """In dollars. No attempt is in more than one of `retried`, `broken` and `cancelled`."""

    total: float = 0
    retried: float = Field(default=0, description="Attempts whose ending no client got.")
    broken: float = Field(default=0, description="Delivered attempts that were no answer.")
    cancelled: float = Field(default=0, description="Delivered attempts of cancelled requests.")
    estimated: float = Field(default=0, description="The part of `total` that is an estimate.")
    unpriced_requests: int = Field(default=0, description="They cost more than is counted here.")

    def add(self, outcome: Outcome, sums: Any) -> None:
        self.total += sums.dollars
        self.retried += sums.retried_dollars
        self.estimated += sums.estimated_dollars
        self.unpriced_requests += int(sums.unpriced)
        last = max(0.0, sums.dollars - sums.retried_dollars)
        if outcome is Outcome.CANCELLED:
            self.cancelled += last
        elif outcome not in ANSWERS:
            self.broken += last


class ModelCounts(BaseModel):
    upstream: str
    model: str
    outcomes: dict[Outcome, int] = {}
    rescued: int = 0
    lost_without_rescue: int = Field(default=0, description="Lost answers in observe or guard.")
    rescuable: int = Field(default=0, description="Of those, what rescue could have tried to save.")
    silent_failures: int = Field(
        default=0, description="Failed attempts that HTTP called a success."
    )
    left_in_silence: int = Field(
        default=0, description="Cancelled by a client that had long heard nothing."
    )
    callers_own: int = Field(default=0, description="No answer, by the caller's mistake or stop.")
    cost: Cost = Field(default_factory=Cost)


class Summary(BaseModel):
    step_seconds: int
    steps: list[TimeStep]
    models: list[ModelCounts]
    cost: Cost
    callers: list[str] = Field(description="The busiest, whatever `caller` is.")
    unaudited: dict[str, int] = Field(description="Streams in no known dialect, by upstream.")
    has_streams: bool = Field(description="Whether the log has any, in the window or not.")
    base_paths: dict[str, str] = Field(
        description="Each upstream's `base_url`, without the origin."
    )


async def open_log(request: Request, log: Log | None) -> Log:
    """For a request that may read it, with this process's own records written."""
    check_access(request)
    if log is None:
        raise HttpError(404, "no_stream_log", "the stream log is off: see the setting stream_log")
    await log.catch_up()
    return log


def plain_id(id: str) -> str:
    """A stream's id as it is stored. Empty if it can't be one."""
    return id.lower() if id.isascii() and id.isalnum() else ""


def stream_routes(log: StreamLog | None) -> APIRouter:
    async def opened(request: Request) -> StreamLog:
        return await open_log(request, log)

    routes = APIRouter(prefix="/api/streams", tags=["streams"], responses=errors(404))
    OpenLog = Annotated[StreamLog, Depends(opened)]

    @routes.get("", response_class=Response, responses=_giving(_PAGE))
    async def list_streams(log: OpenLog, wanted: Annotated[StreamQuery, Query()]) -> Response:
        """One record for each client request, the latest first. `request_id` is the provider's."""
        limit = wanted.limit
        found = await log.database.read(lambda c: queries.find_streams(c, wanted, limit + 1))
        bodies = ",".join(body for _, body in found[:limit])
        following = f'"{found[limit - 1][0]}"' if len(found) > limit else "null"
        return _json(f'{{"streams":[{bodies}],"next":{following}}}')

    @routes.get("/summary")
    async def summarise(
        log: OpenLog,
        request: Request,
        response: Response,
        window: Literal["1h", "6h", "24h", "7d"] = "1h",
        outcome: Annotated[list[Outcome], Query(description="Repeat it for several.")] = [],  # noqa: B006
        upstream: Name = None,
        model: Name = None,
        caller: Name = None,
    ) -> Summary:
        """What clients got, over time and by upstream and model."""
        response.headers.update(JSON_HEADERS)
        settings = config_of(request).settings
        wanted = queries.Filter(outcome=outcome, upstream=upstream, model=model, caller=caller)
        return await log.database.read(lambda c: _summary(c, *WINDOWS[window], wanted, settings))

    @routes.get("/{id}", response_class=Response, responses=_giving(_STREAM))
    async def read_stream(log: OpenLog, id: str) -> Response:
        """By the id in `x-lastword-stream-id`."""
        body = await log.database.read(lambda c: queries.find_stream(c, plain_id(id)))
        if body is None:
            raise HttpError(
                404, "unknown_stream", "no such stream: it has not ended, or is too old"
            )
        return _json(body)

    return routes


def _summary(
    connection: sql.Connection, length: int, step: int, wanted: queries.Filter, settings: Settings
) -> Summary:
    end = (int(time.time()) // step + 1) * step
    since = end - length
    steps: dict[int, dict[Outcome, int]] = defaultdict(dict)
    for start, outcome, count in queries.count_over_time(connection, since, step, wanted):
        if outcome != UNAUDITED:
            steps[start][Outcome(outcome)] = int(count)
    unaudited: Counter[str] = Counter()
    models: dict[tuple[str, str], ModelCounts] = {}
    cost = Cost()
    for sums in queries.count_by_model(connection, since, step, wanted):
        upstream, model = sums.upstream, sums.model
        if sums.outcome == UNAUDITED:
            unaudited[upstream] += int(sums.requests)
            continue
        row = models.setdefault((upstream, model), ModelCounts(upstream=upstream, model=model))
        row.outcomes[outcome := Outcome(sums.outcome)] = int(sums.requests)
        row.rescued += int(sums.rescued)
        row.lost_without_rescue += int(sums.lost_without_rescue)
        row.rescuable += int(sums.rescuable)
        row.silent_failures += int(sums.silent_failures)
        row.left_in_silence += int(sums.left_in_silence)
        row.callers_own += int(sums.callers_own)
        row.cost.add(outcome, sums)
        cost.add(outcome, sums)
    return Summary(
        step_seconds=step,
        steps=[TimeStep(start=start, outcomes=steps[start]) for start in range(since, end, step)],
        models=list(models.values()),
        cost=cost,
        callers=queries.busiest_callers(connection, since, wanted),
        unaudited=unaudited,
        has_streams=queries.has_streams(connection),
        base_paths={name: settings.base_path(name) for name in settings.upstreams},
    )


def _json(text: str) -> Response:
    return Response(text, headers=JSON_HEADERS, media_type="application/json")


def _giving(schema: dict[str, Any]) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {"application/json": {"schema": schema}}}}


class Captured(BaseModel):
    attempts: list[int] = Field(description="From 1.")


def capture_routes(log: CaptureLog | None) -> APIRouter:
    routes = APIRouter(prefix="/api/streams/{id}", tags=["streams"], responses=errors(404))

    @routes.get("/captures")
    async def list_captures(request: Request, response: Response, id: str) -> Captured:
        """Which of a stream's attempts have a capture."""
        response.headers.update(JSON_HEADERS)
        database = (await open_log(request, log)).database
        return Captured(attempts=await database.read(lambda c: captured_attempts(c, plain_id(id))))

    @routes.get("/capture", response_class=Response, responses=_FILE)
    async def read_capture(
        request: Request,
        id: str,
        attempt: Annotated[int | None, Query(ge=1, le=1000, description="Or the last.")] = None,
    ) -> Response:
        """A file for `lastword audit` and `lastword drill --replay`. It has the reply's content."""
        database = (await open_log(request, log)).database
        if (body := await database.read(lambda c: find_capture(c, plain_id(id), attempt))) is None:
            raise HttpError(404, "no_capture", _NONE)
        name = f"{plain_id(id)}{f'-{attempt}' if attempt else ''}.capture.jsonl"
        headers = JSON_HEADERS | {"content-disposition": f'attachment; filename="{name}"'}
        return StreamingResponse(unpacked(body), headers=headers, media_type=_JSON_LINES)

    return routes
