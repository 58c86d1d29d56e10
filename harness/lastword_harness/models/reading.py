"""From audited events to a reply. Over HTTP and inside the service, it is read the same way."""

import logging
import math
from collections.abc import Iterable

from lastword_auditor.wire import (
    ANSWERS,
    PING,
    SUCCESSES,
    AttemptResult,
    Audit,
    Kind,
    Outcome,
    Piece,
    Report,
    ResultKind,
    error_message,
)
from lastword_harness.content.messages import Native, calls_of, text_of
from lastword_harness.models.base import DeltaKind, Failure, Reply
from lastword_harness.models.codecs import CODECS
from lastword_harness.models.codecs.assembler import Assembled
from lastword_harness.models.codecs.base import WireRequest
from lastword_harness.models.codecs.fragments import (
    Json,
    OverLimit,
    TooDeep,
    TooManyValues,
    Unreadable,
    decode,
    settled,
)
from lastword_harness.models.codecs.sources import distinct
from lastword_harness.models.refusals import failure_of
from lastword_harness.support.large_json import values_in

MAX_REPLY_BYTES = 256 << 20
EVENT_ALLOWANCE = 400_000  # JSON values: a summary repeats the request's tools, and logprobs
MAX_ERROR_BYTES = 64 << 10
SHORTEST_KEY = 8  # a shorter one is a placeholder, and could be any word of a message
_ERROR, _DONE, _LAST_WORD = Kind.ERROR, Kind.DONE, Kind.LAST_WORD  # quicker to look up
logger = logging.getLogger(__name__)


def without_keys(message: str, keys: Iterable[str]) -> str:
    """A server can quote the key that it refuses."""
    for key in keys:
        if len(key) >= SHORTEST_KEY:
            message = message.replace(key, "[key]")
    return message


class Reading:
    """The listener of one audit."""

    def __init__(
        self, audit: Audit, sent: WireRequest, choices: int | None, max_values: int | None
    ) -> None:
        """`choices` is how many the request asked for."""
        self._sent = sent
        self._first_event = b""  # an error's body, if it is in no shape that the auditor knows
        self._codec = codec = CODECS[audit.dialect.name]
        self._assembler = codec.assembler(choices == 1, max_values or math.inf)
        self._event: Json | Exception | None = None  # the one in hand, or why it was not decoded
        self._is_over_limit = False
        self._size = 0
        self._providers_words = ""
        self._unreadable: str | None = None
        audit.tell(self)

    @property
    def is_too_large(self) -> bool:
        return self._size > MAX_REPLY_BYTES

    def decode(self, data: bytes) -> Json | None:
        if self._unreadable is None and self._size + len(data) <= MAX_REPLY_BYTES:
            try:
                self._count(data)
                self._event = event = decode(data)
                return event
            except Exception as error:
                self._event = error  # it may yet turn out to be a ping, or half a last event
        return None

    def wants_pieces(self) -> bool:
        return type(self._event) is dict

    def hear(self, kind: Kind, data: bytes, pieces: list[Piece]) -> None:
        event, self._event = self._event, None
        if kind is _ERROR:
            self._providers_words = self._providers_words or error_message(data) or ""
        elif kind is not PING and kind is not _DONE:
            if not self._size:
                self._first_event = data if len(data) <= MAX_ERROR_BYTES else b""
                self._assembler.deltas.append(("start", ""))
            self._size += len(data)
            self._assemble(event, pieces)
            if kind is _LAST_WORD:
                self._assembler.deltas.append(("end", ""))

    def take_deltas(self) -> list[tuple[DeltaKind, str]]:
        """What there is to show of the events that came since the last time."""
        deltas, self._assembler.deltas = self._assembler.deltas, []
        return deltas

    def reply(self, result: AttemptResult, cause: str = "") -> Reply:
        """`cause` is what broke the connection."""
        if (report := result.report) is None:
            return Reply(outcome=Outcome.INVALID, failure=Failure("the reply was only a receipt"))
        outcome = report.outcome
        is_answer = outcome in ANSWERS and result.kind is not ResultKind.BROKEN  # as a loop is
        if is_answer and (answer := self._answer(report, result.is_empty)):
            return answer
        retryable = result.retryable
        if is_answer and outcome in (Outcome.REFUSAL, Outcome.INCOMPLETE):  # no fault hides these
            cause, retryable = self._unreadable or "", False
        elif outcome in ANSWERS or self.is_too_large:
            outcome, cause = Outcome.INVALID, self._unreadable or ""
            # A model may well write its call better next time.
            retryable = not (self.is_too_large or self._is_over_limit)
        cause = report.error_type or cause or _first_fault(report)
        words = self._providers_words
        if not (words or result.accepted):
            words = error_message(self._first_event) or ""
        message = ": ".join(filter(None, (outcome, cause, words)))
        failure = failure_of(result, words, message, retryable)
        return Reply(outcome=outcome, failure=failure)

    def _assemble(self, event: Json | Exception | None, pieces: list[Piece]) -> None:
        if self.is_too_large:
            self._unreadable = f"the reply is larger than {MAX_REPLY_BYTES} bytes"
        elif isinstance(event, Exception):
            self._note_fault(event)
        elif event is not None:
            try:
                self._assembler.take(event, pieces)
            except Exception as error:
                self._note_fault(error)

    def _count(self, data: bytes) -> None:
        """Some dialects send arguments as an object. An event may also hold what we don't keep."""
        most = EVENT_ALLOWANCE + self._assembler.max_values
        if len(data) > most and values_in(data.decode("latin-1"), most) > most:
            raise TooManyValues(self._assembler.max_values)

    def _answer(self, report: Report, is_empty: bool) -> Reply | None:
        if self._unreadable is not None:
            return None
        try:
            whole = self._assembler.finish()
            _check_agreement(whole, report.outcome, is_empty)
            sources = distinct(whole.sources, len(text_of(whole.parts)))
            items = settled(whole.native)
        except Exception as error:
            self._note_fault(error)
            return None
        for call in calls_of(whole.parts):
            call["name"] = self._sent.tool_names.get(call["name"], call["name"])
        dialect = self._codec.dialect
        native = Native(
            dialect=dialect, source=self._sent.source, prefix=self._sent.prefix, items=items
        )
        return Reply(
            outcome=report.outcome,
            stop_reason=report.stop_reason,
            parts=whole.parts,
            thinking=whole.thinking,
            native=native if items else None,
            sources=tuple(sources),
        )

    def _note_fault(self, error: Exception) -> None:
        if isinstance(error, RecursionError):  # the turn refuses what is deep but can be read
            error = TooDeep()
        self._is_over_limit = isinstance(error, OverLimit)
        if isinstance(error, Unreadable):
            self._unreadable = str(error)
            return
        logger.warning(
            "a %s reply could not be read: %s", self._codec.dialect, type(error).__name__
        )
        self._unreadable = "the reply has a shape that the harness can't read"


def _first_fault(report: Report) -> str:
    """The details of an invalid reply name the setting, if any, that would excuse it."""
    for found in report.diagnostics:
        if found.severity == "error":
            is_invalid = report.outcome is Outcome.INVALID
            return f"{found.code}: {found.details}" if is_invalid else found.code
    return ""


def _check_agreement(whole: Assembled, outcome: Outcome, is_empty: bool) -> None:
    """What was assembled must be the success that the auditor saw."""
    has_calls = bool(calls_of(whole.parts))
    if outcome in SUCCESSES and whole.has_cut_call:
        raise Unreadable("a tool call is not whole")
    if outcome is Outcome.TOOL_USE and not has_calls:
        raise Unreadable("the reply asks for a kind of tool that the harness can't run")
    if outcome is Outcome.COMPLETED and has_calls:
        raise Unreadable("the reply has a tool call that the auditor did not pass")
    if outcome is Outcome.COMPLETED and not (is_empty or whole.parts or whole.native):
        raise Unreadable("the reply has an answer that the harness can't find")
