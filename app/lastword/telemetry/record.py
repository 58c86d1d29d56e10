"""The record of one client request. It holds no content, no key and no query string."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from lastword_auditor import Outcome, Report
from lastword_auditor.report import ANSWERS


class Fault(StrEnum):
    """Who must act."""

    NONE = "none"
    CLIENT = "client"
    UPSTREAM = "upstream"


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptRecord:
    upstream: str
    model: str | None
    status: int | None  # None if no reply came
    request_id: str | None  # the provider's
    report: Report | None  # None if the reply was relayed unjudged
    error_type: str | None
    fault: Fault | None
    first_content_seconds: float | None
    longest_gap_seconds: float | None
    duration_seconds: float

    @property
    def accepted(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def is_empty(self) -> bool:
        found = self.report.diagnostics if self.report else ()
        return any(diagnostic.code == "empty_answer" for diagnostic in found)

    def summary(self) -> dict[str, Any]:
        return {
            "upstream": self.upstream,
            "model": self.model,
            "status": self.status,
            "request_id": self.request_id,
            "outcome": self.report and self.report.outcome,
            "error_type": self.error_type,
            "fault": self.fault,
            "duration_seconds": _rounded(self.duration_seconds),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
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

    @property
    def rescued(self) -> bool:
        """The first choice failed or was skipped, and the client got an answer all the same."""
        if self.outcome not in ANSWERS or not self.attempts:
            return False
        last = self.attempts[-1]
        if last.is_empty and self.attempts[0].is_empty and len(self.attempts) > 1:
            return False
        return len(self.attempts) > 1 or (last.upstream, last.model) != (self.upstream, self.model)

    def summary(self) -> dict[str, Any]:
        """One flat object: the request, the last attempt's report, and each attempt in short."""
        last = self.attempts[-1] if self.attempts else None
        report = last and last.report
        return {
            "time": datetime.fromtimestamp(self.started_at, UTC),
            "id": self.id,
            "source": self.source,
            "upstream": self.upstream,
            "caller": self.caller,
            "method": self.method,
            "path": self.path,
            "mode": self.mode,
            "dialect": self.dialect,
            "model": self.model,
            "streamed": self.streamed,
            "status": self.status,
            "outcome": self.outcome,
            "error_type": self.error_type,
            "fault": last and last.fault,
            "rescued": self.rescued,
            "request_id": last and last.request_id,
            **{field: getattr(report, field, None) for field in _REPORT_FIELDS},
            "first_content_seconds": _rounded(last.first_content_seconds if last else None),
            "longest_gap_seconds": _rounded(last.longest_gap_seconds if last else None),
            "duration_seconds": _rounded(self.duration_seconds),
            "attempts": [attempt.summary() for attempt in self.attempts],
        }


_REPORT_FIELDS = (
    "successful",
    "protocol_complete",
    "stop_reason",
    "terminal_event",
    "finish_cause",
    "event_count",
    "usage",
    "diagnostics",
    "dropped_diagnostics",
)


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 4)
