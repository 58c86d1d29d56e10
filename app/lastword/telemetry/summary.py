"""A record in JSON: the line in the log, and the object that /api/streams gives."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum

import msgspec

from lastword_auditor.wire import Diagnostic, FinishCause, Outcome, ResultKind, Tokens, Usage


class NotRetried(StrEnum):
    """Why no attempt followed one that failed."""

    COMMITTED = "committed"  # the client had part of it already
    NO_RETRIES = "no_retries"
    RETRIES_USED = "retries_used"
    PERMANENT = "permanent"
    HAS_EFFECTS = "has_effects"
    TOO_LATE = "too_late"
    OVER_BUDGET = "over_budget"


class AttemptSummary(msgspec.Struct, kw_only=True, gc=False):
    upstream: str
    model: str | None
    status: int | None
    request_id: str | None
    outcome: Outcome | None
    error_type: str | None
    fault: str | None
    kind: ResultKind | None = None
    diagnostic_codes: Sequence[str]
    duration_seconds: float
    tokens: Tokens | None = None
    cost_dollars: float | None = None
    estimated: bool = False


class Stream(msgspec.Struct, kw_only=True, gc=False):
    """One client request. From `kind` to `left_in_silence` it tells of the last attempt."""

    time: datetime
    id: str
    source: str
    upstream: str | None
    caller: str | None
    client: str | None = None
    trace_id: str | None = None
    method: str
    path: str
    mode: str | None
    dialect: str | None
    model: str | None
    streamed: bool
    unaudited: bool = False
    status: int | None
    outcome: Outcome | None
    error_type: str | None
    rescued: bool
    must_act: str | None = None
    not_retried: NotRetried | None = None
    fault: str | None = None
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
    duration_seconds: float
    tokens: Tokens | None = None
    cost_dollars: float | None = None
    estimated: bool = False
    unpriced: bool = False
    attempts: list[AttemptSummary]
