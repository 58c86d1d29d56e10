"""Cuts a reply at the ends of its events, and keeps back those that would pass it off as sound."""

from typing import NamedTuple

import msgspec

from lastword_auditor.audit import Audit, Judged
from lastword_auditor.client_endings import BREAK, Cause, Habits, Stage, Trait
from lastword_auditor.dialects.base import CLOSING, OUTPUT, Kind
from lastword_auditor.framing.json_lines import NDJSON
from lastword_auditor.framing.sse import SSE, Sse, SseDecoder
from lastword_auditor.report import Outcome, Report
from lastword_auditor.values import parse

_ERROR = Kind.ERROR  # quicker to look up
TAIL_BYTES = 4


class ErrorEnding(NamedTuple):
    data: bytes
    apart: bytes  # follows it, for the client to get in a read of its own
    breaks_off: bool


class WholeEvents:
    def __init__(self, audit: Audit) -> None:
        self.waiting = bytearray()
        self.given = 0  # the offset in the body up to which it has been let through
        self.doubted_from: int | None = None
        self._has_begun = False  # some event was output, be it only reasoning
        self.report: Judged | None = None
        self._audit = audit
        self._tail = b""  # the end of what has been let through

    def take(self, chunk: bytes, events: list[Judged]) -> bytes:
        """What may go to the client now."""
        audit, given = self._audit, self.given
        until = audit.body.decoder.settled
        is_settled = until - given == len(chunk) and not (self.waiting or audit.findings.faults)
        if is_settled and len(events) == 1 and events[0][0] in OUTPUT:
            self.given, self._tail, self._has_begun = until, chunk, True
            return chunk
        self._has_begun = self._has_begun or any(event[0] in OUTPUT for event in events)
        if is_settled and chunk and not audit.in_doubt:
            self.given, self._tail, self.doubted_from = until, chunk[-TAIL_BYTES:], None
            return chunk
        self.waiting += chunk
        self.given = until = max(given, self._sound_until(events))
        ready = bytes(memoryview(self.waiting)[: until - given])
        del self.waiting[: until - given]
        if ready:
            self._tail = ready[-TAIL_BYTES:]
        return ready

    def note_report(self, events: list[Judged]) -> None:
        """Keep the provider's first error event."""
        for event in events:
            if event[0] is _ERROR and self.report is None:
                self.report = event

    def rest(self, last_event: Judged | None) -> bytes:
        """The end of a sound reply: a last event is closed, and half of one is left out."""
        if self._audit.blind or (last_event is not None and self._is_marker(last_event[0])):
            return bytes(self.waiting)
        decoder = self._audit.body.decoder
        whole = max(0, decoder.settled - self.given)
        is_whole_event = last_event is not None and last_event[0] is not Kind.PING
        mended = decoder.mend(bytes(self.waiting[whole:]), is_whole_event)
        return bytes(self.waiting[:whole]) + mended

    def padding(self, has_gone_out: bool, client: Habits) -> bytes:
        """What the client will ignore, or nothing if that could land inside an event.

        `has_gone_out` says whether the client has what was let through, or only earlier padding.
        """
        audit = self._audit
        framing = (has_gone_out and audit.framing) or audit.body.expected
        # With no line after it, padding would be a line of its own.
        is_last = framing is NDJSON and audit.is_over and not audit.in_doubt
        if (has_gone_out and (audit.blind or is_last)) or not framing.is_stream:
            return b""
        if Trait.TIMES_EVENTS in client.traits and (ping := audit.dialect.ping):
            return framing.following(ping, b'{"type": "%b"}' % ping)
        if has_gone_out and self._forbids_blank_lines():
            # It ends as the last line did, whose CR may yet get its LF.
            return framing.padding.rstrip() + self._tail[-1:]
        return framing.padding

    def error(
        self, code: str, message: str, has_gone_out: bool, cause: Cause, client: Habits
    ) -> ErrorEnding:
        """An end for the reply on which this client raises."""
        audit, tail = self._audit, self._tail if has_gone_out else b""
        form = client.form_for(cause, self._stage(has_gone_out))
        is_hop = (
            audit.tracker.request.continues
            and Trait.RESUMES in client.traits
            and cause & Cause.BREAK
        )
        if self.can_be_resumed(cause) if tail else is_hop:
            form = BREAK  # on an error event its SDK would not resume
        report = self.report if form.is_providers else None
        if not form.has_event or (report and tail and report[1] <= self.given):
            return ErrorEnding(b"", b"", form.breaks_off)
        framing = audit.framing if tail else None
        mid_event = bool(tail) and audit.blind
        if framing is None or not framing.is_stream:
            mid_event, framing = framing is not None, audit.body.expected
        wording, body = audit.dialect.stream_error, audit.dialect.error_body(502, code, message)
        if report and isinstance(said := parse(report[2]), dict) and "error" in said:
            body = said
        elif form.is_providers:  # a failure that the client would have taken for a break
            return ErrorEnding(b"", b"", True)
        if form.is_final:
            body = wording.as_final(body)
        bare = msgspec.json.encode(body) if form.is_also_bare and isinstance(framing, Sse) else b""
        if bare and not tail:  # with nothing before it, it is sure of a read of its own
            return ErrorEnding(bare, b"", form.breaks_off)
        events = wording.events(body, audit.tracker.next_sequence_number, audit.error.type)
        after = b"" if self._forbids_blank_lines() else tail
        return ErrorEnding(framing.wrap(events, after, mid_event), bare, form.breaks_off)

    def can_be_resumed(self, cause: Cause) -> bool:
        """Whether it broke after a checkpoint, from which Google's SDKs go on by themselves."""
        audit = self._audit
        is_break = bool(cause & Cause.BREAK) and audit.broken_at is None
        return is_break and audit.tracker.has_checkpoint and not audit.claim

    def is_only_a_bad_call(self, report: Report) -> bool:
        """The reply is whole, but the model wrote a call that can't be read."""
        if report.outcome is Outcome.ERROR:
            return report.stop_reason == "MALFORMED_FUNCTION_CALL" and not self._has_begun
        errors = {found.code for found in report.diagnostics if found.severity == "error"}
        return report.outcome is Outcome.INVALID and errors == {"invalid_tool_arguments"}

    def _stage(self, has_gone_out: bool) -> Stage:
        if not self._has_begun:
            return Stage.NO_CONTENT
        if not has_gone_out:
            return Stage.WITHHELD
        return Stage.CALL if self._audit.tracker.calls_a_tool else Stage.CONTENT

    def _is_marker(self, kind: Kind) -> bool:
        """It has no part of the answer, so it goes out as it came, with a blank line or none."""
        tracker = self._audit.tracker
        is_bare = kind is Kind.LAST_WORD and tracker.terminal_event == tracker.bare_terminal
        return is_bare or kind is Kind.DONE

    def _forbids_blank_lines(self) -> bool:
        """After an `id` or a `retry`, OpenAI's Python SDK takes one for an event, and raises."""
        body = self._audit.body
        has_ids = isinstance(body.decoder, SseDecoder) and body.decoder.has_ids
        return has_ids and body.framing is SSE and self._tail.endswith((b"\n", b"\r"))

    def _sound_until(self, events: list[Judged]) -> int:
        audit = self._audit
        settled = audit.body.decoder.settled
        if audit.blind and not (audit.is_broken or audit.tracker.failed):
            # We can't tell where its events end, and that is not the client's problem.
            return self.given + len(self.waiting)
        if not audit.in_doubt:
            self.doubted_from = None
            # Ollama pads with spaces, which stand before a line and are no part of it.
            is_padded = audit.body.expected is NDJSON and audit.is_between_events
            return self.given + len(self.waiting) if is_padded else settled
        # The reply may yet end in a token limit or a refusal, and then all of this goes out.
        if self.doubted_from is None:
            starts = (self.given, *(end for _, end, _ in events))
            suspects = [
                at for at, event in zip(starts, events, strict=False) if event[0] in CLOSING
            ]
            if audit.broken_at is not None:
                suspects.append(audit.broken_at)
            self.doubted_from = min(suspects, default=None)
        return settled if self.doubted_from is None else self.doubted_from
