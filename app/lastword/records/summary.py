"""A record in JSON: the line in the log, and the object that /api/streams gives."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import msgspec

from lastword_auditor.wire import (
    Diagnostic,
    FinishCause,
    NotRetried,
    Outcome,
    Rescue,
    ResultKind,
    Tokens,
    Usage,
)


class AttemptFacts(msgspec.Struct):
    """What an attempt's record shows as it is."""

    upstream: str
    model: str | None
    status: int | None  # None if no reply came
    request_id: str | None  # the provider's
    error_type: str | None
    duration_seconds: float
    kind: ResultKind | None = None
    tokens: Tokens | None = None  # None if there is nothing to bill
    estimated: bool = False
    rescue: Rescue | None = None  # how it tried to take over. None for the first
    shown_bytes: int = 0  # of the reply, that the client had by then


class RequestFacts(msgspec.Struct):
    """What a request's record shows as it is."""

    time: datetime
    id: str
    source: str
    upstream: str | None  # None if the path named no upstream
    caller: str | None
    method: str
    path: str
    mode: str | None
    dialect: str | None  # None unless it was a generation request
    model: str | None
    streamed: bool
    status: int | None  # as the client saw it; None if it left before
    outcome: Outcome | None  # what the client got; None if it was not judged
    error_type: str | None
    duration_seconds: float
    not_retried: NotRetried | None = None
    client: str | None = None  # the program
    trace_id: str | None = None
    rescuable: bool = False  # it was lost in `observe` or `guard`, and `rescue` could have tried


class AttemptSummary(AttemptFacts, kw_only=True, gc=False):
    outcome: Outcome | None
    fault: str | None
    diagnostic_codes: Sequence[str]
    cost_dollars: float | None = None


class RescueSummary(msgspec.Struct, gc=False):
    """The last way that was tried, and what all of them cost. `rescued` says whether it worked."""

    method: Rescue
    shown_bytes: int  # of the reply, that the client had by then
    dollars: float | None  # paid in vain. None if a price is missing
    seconds: float  # lost


class Stream(RequestFacts, kw_only=True, gc=False):
    """One client request. From `kind` to `left_in_silence` it tells of the reply that it got."""

    unaudited: bool = False
    rescued: bool
    rescue: RescueSummary | None = None
    fault: str | None = None
    must_act: str | None = None
    kind: ResultKind | None = None
    request_id: str | None = None
    successful: bool | None = None
    protocol_complete: bool | None = None
    stop_reason: str | None = None
    terminal_event: str | None = None
    finish_cause: FinishCause | None = None
    event_count: int | None = None
    event_types: Mapping[str, int] | None = None
    usage: Usage | None = None
    diagnostics: Sequence[Diagnostic] | None = None
    dropped_diagnostics: int | None = None
    first_content_seconds: float | None = None
    longest_gap_seconds: float | None = None
    left_in_silence: bool = False
    tokens: Tokens | None = None
    cost_dollars: float | None = None
    estimated: bool = False
    unpriced: bool = False
    delivered_attempt: int | None = None  # from 1, where that is not the last
    attempts: list[AttemptSummary]

    @property
    def delivered(self) -> AttemptSummary:
        return self.attempts[(self.delivered_attempt or 0) - 1]
