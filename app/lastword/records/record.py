"""The record of one client request. Its summary has no content, no key and no query string."""

import random
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from operator import attrgetter

import msgspec

from lastword.records.captures.recording import Evidence
from lastword.records.origin import Span
from lastword.records.prices import Prices
from lastword.records.summary import AttemptFacts, AttemptSummary, RequestFacts, Stream
from lastword_auditor.wire import ANSWERS, Blame, Diagnostic, Report, is_accepted

MAX_DIAGNOSTICS = 10
_attempt_facts = attrgetter(*AttemptFacts.__struct_fields__)
_request_facts = attrgetter(*RequestFacts.__struct_fields__)


class AttemptRecord(AttemptFacts, kw_only=True):
    report: Report | None  # None if the reply was relayed unjudged
    blame: Blame
    first_content_seconds: float | None
    longest_gap_seconds: float | None
    left_in_silence: bool = False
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
    def diagnostic_codes(self) -> Sequence[str]:
        found = self.report.diagnostics if self.report else ()
        return list(dict.fromkeys([each.code for each in found])) if found else ()

    def summary(self, time: datetime) -> AttemptSummary:
        report, dollars = self.report, None
        if self.tokens is not None and self.prices is not None:
            served = report.model if report else None
            dollars = self.prices.dollars(self.tokens, self.asked_model, served, time.timestamp())
        return AttemptSummary(
            *_attempt_facts(self),
            outcome=report.outcome if report else None,
            fault=self.blame.fault,
            diagnostic_codes=self.diagnostic_codes,
            cost_dollars=dollars,
        )


class Record(RequestFacts, kw_only=True, dict=True):
    attempts: tuple[AttemptRecord, ...]
    blame: Blame
    delivered: int = -1  # the attempt that the client got
    is_lost: bool = False  # no answer, neither by the client's fault nor by a shutdown
    span: Span | None = None
    evidence: Sequence[Evidence] = ()  # for the captures' sink alone

    @property
    def unaudited(self) -> bool:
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
        ends = (self.attempts[0], last) if len(self.attempts) > 1 else ()
        if ends and all("empty_answer" in each.diagnostic_codes for each in ends):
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
            *_request_facts(self),
            unaudited=self.unaudited,
            rescued=self.rescued,
            fault=self.blame.fault,
            must_act=self.blame.must_act,
            attempts=[each.summary(self.time) for each in self.attempts],
        )
        if self.attempts:
            last = self.attempts[self.delivered]
            summary.delivered_attempt = self.delivered + 1 or None
            summary.kind, summary.request_id = last.kind, last.request_id
            first, gap = last.first_content_seconds, last.longest_gap_seconds
            summary.first_content_seconds = first and rounded(first)
            summary.longest_gap_seconds = gap and rounded(gap)
            summary.left_in_silence = last.left_in_silence
            if last.report is not None:
                _add_report(summary, last.report)
            _add_costs(summary)
        return summary


def new_id(now: float) -> str:
    """It begins with the time, so that ids sort by age and the stream log needs no other order."""
    return first_id_at(now) + random.randbytes(5).hex()


def first_id_at(moment: float) -> str:
    microseconds = int(moment // 1) * 10**6 + round(moment % 1 * 1e6)  # as `datetime` rounds
    return min(max(0, microseconds), 16**14 - 1).to_bytes(7).hex()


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
                earlier = summary.cost_dollars or 0
                summary.cost_dollars = round((earlier + attempt.cost_dollars) * 1e12) / 1e12


def rounded(seconds: float) -> float:
    """To four places, for a tenth of what `round` costs with them."""
    return round(seconds * 10_000) / 10_000
