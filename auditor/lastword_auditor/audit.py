"""One audit: frames go to the dialect's tracker, and the rules that all dialects share are here."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, Protocol, TypeAlias

from lastword_auditor.dialects.base import FAILED, PINGS, UNNAMED, Dialect, Kind, LastWord
from lastword_auditor.dialects.provider_errors import ProviderError, flat_error
from lastword_auditor.endpoints import streams_in_lines
from lastword_auditor.findings import Findings
from lastword_auditor.framing.base import CORRUPT, LOST, OVERSIZE, STRAY, Frame, Framing
from lastword_auditor.framing.body import BodyDecoder
from lastword_auditor.framing.json_lines import NDJSON
from lastword_auditor.framing.json_values import JSON
from lastword_auditor.framing.sse import Sse
from lastword_auditor.options import Options
from lastword_auditor.pieces import Piece
from lastword_auditor.report import (
    ANSWERS,
    SUCCESSES,
    EventCounts,
    FinishCause,
    Outcome,
    Report,
    worst,
)
from lastword_auditor.requests import UNKNOWN_REQUEST, RequestInfo
from lastword_auditor.unknowns import convert
from lastword_auditor.values import UNDECODABLE, dig, parse

# An event's kind, the offset in the body where it ends, and its data.
Judged: TypeAlias = tuple[Kind, int, bytes]

_SPECIAL_NAMES = frozenset(
    {b"error", STRAY, OVERSIZE, CORRUPT, LOST, *(name.encode() for name in PINGS)}
)
_WITHOUT_LAST_WORD = {
    FinishCause.ITERATOR_END: Outcome.TRANSPORT_CLOSED,
    FinishCause.CANCELLED: Outcome.CANCELLED,
    FinishCause.TIMEOUT: Outcome.TIMEOUT,
    FinishCause.TRANSPORT_ERROR: Outcome.ERROR,
}


class Listener(Protocol):
    def decode(self, data: bytes) -> dict[str, Any] | None:
        """An event as plain data, which the audit then reads too. None leaves decoding to it."""

    def wants_pieces(self) -> bool:
        """Of the event in hand. They take time to make, and one event can have very many."""

    def hear(self, kind: Kind, data: bytes, pieces: list[Piece]) -> None:
        """What an event said, as soon as it has been judged."""


class Phase(Enum):
    """OPENING, if there is one, leads to READING. The rest are ends, and read nothing more."""

    OPENING = auto()  # the body has yet to show that it is a reply, in a form that was asked for
    READING = auto()
    FOREIGN = auto()  # it is not in this dialect
    STOPPED = auto()  # at a loop
    CLOSED = auto()
    CLOSED_MID_EVENT = auto()


# Looking up an enum's member is slow before Python 3.12.
OPENING, READING, FOREIGN, STOPPED = Phase.OPENING, Phase.READING, Phase.FOREIGN, Phase.STOPPED


class Audit:
    """`tracker`, `findings` and `body` are for this package alone.

    `request` is what was asked for: `endpoint.read_request(path, body)` gives it, or else
    `dialect.read_request(body)`. `readable` has the framings that the client's SDK can read, and is
    empty for a reader that takes any, as an agent does. With `stops_at_loop` the audit ends where
    `fail_on` rejects a loop: its reader must check `has_stopped` after each `feed`, and then end
    the attempt with `Ending.REPETITION`. With `may_be_foreign` it stands down, and sets
    `is_foreign`, if the reply begins with an event that is not of the dialect.
    """

    def __init__(
        self,
        dialect: Dialect,
        options: Options,
        expected: Framing | None = None,
        request: RequestInfo = UNKNOWN_REQUEST,
        *,
        readable: tuple[Framing, ...] = (),
        stops_at_loop: bool = False,
        may_be_foreign: bool = False,
    ) -> None:
        self.dialect = dialect
        self.findings = Findings(options)
        self.tracker = dialect.tracker(self.findings, options, request)
        self.body = BodyDecoder(min(options.max_event_bytes, (expected or Framing).max_event_bytes))
        if expected is not None:
            self.body.expected = expected
        self.saw_done = False
        self.blind = False  # we skipped something, and it may have been the last word
        self.broken_at: int | None = None  # the offset of the first event that broke the protocol
        self._phase = OPENING if readable or may_be_foreign else READING
        self._options = options
        self._readable = readable
        self._may_be_foreign = may_be_foreign
        self._stops_at_loop = stops_at_loop
        self._decode = self.tracker.decoder.decode
        self._listener: Listener | None = None
        self._saw_stray = False
        self._flat_error: ProviderError | None = None
        self._name, self._name_as_text = b"", ""

    def tell(self, listener: Listener) -> None:
        """Of each event, from the first `feed` on."""
        self._listener = listener

    def feed(self, chunk: bytes) -> list[Judged]:
        judged: list[Judged] = []
        if self._phase is not READING and self._phase is not OPENING:
            return judged
        body, findings = self.body, self.findings
        start = body.decoder.settled
        for name, data, end in body.decoder.feed(chunk) if body.framing else self._begin(chunk):
            if self._phase is READING and self._listener is None:
                judged.append((self._judge_data(name, data), end, data))
            else:
                judge = self._judge_opening if self._phase is OPENING else self._judge
                judged.append((judge(name, data), end, data))
                if self._phase is FOREIGN:
                    return []
            if findings.faults:
                if self.broken_at is None:
                    self.broken_at = start
                if self.is_looping and self._stops_at_loop:
                    self._phase = STOPPED
                    break
            start = end
        self.tracker.source = b""
        if not self.tracker.recognised:
            self._note_flat_error(judged)
        return judged

    def push(self, event: Any) -> None:
        """Take an event that somebody else has decoded."""
        if event is None:
            self._take_null("")
        elif not isinstance(event, dict) or (event := self.tracker.adapt(event)) is not None:
            self._judge_decoded(event, "")
            self.tracker.source = b""

    def give_up(self, code: str, details: str) -> None:
        """Note that part of the body can't be audited, through no fault of the provider."""
        self.blind = True
        self.findings.limit(code, details)

    def reject_encoding(self) -> None:
        self._reject_body("the body is not in the content-encoding that it claims")

    def _reject_body(self, details: str) -> None:
        """Note that the rest of the body can't be read by anyone."""
        self.blind = True
        self.findings.fatal("unexpected_body", details)

    def close(self) -> list[Judged]:
        """Take the event, if any, that the body ended in."""
        if self._phase not in (OPENING, READING):
            return []
        judge = self._judge_opening if self._phase is OPENING else self._judge
        self._phase, was_in_event = Phase.CLOSED, self.in_event
        frames: list[Frame] = self.body.close()
        judged = [(judge(name, data), end, data) for name, data, end in frames]
        if was_in_event and not self.is_foreign and all(event[0] is Kind.PING for event in judged):
            self._phase = Phase.CLOSED_MID_EVENT
        if not self.tracker.recognised:
            self._note_flat_error(judged)
        if self.findings.event_count == 1 and not frames:
            self._close_document()
        return judged

    @property
    def framing(self) -> Framing | None:
        """The one that the body is really in. None until that shows."""
        body = self.body
        # Both begin with a brace, and only a second object tells them apart.
        if body.framing is JSON and body.expected.is_stream and self.findings.event_count > 1:
            return NDJSON if self.tracker.recognised else JSON
        return body.framing

    @property
    def media_type(self) -> bytes:
        """The one that the request calls for."""
        return self.body.expected.media_type

    @property
    def in_event(self) -> bool:
        return self.body.decoder.in_event

    @property
    def is_between_events(self) -> bool:
        """White space before the first has begun none."""
        return self.framing is None or not self.in_event

    @property
    def is_for_agent(self) -> bool:
        return self._listener is not None

    @property
    def is_recognised(self) -> bool:
        """Some event was of this dialect."""
        return self.tracker.recognised

    @property
    def is_foreign(self) -> bool:
        return self._phase is FOREIGN

    @property
    def has_stopped(self) -> bool:
        return self._phase is STOPPED

    @property
    def is_undecided(self) -> bool:
        """The reply may yet turn out to be a stranger's."""
        return self._may_be_foreign and not (self.tracker.recognised or self.is_foreign)

    @property
    def is_broken(self) -> bool:
        """A stranger's body breaks no rule of ours."""
        return bool(self.findings.faults) and self._phase is not FOREIGN

    @property
    def is_receipt(self) -> bool:
        """The reply only acknowledges a background job."""
        return self.tracker.receipt

    @property
    def fell_short(self) -> bool:
        """The auditor passed a limit or failed, and had found nothing wrong until then."""
        return bool(self.findings.limits_passed) and not (self.is_broken or self.tracker.failed)

    @property
    def error(self) -> ProviderError:
        return self.tracker.error

    @property
    def claim(self) -> Outcome | None:
        """What the provider's last word says, or None while it has not had one."""
        return Outcome.ERROR if self.tracker.last_word is FAILED else self.tracker.ending

    @property
    def is_provisional(self) -> bool:
        """More may follow the finish reason, so only the stream's proper end confirms it."""
        return self.tracker.may_go_on() and not (self.saw_done or self.tracker.failed)

    @property
    def is_looping(self) -> bool:
        """`fail_on` rejects the answer as a loop, even if a token limit then ended it."""
        return "repetition" in self.findings.faults

    @property
    def is_over(self) -> bool:
        """The last word has come, and nothing that follows can take it back."""
        if self.tracker.last_word in (LastWord.FINAL, FAILED):
            return True
        return self.saw_done and self.tracker.ending is not None

    @property
    def in_doubt(self) -> bool:
        """As things stand, the reply will not pass for the provider's honest answer."""
        claim = self.claim
        if claim is None:
            return self.is_broken or self.saw_done
        if claim not in SUCCESSES:
            return claim not in ANSWERS or self.is_looping
        if self.is_broken or not (fail_on := self._options.fail_on):
            return self.is_broken
        return any(code in fail_on for code, _ in self._guesses(claim))

    @property
    def has_content(self) -> bool:
        """Also where the content came in one event with the last word."""
        return self.tracker.answered or self.tracker.ending is Outcome.TOOL_USE

    def finish(self, cause: FinishCause, status: int | None = None) -> Report:
        self.close()
        findings, tracker = self.findings, self.tracker
        findings.event_type, findings.lacks_proof, tracker.source = None, False, b""
        if self._may_be_foreign and status in range(201, 300) and not tracker.recognised:
            self._stand_down()  # a model's reply is a 200, even an empty one
        refused = status is not None and status >= 300
        if refused and self._flat_error and not tracker.recognised:
            tracker.error = self._flat_error
        outcome = Outcome.ERROR if refused else self._conclude(cause)
        return Report(
            dialect=self.dialect.name,
            outcome=outcome,
            successful=outcome in SUCCESSES,
            protocol_complete=self.claim is not None and findings.is_sound,
            stop_reason=tracker.stop_reason,
            terminal_event=tracker.terminal_event if self.claim else None,
            finish_cause=cause,
            event_count=findings.event_count,
            event_types=EventCounts(findings.event_types),
            diagnostics=() if refused else tuple(findings.diagnostics),
            dropped_diagnostics=0 if refused else findings.dropped,
            model=tracker.model,
            usage=tracker.usage,
            tokens=tracker.tokens,
            error_type=tracker.error.type or (f"http_{status}" if refused else None),
        )

    # The verdict

    def _conclude(self, cause: FinishCause) -> Outcome:
        findings, tracker = self.findings, self.tracker
        is_cut = cause is not FinishCause.ITERATOR_END or self._phase is Phase.CLOSED_MID_EVENT
        if is_cut and self.is_provisional and tracker.may_go_on(cause is FinishCause.CANCELLED):
            tracker.reach(LastWord.NONE, None)
            tracker.stop_reason = None
        for text in tracker.texts:
            text.read()
        tracker.conclude()
        if (claim := self.claim) is None:
            return Outcome.INVALID if self.has_stopped else self._conclude_without_last_word(cause)
        claim = tracker.believed(claim)
        for code, details in self._guesses(claim):
            findings.warning(code, details)
        return claim if findings.is_sound else worst(claim, Outcome.INVALID)

    def _guesses(self, claim: Outcome) -> Iterator[tuple[str, str]]:
        """What only a finished answer can show."""
        tracker, findings = self.tracker, self.findings
        may_leak = tracker.request.offers_tools and not tracker.calls_a_tool
        if may_leak and any(text.has_markup for text in tracker.texts):
            yield "leaked_tool_call", "the text has a tool call's markup, and no tool was called"
        is_empty = not (tracker.answered or tracker.request.resumes)
        if claim is Outcome.COMPLETED and findings.is_sound and is_empty:
            yield "empty_answer", "the model finished without saying anything"
        if claim is Outcome.COMPLETED and any(text.is_open_json for text in tracker.texts):
            yield "unclosed_json", "JSON was asked for, and the answer leaves it open"

    def _conclude_without_last_word(self, cause: FinishCause) -> Outcome:
        if cause is FinishCause.ITERATOR_END:
            if self.blind:
                return Outcome.INVALID
            document = self.body.framing is JSON and self.findings.event_count > 0
            if (self._saw_stray or document) and not self.tracker.recognised:
                details = f"the body is not a reply in {self.dialect.name}: check the base URL"
                self.findings.fatal("unexpected_body", details)
                return Outcome.INVALID
        details = "the reply ended before its last word"
        if self.tracker.receipt:
            details = "this is a background job's receipt, not its answer"
        elif self.saw_done and not self._options.trust_done:
            details = (
                "[DONE] came with no last word: if this server never sends one, set trust_done"
            )
        elif self.tracker.is_whole_reply and not isinstance(self.body.framing, Sse):
            details = "the reply gives no stop reason: if this server never does, set trust_done"
        elif self.is_provisional:
            details = "the reply broke off after a finish reason that need not have been its last"
        self.findings.fatal("missing_terminal", details)
        return _WITHOUT_LAST_WORD[cause]

    def _is_waiting_for_last_word(self) -> bool:
        return self.tracker.recognised and self.claim is None and not self.tracker.receipt

    def _close_document(self) -> None:
        """One event may be a whole JSON document, whose closing brace is its `[DONE]`."""
        tracker, findings = self.tracker, self.findings
        is_json, is_whole = self.body.framing is JSON, tracker.is_whole_reply
        if is_whole is None:  # it could as well be a stream's first chunk
            is_whole = self._readable == (JSON,) or (is_json and self.body.expected is JSON)
        elif not is_json:
            says_so = tracker.whole_event in findings.event_types
            is_whole = is_whole and says_so and not tracker.request.streamed
        is_trusted = self._options.trust_done and (is_whole or is_json)
        if is_whole or is_trusted:
            tracker.seal()
        if not ((is_whole or is_trusted) and self._is_waiting_for_last_word()):
            return
        details = "the reply is whole, but gives no stop reason"
        if is_trusted or findings.excuses("missing_terminal", details):
            tracker.end_without_reason()

    # One event

    def _begin(self, chunk: bytes) -> list[Frame]:
        """Sites send plain text from an `/api/chat` of their own, or SSE much like the lines."""
        frames = self.body.feed(chunk)
        is_sse = isinstance(self.body.framing, Sse)
        if self._may_be_foreign and is_sse and streams_in_lines(self.dialect):
            self._stand_down()
            return []
        return frames

    def _judge_opening(self, name: bytes, data: bytes) -> Kind:
        """Until the body shows itself to be a reply. An error or a web page is in no form."""
        tracker, framing = self.tracker, self.body.framing
        is_readable = type(framing) in map(type, self._readable)
        tracker.needs_names = is_readable and isinstance(framing, Sse)
        was_recognised = tracker.recognised
        kind = self._judge(name, data)
        if not tracker.recognised:
            is_telling = name != CORRUPT and (kind is not Kind.PING or self._saw_stray)
            if self._may_be_foreign and is_telling:
                self._stand_down()
        elif not self._readable:
            self._end_opening()
        elif framing is not None and not tracker.failed:
            is_second_document = framing is JSON and was_recognised and kind is not Kind.PING
            if is_second_document or not (is_readable and framing is JSON):
                self._end_opening()
            if is_second_document or not is_readable:
                asked = "a stream" if self._readable[0].is_stream else "one JSON reply"
                why = (
                    f"the request asked for {asked}, and its client can't read this {framing.name}"
                )
                self.findings.error("unexpected_form", why)
        return kind

    def _end_opening(self) -> None:
        if self._phase is OPENING:  # the body's last event is judged once it is closed
            self._phase = READING

    def _note_flat_error(self, judged: list[Judged]) -> None:
        if judged and self.body.framing is JSON and self.findings.event_count == 1:
            self._flat_error = self._flat_error or flat_error(judged[0][2])

    def _stand_down(self) -> None:
        self._phase, self.blind = FOREIGN, True

    def _judge(self, name: bytes, data: bytes) -> Kind:
        if (listener := self._listener) is None:
            return self._judge_data(name, data)
        plain = None if name in _SPECIAL_NAMES else listener.decode(data)
        pieces: list[Piece] = []
        self.tracker.pieces = pieces if listener.wants_pieces() else None
        if plain is None:
            kind = self._judge_data(name, data)
        else:
            kind = self._judge_decoded(plain, name.decode(errors="replace"))
        self.tracker.pieces = None
        listener.hear(kind, data, pieces)
        return kind

    def _judge_data(self, name: bytes, data: bytes) -> Kind:
        if name in _SPECIAL_NAMES:
            return self._judge_special(name, data)
        if data == b"[DONE]":  # now, since the decoder's error would cost more than an event
            return self._take_done()
        try:
            event = self._decode(data)
        except UNDECODABLE:
            return self._judge_unusual(name.decode(errors="replace"), data)
        if name is not self._name:  # most events have the name of the one before
            self._name, self._name_as_text = name, name.decode(errors="replace")
        self.tracker.source = data
        return self.tracker.take(event, self._name_as_text)

    def _judge_special(self, name: bytes, data: bytes) -> Kind:
        findings = self.findings
        if name == OVERSIZE:
            findings.count("other")
            self.give_up("max_event_bytes", f"an event of over {self.body.limit} bytes")
            return Kind.CONTENT
        if name == LOST:
            self._reject_body("the event stream's framing is corrupt")
            return Kind.PREAMBLE
        if name == CORRUPT:
            findings.count("other")
            findings.fatal("invalid_event", "it fails its checksum, or can't be unwrapped")
            return Kind.PREAMBLE
        if name not in (b"error", STRAY):
            findings.count(name.decode())
            return Kind.PING
        payload = parse(data)
        if name == b"error" or dig(payload, "error"):
            return self.tracker.take_error(payload)
        if not isinstance(self.body.framing, Sse) and self.tracker.recognised:
            findings.error("invalid_event", "the JSON body goes on with something else")
        elif not self._saw_stray:
            findings.warning("stray_text", "the body has text that belongs to no event")
        self._saw_stray = True
        return Kind.PING

    def _judge_unusual(self, name: str, data: bytes) -> Kind:
        """Data that the quick, strict decoder would not take."""
        data = data.strip()
        if not data:
            return Kind.PING
        if data == b"[DONE]":
            return self._take_done()
        event = parse(data)
        if data == b"null":
            return self._take_null(name)
        if event is None and self._phase is Phase.CLOSED:
            self.findings.event_type = None
            self.findings.warning("truncated_event", "the body ends inside an event")
            return Kind.PING
        if event is None and data.startswith(b"{"):
            self.findings.count(name or "other")  # broken JSON is a fault under any name
            self.findings.error("invalid_event", "its data is not JSON")
            self.tracker.tell("unreadable", "delta", (), None)
            return Kind.PREAMBLE
        return self._judge_decoded(event, name)

    def _judge_decoded(self, plain: Any, name: str) -> Kind:
        findings, tracker = self.findings, self.tracker
        try:
            event = convert(plain, tracker.decoder.type, tracker.known_types)
        except UNDECODABLE as error:
            # msgspec's messages name a field and a type, never a value.
            why = str(error) if isinstance(plain, dict) else "its data is not a JSON object"
        else:
            tracker.source = plain
            return tracker.take(event, name)

        event_type = dig(plain, "type")
        event_type = event_type if isinstance(event_type, str) else name
        if event_type == "error" or dig(plain, "error"):
            return tracker.take_error(plain)
        findings.count(event_type or "other")
        if event_type in UNNAMED or tracker.knows(event_type):
            findings.error("invalid_event", why)
            if isinstance(plain, dict):
                tracker.tell("unreadable", "delta", (), None)
        else:
            findings.unknown_event()
        return Kind.FILLER

    def _take_null(self, name: str) -> Kind:
        if name not in UNNAMED:
            return self._judge_decoded(None, name)  # what that event should have held is lost
        self.findings.count(name or "other")
        self.findings.loose("invalid_event", "its data is null")
        return Kind.PING

    def _take_done(self) -> Kind:
        self.findings.count("[DONE]")
        self.saw_done = True
        self.tracker.seal()
        # OpenAI's audio models can end with usage, and no finish reason.
        is_spoken = self.tracker.request.asks_for_audio and self.tracker.usage is not None
        if (self._options.trust_done or is_spoken) and self._is_waiting_for_last_word():
            self.tracker.end_without_reason()
        return Kind.DONE
