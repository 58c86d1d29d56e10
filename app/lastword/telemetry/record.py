"""The record of one client request. Its summary has no content, no key and no query string."""

import random
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property

import msgspec

from lastword.captures.recording import Evidence
from lastword.telemetry.prices import Prices
from lastword.telemetry.span import Span
from lastword.telemetry.summary import AttemptSummary, NotRetried, Stream
from lastword_auditor.wire import (
    ANSWERS,
    Blame,
    Diagnostic,
    Outcome,
    Report,
    ResultKind,
    Tokens,
    is_accepted,
)

MAX_DIAGNOSTICS = 10


class AttemptRecord(msgspec.Struct, frozen=True, kw_only=True):
    upstream: str
    model: str | None
    status: int | None  # None if no reply came
    request_id: str | None  # the provider's
    report: Report | None  # None if the reply was relayed unjudged
    error_type: str | None
    blame: Blame
    first_content_seconds: float | None
    longest_gap_seconds: float | None
    duration_seconds: float
    kind: ResultKind | None = None
    left_in_silence: bool = False
    tokens: Tokens | None = None  # None if there is nothing to bill
    is_estimate: bool = False
    prices: Prices | None = None
    asked_model: str | None = None  # with an ARN's account, as the settings may name it
    span: Span | None = None

    @property
    def accepted(self) -> bool:
        return is_accepted(self.status)

    @property
    def is_silent_failure(self) -> bool:
        return self.blame.fault == "upstream" and self.accepted and self.report is not None

    @property
    def is_empty(self) -> bool:
        found = self.report.diagnostics if self.report else ()
        return any(diagnostic.code == "empty_answer" for diagnostic in found)

    def dollars(self, moment: float) -> float | None:
        if self.tokens is None or self.prices is None:
            return None
        served = self.report.model if self.report else None
        return self.prices.dollars(self.tokens, self.asked_model, served, moment)

    def summary(self, dollars: float | None) -> AttemptSummary:
        report = self.report
        found = report.diagnostics if report else ()
        return AttemptSummary(
            upstream=self.upstream,
            model=self.model,
            status=self.status,
            request_id=self.request_id,
            outcome=report.outcome if report else None,
            error_type=self.error_type,
            fault=self.blame.fault,
            kind=self.kind,
            diagnostic_codes=list(dict.fromkeys([d.code for d in found])) if found else (),
            duration_seconds=round(self.duration_seconds, 4),
            tokens=self.tokens,
            cost_dollars=dollars,
            estimated=self.is_estimate,
        )


class Record(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    id: str
    started_at: float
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
    attempts: tuple[AttemptRecord, ...]
    is_lost: bool = False  # no answer, neither by the client's fault nor by a shutdown
    blame: Blame
    not_retried: NotRetried | None = None
    client: str | None = None  # the program
    trace_id: str | None = None
    span: Span | None = None
    evidence: Sequence[Evidence] = ()  # for the captures' sink alone

    @property
    def is_unaudited(self) -> bool:
        return self.streamed and self.dialect is None

    @property
    def silent_failures(self) -> int:
        return sum([attempt.is_silent_failure for attempt in self.attempts])

    @property
    def rescued(self) -> bool:
        """The first choice failed or was skipped, and the client got an answer all the same."""
        if self.outcome not in ANSWERS or not self.attempts:
            return False
        last = self.attempts[-1]
        if len(self.attempts) > 1 and last.is_empty and self.attempts[0].is_empty:
            return False
        return len(self.attempts) > 1 or (last.upstream, last.model) != (self.upstream, self.model)

    @cached_property
    def json(self) -> bytes:
        line = msgspec.json.encode(self.summary)
        if not line.isascii():  # some log readers break lines at these, too
            for separator in "\x85\u2028\u2029":
                line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
        return line

    @cached_property
    def summary(self) -> Stream:
        """Made once, by whichever sink's thread asks first. It may have to load the price list."""
        summary = Stream(
            time=datetime.fromtimestamp(self.started_at, UTC),
            id=self.id,
            source=self.source,
            upstream=self.upstream,
            caller=self.caller,
            client=self.client,
            trace_id=self.trace_id,
            method=self.method,
            path=self.path,
            mode=self.mode,
            dialect=self.dialect,
            model=self.model,
            streamed=self.streamed,
            unaudited=self.is_unaudited,
            status=self.status,
            outcome=self.outcome,
            error_type=self.error_type,
            rescued=self.rescued,
            must_act=self.blame.must_act,
            fault=self.blame.fault,
            not_retried=self.not_retried,
            duration_seconds=round(self.duration_seconds, 4),
            attempts=[each.summary(each.dollars(self.started_at)) for each in self.attempts],
        )
        if self.attempts:
            last = self.attempts[-1]
            summary.kind, summary.request_id = last.kind, last.request_id
            summary.first_content_seconds = _rounded(last.first_content_seconds)
            summary.longest_gap_seconds = _rounded(last.longest_gap_seconds)
            summary.left_in_silence = last.left_in_silence
            if last.report is not None:
                _add_report(summary, last.report)
            _add_costs(summary)
        return summary


def new_id(now: float) -> str:
    """It begins with the time, so that ids sort by age and the stream log needs no other order."""
    return f"{first_id_at(now)}{random.getrandbits(40):010x}"


def first_id_at(moment: float) -> str:
    microseconds = int(moment // 1) * 10**6 + round(moment % 1 * 1e6)  # as `datetime` rounds
    return f"{min(max(0, microseconds), 16**14 - 1):014x}"


def _add_report(summary: Stream, report: Report) -> None:
    summary.successful, summary.protocol_complete = report.successful, report.protocol_complete
    summary.stop_reason, summary.terminal_event = report.stop_reason, report.terminal_event
    summary.finish_cause, summary.usage = report.finish_cause, report.usage
    summary.event_count, summary.event_types = report.event_count, report.event_types
    kept: Sequence[Diagnostic] = report.diagnostics
    if len(kept) > MAX_DIAGNOSTICS:
        kept = sorted(kept, key=lambda found: found.severity != "error")[:MAX_DIAGNOSTICS]
    summary.diagnostics = kept
    summary.dropped_diagnostics = report.dropped_diagnostics + len(report.diagnostics) - len(kept)


def _add_costs(summary: Stream) -> None:
    for attempt in summary.attempts:
        if attempt.tokens is not None:
            summary.tokens = summary.tokens + attempt.tokens if summary.tokens else attempt.tokens
            summary.estimated |= attempt.estimated
            if attempt.cost_dollars is None:
                summary.unpriced = True
            else:
                summary.cost_dollars = round((summary.cost_dollars or 0) + attempt.cost_dollars, 12)


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 4)
