"""The seam: all that the rest of Lastword may know about a wire format.

A `Dialect` holds the format's fixed facts. Its `Tracker` follows one reply.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from lastword_auditor.answer_text import BATCH, AnswerText
from lastword_auditor.dialects.provider_errors import (
    NO_ERROR,
    ProviderError,
    read_error,
    vendor_error,
)
from lastword_auditor.dialects.stop_reasons import look_up, may_hide_a_limit, means_none_yet
from lastword_auditor.dialects.stream_errors import StreamError
from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.pieces import Piece, PieceKind, Stage
from lastword_auditor.report import Outcome, Tokens, Usage, worst
from lastword_auditor.requests import (
    UNKNOWN_REQUEST,
    ReplayLimits,
    RequestFields,
    RequestInfo,
    count_of,
    has_objects,
    names_json,
    repeats,
    request_fields,
    without_model,
)
from lastword_auditor.units import Key, ToolArguments
from lastword_auditor.values import dig, model_name, name_of, object_at, size_of, whole_number

E = TypeVar("E")
MAX_TOKEN_COUNT = 1 << 53
MAX_TEXTS = 16  # choices beyond so many share the last one's
PINGS = frozenset({"ping", "keepalive", "keep_alive", "heartbeat"})
GUARDRAIL = "amazon-bedrock-guardrailAction"  # a field that Bedrock adds to a model's own events
UNNAMED = ("", "message")  # SSE's name for an event that has none


class Kind(Enum):
    """What an event is to whoever relays it. Where several fit, it is the last of them.

    So a call that comes with the last word is a LAST_WORD. White space is FILLER in a call too.
    """

    PING = auto()  # a sign of life, not of progress
    FILLER = auto()  # part of the reply, but no progress: it is empty, white space or a repeat
    PREAMBLE = auto()  # structure or bookkeeping, with nothing in it to show or act on
    CONTENT = auto()  # text, reasoning, media, or the work of a tool that the provider runs
    CALL = auto()  # any part of a call that the client must run
    LAST_WORD = auto()
    ERROR = auto()
    DONE = auto()  # the `[DONE]` marker, after which OpenAI's SDKs read nothing


# For code that runs on every event: looking up an enum's member is slow before Python 3.12.
PING, FILLER, PREAMBLE, CONTENT = Kind.PING, Kind.FILLER, Kind.PREAMBLE, Kind.CONTENT
CALL = Kind.CALL
OUTPUT = (CONTENT, CALL)  # what the model has produced
CLOSING = (Kind.LAST_WORD, Kind.DONE)  # on which a client takes the reply for finished


def kind_of(delta: Any, filled: Kind = CONTENT) -> Kind:
    """Of an event that carries nothing but this piece of reasoning, arguments or the like."""
    return filled if delta and not (type(delta) is str and delta.isspace()) else FILLER


def kind_of_all(kinds: Collection[Kind | None], otherwise: Kind = PREAMBLE) -> Kind:
    """Of an event with several things in it."""
    return CALL if CALL in kinds else CONTENT if CONTENT in kinds else otherwise


class LastWord(Enum):
    """How far a reply has got with its last word."""

    NONE = auto()
    PROVISIONAL = auto()  # a finish reason, which more content takes back
    OWES_USAGE = auto()  # final, but an event with the usage follows it
    FINAL = auto()
    FAILED = auto()  # the provider reported an error, which nothing takes back


FAILED = LastWord.FAILED


class Wire(msgspec.Struct, gc=False):
    """Only the fields that the audit reads. The decoder skips the rest without copying it."""


class Tracker(ABC, Generic[E]):
    """Follows one reply. It keeps reading after a fault, and after the last word."""

    # With a dialect's own, these would be too many for Python's quick way into an object's fields.
    __slots__ = (
        *("findings", "options", "request", "arguments", "last_word", "ending", "recognised"),
        *("answered", "calls_a_tool", "has_checkpoint", "source", "pieces", "choice_in_hand"),
        *("is_whole_reply", "needs_names", "texts", "receipt", "stop_reason", "terminal_event"),
        *("error", "model", "is_blocked", "_tokens", "_thought_size", "_thought_tokens"),
        "words",
    )
    decoder: ClassVar[msgspec.json.Decoder[Any]]
    # For each field of `Usage`, and what else `tokens` reads, the paths in the provider's usage
    # object where it may stand.
    usage_paths: ClassVar[Mapping[str, tuple[tuple[str, ...], ...]]]
    counts_cache_apart: ClassVar[bool] = False  # its input count leaves out cached tokens
    counts_reasoning_apart: ClassVar[bool] = False  # its output count leaves out reasoning
    whole_event: ClassVar[str | None] = None  # the type under which an unstreamed reply is counted
    bare_terminal: ClassVar[str] = ""  # one that says nothing but that the reply is over
    known_types: ClassVar[frozenset[str]] = frozenset()  # of its blocks, items, deltas and calls

    def __init__(self, findings: Findings, options: Options, request: RequestInfo) -> None:
        self.findings = findings
        self.options = options
        self.request = request
        self.arguments = ToolArguments(findings, options)
        self.last_word = LastWord.NONE
        self.ending: Outcome | None = None  # what it says. `reach` sets both
        self.recognised = False  # some event was of this dialect
        self.answered = False  # there was more than reasoning and white space
        self.calls_a_tool = False
        self.has_checkpoint = False  # from which the client's SDK resumes by itself, after a cut
        self.source: Any = b""  # the event in hand as it came: bytes, or decoded
        self.pieces: list[Piece] | None = None  # of that event, if anyone listens
        self.words: list[str] | None = None  # each piece of the answer, for whoever empties it
        self.choice_in_hand = 0
        self.is_whole_reply: bool | None = False  # not streamed. None where the two look alike
        self.needs_names = False  # the client's SDK is reading this, as SSE
        self.texts: list[AnswerText] = []
        self.receipt = False  # the reply only acknowledges a background job
        self.stop_reason: str | None = None
        self.terminal_event: str | None = None
        self.error = NO_ERROR
        self.model: str | None = None
        self.is_blocked = False  # by a guardrail, whatever the stop reason says
        self._tokens: dict[str, int] = {}
        self._thought_size = self._thought_tokens = 0

    @abstractmethod
    def take(self, event: E, name: str) -> Kind:
        """Count and judge one event. `name` is its SSE name, or empty."""

    def knows(self, event_type: str) -> bool:
        """Whether an event of this type must have the shape that `decoder` expects."""
        return event_type in UNNAMED

    def end_without_reason(self) -> None:
        """The reply counts as finished with no last word, if anything can stand in for one."""

    def conclude(self) -> None:
        """Report what only the end of the reply can show."""

    def may_go_on(self, has_reader_left: bool = False) -> bool:
        """Whether its finish reason need not be its last word."""
        return False

    def seal(self) -> None:
        """The provider has said that nothing more is coming, by `[DONE]` or a closing brace."""

    def adapt(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """The wire event behind one that an SDK yields, or None if the SDK made it up."""
        return event

    def reach(self, last_word: LastWord, ending: Outcome | None) -> None:
        self.ending = ending
        if not self.failed:
            self.last_word = last_word

    def end(self, outcome: Outcome) -> Kind:
        """The event in hand is a terminal one."""
        self.reach(LastWord.FINAL, worst(outcome, self.ending or outcome))
        self.terminal_event = self.findings.event_type
        return Kind.ERROR if outcome is Outcome.ERROR else Kind.LAST_WORD

    def with_calls(self, said: Outcome, may_hide_a_call: bool = False) -> Outcome:
        """What a stop reason comes to, given the calls that were made."""
        if self.calls_a_tool:
            return worst(said, Outcome.TOOL_USE)
        if said is not Outcome.TOOL_USE:
            return said
        report = self.findings.unproven if may_hide_a_call else self.findings.error
        report("missing_tool_call", "it stopped for a tool, and calls none")
        return said if may_hide_a_call else Outcome.COMPLETED

    @property
    def failed(self) -> bool:
        return self.last_word is FAILED

    def fail(self, payload: Any) -> Kind:
        """Take an error, flat or nested under `error`."""
        error = dig(payload, "error") or payload
        self.recognised = True
        self.terminal_event = self.findings.event_type
        self._note_error(read_error(error))
        return Kind.ERROR

    def take_error(self, payload: Any) -> Kind:
        """Count an event that is nothing but an error, and fail."""
        self.findings.count("error")
        return self.fail(payload)

    def take_other(self, event_type: object = None) -> Kind:
        """Count an event that the dialect doesn't have. Gateways add some."""
        self.findings.count(event_type if isinstance(event_type, str) else "other")
        if self.findings.event_type in PINGS:
            return PING
        self.findings.unknown_event()
        return FILLER

    def fail_by_vendor(self, **fields: Any) -> bool:
        """Take the error, if any, in fields that are no part of the dialect."""
        if error := vendor_error(fields):
            self.take_error(error)
        return error is not None

    def note_guardrail(self, action: object) -> None:
        """Bedrock puts its guardrail's notice in the answer's place, under a normal stop."""
        self.is_blocked = self.is_blocked or action == "INTERVENED"

    def new_text(self) -> AnswerText:
        if len(self.texts) < MAX_TEXTS:
            self.texts.append(AnswerText(self.findings, self.request))
        return self.texts[-1]

    def say(self, text: AnswerText, words: str) -> Kind:
        """Take a piece of the answer."""
        text.unread += words
        if self.words is not None:
            self.words.append(words)
        if len(text.unread) >= BATCH:
            text.read()
        if not words or words.isspace():
            return FILLER
        self.answered = True
        return CONTENT

    def think(self, thought: Any) -> Kind:
        """Take a piece of reasoning, or of anything else that is written beside the answer."""
        if type(thought) is str:
            self._thought_size += size_of(thought)
        return kind_of(thought)

    def kind_of_count(self) -> Kind:
        """Of an event with nothing in it but, perhaps, a count of hidden thinking."""
        before, count = self._thought_tokens, self._tokens.get("reasoning_tokens", 0)
        self._thought_tokens = max(before, count)
        return PREAMBLE if count > before and self.ending is None else FILLER

    def tell(
        self,
        kind: PieceKind,
        stage: Stage,
        unit: Key,
        value: Any,
        *path: str | int,
        call_id: Any = None,
        name: Any = None,
    ) -> None:
        """`path` leads to the unit's object in the event. A token's path checks `pieces` first."""
        if self.pieces is not None:
            native, choice = object_at(self.source, path), self.choice_in_hand
            self.pieces.append(Piece(kind, stage, unit, value, native, call_id, name, choice))

    def believed(self, claim: Outcome) -> Outcome:
        """What a last word comes to beside the other signs, some of which follow it."""
        if self.is_blocked:
            return worst(claim, Outcome.REFUSAL)
        if claim is not Outcome.COMPLETED or not self._is_at_limit():
            return claim
        code = "hidden_token_limit"
        details = f"the answer used exactly the {self.request.token_limit} tokens allowed"
        if self.findings.tolerates(code):
            self.findings.warning(code, details)
            return claim
        self.findings.warning(code, f'{details} (tolerate = ["{code}"] would accept this)')
        return Outcome.INCOMPLETE

    def _is_at_limit(self) -> bool:
        """Usage adds up the choices. Whether a limit takes in reasoning differs by provider."""
        limit = self.request.token_limit
        if limit is None or (tokens := self.tokens) is None:
            return False
        answers = max(1, min(len(self.texts), self.request.choices or MAX_TEXTS))
        is_spent = limit * answers in (self._tokens.get("output_tokens"), tokens.output)
        return is_spent and may_hide_a_limit(self.stop_reason)

    def is_reason(self, reason: str) -> bool:
        """False for a spelling of "none yet"."""
        return not means_none_yet(reason) or reason.lower() in self.options.stop_reasons

    @staticmethod
    def name_of_reason(reason: str | None) -> str | None:
        if (name := name_of(reason)) or not reason:
            return name
        return name_of(found[0]) if (found := look_up(reason)) else None

    def meaning(self, reason: str) -> Outcome:
        known = self.known_meaning(reason)
        if known is None:
            word = name_of(reason) or "…"
            self.findings.warning(
                "unknown_stop_reason",
                f'if {word} means a whole answer, set stop_reasons = {{ "{word}" = "completed" }}',
            )
        elif known is Outcome.ERROR:
            self._note_error(read_error({"code": self.name_of_reason(reason)}))
        return known or Outcome.INCOMPLETE

    def _note_error(self, error: ProviderError) -> None:
        """The first error that has a name stands."""
        self.last_word = FAILED
        if self.error.type is None:
            self.error = error

    def known_meaning(self, reason: str) -> Outcome | None:
        if excused := self.options.stop_reasons.get(reason.lower()):
            return Outcome(excused)
        return found[1] if (found := look_up(reason)) else None

    def note_model(self, model: object) -> None:
        self.model = self.model or model_name(model)

    def note_usage(self, usage: object) -> None:
        """Counts are running totals, so the latest of each stands. Absent is not zero."""
        if not isinstance(usage, dict):
            return
        for field, paths in self.usage_paths.items():
            for path in paths:
                count = usage.get(path[0])
                if count is not None and len(path) > 1:
                    count = dig(count, *path[1:])
                if type(count) is not int and count is not None:
                    count = whole_number(count)
                if count is not None and 0 <= count < MAX_TOKEN_COUNT:
                    self._tokens[field] = count
                    break

    @property
    def next_sequence_number(self) -> int:
        return self.findings.event_count

    @property
    def usage(self) -> Usage | None:
        counts = list(map(self._tokens.get, Usage.__slots__))
        return Usage(*counts) if counts.count(None) < len(counts) else None

    @property
    def tokens(self) -> Tokens | None:
        """Compatible servers count in other ways too, which shows where a part passes its whole."""
        if not self._tokens:
            return None
        count = self._tokens.get
        read, written = count("cache_read_tokens", 0), count("cache_write_tokens", 0)
        input = count("input_tokens", 0) + count("tool_input", 0)
        output, reasoning = count("output_tokens", 0), count("reasoning_tokens", 0)
        cached, total = read + written, count("total", 0)
        fills_total = total == input + cached + output and cached != reasoning
        if self.counts_cache_apart or cached > input or fills_total:
            input += cached
        # xAI's reasoning is outside its output, and that of Gemini's chat endpoint has no count.
        if (unlisted := total - input - output) > 0 and "input_tokens" in self._tokens:
            output, reasoning = output + unlisted, reasoning or unlisted
        if self.counts_reasoning_apart or reasoning > output:
            output += reasoning
        input = max(input, total - output)  # where the total is all that tells of it
        hourly = min(written, count("cache_write_1h", 0))
        return Tokens(input, output, read, written, hourly, reasoning)

    @property
    def written_size(self) -> int:
        """Bytes of text, reasoning and tool arguments, once the reply has ended."""
        return sum(text.size for text in self.texts) + self._thought_size + self.arguments.size


def has_version(base_path: str) -> bool:
    """People give a base URL with the API's version, or without."""
    return re.search(r"/v\d[\w.]*(/|$)", base_path) is not None


class Dialect(ABC):
    name: ClassVar[str]
    # Whose format it is, and what it asks for, in the words of OpenTelemetry's GenAI conventions.
    provider: ClassVar[str]
    operation: ClassVar[str] = "chat"
    tracker: ClassVar[type[Tracker[Any]]]
    request_shape: ClassVar[type[msgspec.Struct]] = RequestFields  # what `info_from` is given
    # A request header that only this dialect's clients send.
    telltale_header: ClassVar[bytes | None] = None
    # How `user-agent` begins in a client that reads this dialect and no other.
    own_client: ClassVar[bytes | None] = None
    key_header: ClassVar[bytes] = b"authorization"
    key_parameter: ClassVar[bytes | None] = None  # where a key may stand in the query instead
    # The request headers and query parameters that are part of the format. None names an account.
    format_headers: ClassVar[tuple[bytes, ...]] = ()
    format_parameters: ClassVar[tuple[bytes, ...]] = ()
    # What its SDKs expect at the end of a base URL.
    base_suffix: ClassVar[str] = ""
    # The first segment of its paths.
    root: ClassVar[str] = "v1"
    # The word in the names of the models that it is for, if most servers of it serve only those.
    model_family: ClassVar[str] = ""
    # Other dialects that a server of this one speaks too.
    implies: ClassVar[tuple[str, ...]] = ()
    # A request's keys that let the provider choose another model than the one that it names.
    routing_keys: ClassVar[tuple[str, ...]] = ("models", "fallbacks")
    stream_error: ClassVar[StreamError] = StreamError()
    ping: ClassVar[bytes] = b""  # the type of its event that says nothing, if it has one

    @abstractmethod
    def recognises(self, event: Mapping[str, Any]) -> bool:
        """Whether a decoded event or whole reply is plainly of this dialect."""

    @abstractmethod
    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        """An error of Lastword's own, as this dialect's SDKs expect one."""

    def credential(self, key: str) -> tuple[bytes, bytes]:
        """The header that carries a key."""
        scheme = b"Bearer " if self.key_header == b"authorization" else b""
        return self.key_header, scheme + key.encode()

    def serves(self, other: "Dialect") -> bool:
        return other.name == self.name or other.name in self.implies

    def fits(self, body: bytes, model: str | None) -> bool:
        """Whether a request is in this dialect, where others use its path too."""
        return model is not None

    def replay_limits(self, request: Mapping[str, Any]) -> ReplayLimits:
        return ReplayLimits()

    def with_model(
        self, path: bytes, request: Mapping[str, Any], model: str
    ) -> tuple[bytes, dict[str, Any]]:
        """The request for this model, and no other."""
        return path, {"model": model, **without_model(request)}

    def read_request(self, body: bytes) -> RequestInfo:
        """What the body asks for. An endpoint's path can overrule it."""
        fields = request_fields(body, self.request_shape)
        return UNKNOWN_REQUEST if fields is None else self.info_from(fields)

    def info_from(self, fields: Any) -> RequestInfo:
        limit = fields.max_output_tokens or fields.max_completion_tokens or fields.max_tokens
        has_tools = has_objects(fields.tools) or has_objects(fields.functions)
        return RequestInfo(
            model_name(fields.model),
            fields.stream is True,
            choices=1 if fields.n is None else count_of(fields.n),
            token_limit=count_of(limit),
            offers_tools=has_tools and fields.tool_choice not in ("none", {"type": "none"}),
            resumes=False,
            is_form_known=isinstance(fields.stream, bool | None),
            asks_for_audio=isinstance(fields.modalities, list) and "audio" in fields.modalities,
            asks_for_json=names_json(
                fields.response_format,
                fields.output_format,
                dig(fields.text, "format"),
                dig(fields.output_config, "format"),
            ),
            asks_nothing=fields.generate is False,
            is_repeatable=repeats(fields.temperature, fields.random_seed or fields.seed),
            in_background=fields.background is True,
            is_unstored=fields.store is False,
            names_effects=bool(fields.conversation or fields.container or fields.mcp_servers),
        )
