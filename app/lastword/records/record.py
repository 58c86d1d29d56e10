"""The record of one client request. Its summary has no content, no key and no query string."""

import random
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from operator import attrgetter

import msgspec

from lastword.records.captures.recording import Evidence
from lastword.records.origin import Span
from lastword.records.prices import Prices
from lastword.records.summary import (
    AttemptFacts,
    AttemptSummary,
    RequestFacts,
    RescueSummary,
    Stream,
)
from lastword_auditor.wire import (
    ANSWERS,
    AttemptResult,
    Blame,
    Diagnostic,
    Outcome,
    Report,
    Rescue,
    ResultKind,
    Tokens,
    is_accepted,
)

MAX_DIAGNOSTICS = 10
_GOING_ON = (Rescue.RECONNECT, Rescue.CONTINUATION)  # the others write the answer from its start
_attempt_facts = attrgetter(*AttemptFacts.__struct_fields__)
_request_facts = attrgetter(*RequestFacts.__struct_fields__)


class AttemptRecord(AttemptFacts, kw_only=True):
    report: Report | None  # None if the reply was relayed unjudged
    blame: Blame
    first_content_seconds: float | None
    longest_gap_seconds: float | None
    left_in_silence: bool = False
    started_at: float = 0  # by the monotonic clock
    prices: Prices | None = None
    asked_model: str | None = None  # with an ARN's account, as the settings may name it
    span: Span | None = None

    @property
    def accepted(self) -> bool:
        return is_accepted(self.status)

    @property
    def outcome(self) -> Outcome | None:
        """One that a rescue dropped was called off, however much of it had arrived."""
        if self.kind is ResultKind.DROPPED:
            return Outcome.CANCELLED
        return self.report.outcome if self.report else None

    @property
    def is_silent_failure(self) -> bool:
        return self.blame.fault == "upstream" and self.accepted and self.report is not None

    @property
    def diagnostic_codes(self) -> Sequence[str]:
        found = self.report.diagnostics if self.report else ()
        return list(dict.fromkeys([each.code for each in found])) if found else ()

    def dollars(self, tokens: Tokens, time: datetime) -> float | None:
        if self.prices is None:
            return None
        served = self.report.model if self.report else None
        return self.prices.dollars(tokens, self.asked_model, served, time.timestamp())

    def summary(self, time: datetime) -> AttemptSummary:
        return AttemptSummary(
            *_attempt_facts(self),
            outcome=self.outcome,
            fault=self.blame.fault,
            diagnostic_codes=self.diagnostic_codes,
            cost_dollars=None if self.tokens is None else self.dollars(self.tokens, time),
        )


class Attempts:
    """What several attempts add up to: the reply that the client got, and what was lost."""

    def __init__(self, attempts: Sequence[AttemptRecord], delivered: int) -> None:
        self._all = attempts
        at = delivered % len(attempts)
        self._parts = [attempts[at]]  # those that the client has bytes of, in order
        while at and attempts[at].shown_bytes:
            at -= 1
            if attempts[at].shown_bytes < attempts[at + 1].shown_bytes:
                self._parts.insert(0, attempts[at])
        starts = [at for at, part in enumerate(self._parts) if part.rescue not in _GOING_ON]
        self._kept = self._parts[max(starts, default=0) :]  # whose work was not done again

    def first_content_seconds(self) -> float | None:
        return self._parts[0].first_content_seconds

    def longest_gap_seconds(self) -> float | None:
        """At the least: how long a replay took to catch up is not known."""
        gaps = [part.longest_gap_seconds for part in self._parts]
        for before, part in pairwise(self._parts):
            gaps.append(_stall(before) + part.started_at - _end(before) + _wait(part))
        return max((gap for gap in gaps if gap is not None), default=None)

    def seconds_lost(self) -> float:
        """In waits, in stalls, and in work that was done again or thrown away."""
        useful = sum(part.duration_seconds for part in self._kept)
        useful -= sum(_stall(before) + _wait(part) for before, part in pairwise(self._kept))
        return max(0.0, _end(self._all[-1]) - self._all[0].started_at - useful)

    def dollars_lost(self, time: datetime) -> float | None:
        """None if a price is missing. A continuation wastes only its input."""
        costs = []
        for each in self._all:
            if each.tokens is None or each.rescue is Rescue.RECONNECT or each is self._kept[0]:
                continue
            tokens = each.tokens
            if any(each is part for part in self._kept):
                tokens = replace(tokens, output=0, reasoning=0)
            if (cost := each.dollars(tokens, time)) is None:
                return None
            costs.append(cost)
        return round(sum(costs, 0.0), 12)


def _end(attempt: AttemptRecord) -> float:
    return attempt.started_at + attempt.duration_seconds


def _stall(attempt: AttemptRecord) -> float:
    return (attempt.longest_gap_seconds or 0) if attempt.outcome is Outcome.TIMEOUT else 0


def _wait(attempt: AttemptRecord) -> float:
    return attempt.first_content_seconds or 0


class Record(RequestFacts, kw_only=True, dict=True):
    attempts: tuple[AttemptRecord, ...]
    blame: Blame
    delivered: int = -1  # the attempt that the client got
    received: AttemptResult | None = None  # its result, or that of the reply that it was joined to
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
        first, last = self.attempts[0], self.attempts[self.delivered]
        if last is first:
            return self._is_elsewhere(last)
        return not all("empty_answer" in each.diagnostic_codes for each in (first, last))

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
            reply = self.received or last
            summary.kind, summary.request_id = reply.kind, last.request_id
            first, gap = last.first_content_seconds, last.longest_gap_seconds
            if len(self.attempts) > 1 or summary.rescued:
                attempts = Attempts(self.attempts, self.delivered)
                summary.rescue = self._rescue(attempts)
                first, gap = attempts.first_content_seconds(), attempts.longest_gap_seconds()
            summary.first_content_seconds = first and rounded(first)
            summary.longest_gap_seconds = gap and rounded(gap)
            summary.left_in_silence = last.left_in_silence
            if reply.report is not None:
                _add_report(summary, reply.report)
            _add_costs(summary)
        return summary

    def _is_elsewhere(self, attempt: AttemptRecord) -> bool:
        return (attempt.upstream, attempt.model) != (self.upstream, self.model)

    def _rescue(self, attempts: Attempts) -> RescueSummary:
        last = self.attempts[-1]
        method = last.rescue or Rescue.RETRY
        if method is Rescue.RETRY and self._is_elsewhere(last):
            method = Rescue.FALLBACK
        dollars, seconds = attempts.dollars_lost(self.time), rounded(attempts.seconds_lost())
        return RescueSummary(method, last.shown_bytes, dollars, seconds)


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
