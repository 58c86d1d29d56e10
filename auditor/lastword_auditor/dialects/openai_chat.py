"""OpenAI's Chat Completions, and the many servers that copy it.

The last word is a `finish_reason` on every choice. `[DONE]` is not one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import msgspec

from lastword_auditor.dialects.base import (
    CALL,
    CONTENT,
    FILLER,
    GUARDRAIL,
    OUTPUT,
    PREAMBLE,
    Kind,
    Wire,
    kind_of,
    kind_of_all,
)
from lastword_auditor.dialects.choices import ABOVE_CALL, Choice, ChoicesTracker
from lastword_auditor.dialects.openai_common import OpenAIDialect
from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.pieces import PieceKind, Stage
from lastword_auditor.report import SUCCESSES, Outcome, worst
from lastword_auditor.requests import RequestInfo
from lastword_auditor.units import Key
from lastword_auditor.unknowns import is_unknown
from lastword_auditor.values import dig, small_key, text_of


class ChatFunction(Wire):
    name: str | None = None
    arguments: Any = None  # a few servers send an object
    input: Any = None  # a custom tool's


class ToolCall(Wire):
    index: int | None = None
    id: str | None = None
    type: Any = None
    function: ChatFunction | None = None
    custom: ChatFunction | None = None  # its input is free text


class Audio(Wire):
    id: Any = None
    data: str | None = None
    transcript: str | None = None
    expires_at: Any = None

    @property
    def only_expires(self) -> bool:
        return bool(self.expires_at) and not (self.id or self.data or self.transcript)


class ChatDelta(Wire):
    role: Any = None
    content: Any = None  # Mistral sends a list of parts
    refusal: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_text: Any = None
    reasoning_details: Any = None
    thinking: Any = None
    images: Any = None
    executed_tools: Any = None
    audio: Audio | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: ChatFunction | None = None


class WireChoice(Wire):
    index: int | None = None
    delta: ChatDelta | None = None
    message: ChatDelta | None = None
    finish_reason: str | None = None
    # Where other servers say why they stopped.
    native_finish_reason: Any = None
    camel_reason: Any = msgspec.field(default=None, name="finishReason")
    finish_details: Any = None
    stop_reason: Any = None  # vLLM puts the caller's stop sequence here
    camel_stop_reason: Any = msgspec.field(default=None, name="stopReason")
    error: Any = None


class ChatChunk(Wire):
    choices: list[WireChoice] | None = None
    object: Any = None
    type: Any = None
    model: Any = None
    usage: Any = None
    x_groq: Any = None
    error: Any = None
    # Where some vendors report a failure.
    code: Any = None
    error_code: Any = None
    base_resp: Any = None
    message: Any = None
    msg: Any = None
    error_msg: Any = None
    guardrail: Any = msgspec.field(default=None, name=GUARDRAIL)


@dataclass(slots=True)
class StreamedCall:
    number: int
    is_known: bool = True  # its type is
    named: bool = False
    parsed: bool = False  # its arguments were whole, and have been let go
    overrun: bool = False  # and then more of them came
    arguments: bytearray = field(default_factory=bytearray)


@dataclass(slots=True)
class StreamedCalls:
    """One choice's tool calls."""

    all: list[StreamedCall] = field(default_factory=list)
    by_id: dict[tuple[int | None, str | int], StreamedCall] = field(default_factory=dict)
    latest: dict[int | None, StreamedCall] = field(default_factory=dict)  # by index


_NO_DELTA = ChatDelta()
_HELPER_EVENTS = ("content.", "refusal.", "tool_calls.", "logprobs.")


class ChatTracker(ChoicesTracker[ChatChunk]):
    decoder = msgspec.json.Decoder(ChatChunk)
    whole_event = "chat.completion"
    chunk_event = "chat.completion.chunk"
    known_types = frozenset({"function", "custom"})
    usage_paths = MappingProxyType(
        {
            "input_tokens": (("prompt_tokens",),),
            "output_tokens": (("completion_tokens",),),
            "cache_read_tokens": (
                ("prompt_tokens_details", "cached_tokens"),
                ("prompt_cache_hit_tokens",),
                ("cache_read_input_tokens",),
            ),
            "cache_write_tokens": (
                ("prompt_tokens_details", "cache_write_tokens"),
                ("cache_creation_input_tokens",),
            ),
            "reasoning_tokens": (("completion_tokens_details", "reasoning_tokens"),),
            "total": (("total_tokens",),),
        }
    )

    def __init__(self, findings: Findings, options: Options, request: RequestInfo) -> None:
        super().__init__(findings, options, request)
        self._calls: dict[int, StreamedCalls] = {}
        # For a listener.
        self._position = 0  # of the choice in hand
        self._words: Stage = "delta"  # what a message's are: "whole", once deltas have had some
        self._thoughts: Stage = "delta"

    def adapt(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """`chat.completions.stream()` wraps each chunk, and adds events of its own."""
        event_type = event.get("type")
        if event_type == "chunk" and isinstance(event.get("chunk"), dict):
            return dict(event["chunk"])
        made_up = isinstance(event_type, str) and event_type.startswith(_HELPER_EVENTS)
        return None if made_up else event

    def take(self, event: ChatChunk, name: str) -> Kind:
        failed = event.error or event.object == "error" or event.type == "error"
        if event.base_resp or event.code or event.error_code or event.guardrail:
            self.note_guardrail(event.guardrail)
            if not (failed or event.type) and self.fail_by_vendor(**msgspec.structs.asdict(event)):
                return Kind.ERROR
        if event.choices is None and not failed and event.usage is None:
            return self.take_other(name or event.type)
        whole = event.object == "chat.completion"
        self.findings.count("error" if failed else "chat.completion" if whole else self.chunk_event)
        kind = FILLER
        if not self.recognised:
            self.recognised, kind = True, PREAMBLE
            self._note_whole_reply(event)
        if self.model is None:
            self.note_model(event.model)
        if event.usage or event.x_groq:
            self.note_usage(event.usage or dig(event.x_groq, "usage"))
            kind = self.kind_of_count() if kind is FILLER else kind
        if failed:
            self.fail(event.error or {"code": event.code, "type": event.type})
        choices, position = event.choices or (), 0
        for choice in choices:
            if self.pieces is None:
                taken = self._take_choice(choice, position, choices)
            else:
                taken = self._take_aloud(choice, position, choices)
            if taken is not FILLER and (kind is not CALL or taken in ABOVE_CALL):
                kind = taken
            position += 1  # noqa: SIM113 (`enumerate` is slow to make for one item)
        return Kind.ERROR if failed else kind

    def _note_whole_reply(self, first: ChatChunk) -> None:
        """Its answer is in `message`, and a `delta` beside that is a stub."""
        if first.object != "chat.completion.chunk":
            for position, choice in enumerate(first.choices or ()):
                if _has_answer(choice.message) and not _has_answer(choice.delta):
                    self._tell_delta(choice, position)
                    choice.delta = None
                if choice.delta is None and (message := choice.message):
                    is_filled = bool(message.role) or _has_answer(message)
                    self.is_whole_reply = self.is_whole_reply or is_filled

    def _take_choice(self, wire: WireChoice, position: int, among: Sequence[WireChoice]) -> Kind:
        if wire.error:
            return self.fail(wire.error)
        delta = wire.delta or wire.message or _NO_DELTA
        index = position if wire.index is None else wire.index
        words, audio = delta.content, delta.audio
        media = delta.images or (audio and (audio.data or audio.transcript))
        aside = delta.reasoning_content or delta.reasoning or delta.executed_tools
        acts = delta.tool_calls or delta.function_call or delta.refusal
        if words is not None and type(words) is not str:
            parts = list(_parts_of(words))
            words = "".join([text_of(value) for of, value in parts if of == "text"])
            aside = aside or any(of == "reasoning" for of, _ in parts)
            media = media or any(of == "native" for of, _ in parts)
        reason = wire.finish_reason
        elsewhere = wire.camel_reason or wire.finish_details or wire.native_finish_reason
        if reason or elsewhere or wire.stop_reason or wire.camel_stop_reason:
            reason = self._reason_of(wire)

        choice = self.choices.get(index)
        if choice is None:
            if not (words or media or aside or acts or delta.role or reason):
                return _kind_of_rest(delta)  # perhaps a note, such as Azure's filter results
            if (choice := self.choice_for(index, is_alone=len(among) == 1)) is None:
                return FILLER
        kind = self.say(choice.text, words) if words else None
        if aside and kind is not CONTENT:
            kind = self.think(aside)
        if media:
            self.answered, kind = True, CONTENT
        if acts and (acted := self._take_acts(choice, delta, whole=wire.delta is None)):
            kind = CONTENT if kind is CONTENT and acted is FILLER else acted
        if kind is not None and choice.once_said is not None:
            self.go_on(choice)
        choice.outputs += kind in OUTPUT

        if reason:
            return self.take_reason(choice, reason, self._meaning_of(reason, wire), kind)
        if audio and audio.data:
            choice.spoke = True
        elif audio and audio.only_expires and choice.spoke and not (kind or choice.said):
            # OpenAI can end a spoken answer with this update, and no finish_reason.
            return self.finish_choice(choice, None, Outcome.COMPLETED)
        return _kind_of_rest(delta) if kind is None else kind

    def _reason_of(self, wire: WireChoice) -> str | None:
        for reason in (wire.finish_reason, wire.camel_reason, _details_reason(wire)):
            if reason and isinstance(reason, str) and self.is_reason(reason):
                return reason
        for reason in (wire.native_finish_reason, wire.stop_reason, wire.camel_stop_reason):
            if isinstance(reason, str) and self.known_meaning(reason):
                return reason
        return None

    def _meaning_of(self, reason: str, wire: WireChoice) -> Outcome:
        said = self.meaning(reason)
        # OpenRouter says `tool_calls` over arguments that the token limit cut.
        for native in (wire.native_finish_reason, wire.camel_reason, _details_reason(wire)):
            if isinstance(native, str) and self.known_meaning(native) not in (None, *SUCCESSES):
                said = worst(said, self.meaning(native))
        return said

    def _take_acts(self, choice: Choice, delta: ChatDelta, whole: bool) -> Kind | None:
        """Take a refusal and tool calls. None if they were only empty fields."""
        kinds = []
        for at, fragment in enumerate(_fragments(delta)):
            kinds.append(kind := self._take_call(choice, fragment, whole))
            if self.pieces is not None and not whole:
                self._tell_fragment(choice, fragment, at, "call" if kind else "native")
        if delta.refusal:
            choice.refused = True
            kinds.append(self.think(delta.refusal))
        return kind_of_all(kinds, FILLER) if any(kinds) else None

    def _take_call(self, choice: Choice, fragment: ToolCall, whole: bool) -> Kind | None:
        is_known = not is_unknown(fragment.type, self.known_types)
        if (function := fragment.function or fragment.custom) is None:
            if is_known:
                return None
            choice.may_hide_a_call = self.answered = True
            return CALL
        arguments = text_of(function.arguments)
        if not (function.name or arguments or function.arguments or function.input):
            return None
        calls = self._calls.setdefault(choice.index, StreamedCalls())
        call_id = small_key(fragment.id) if fragment.id else None
        call = None if whole else self._continued(calls, fragment.index, call_id, function.name)
        if call is None:
            if not self.admit_unit():
                return CALL
            calls.all.append(call := StreamedCall(len(calls.all), is_known))
            if call_id is not None:
                calls.by_id[fragment.index, call_id] = call
        calls.latest[None] = calls.latest[fragment.index] = call
        choice.calls_a_tool = self.calls_a_tool = True
        is_named_now = bool(function.name) and not call.named
        call.named = call.named or is_named_now
        if fragment.function and arguments:
            call.overrun = call.overrun or (call.parsed and not arguments.isspace())
            self.arguments.add(call.arguments, arguments)
        elif function.input:  # a custom tool's, which is no JSON
            self.think(function.input)
        return kind_of(is_named_now or arguments or function.arguments or function.input, CALL)

    @staticmethod
    def _continued(
        calls: StreamedCalls, index: int | None, call_id: str | int | None, name: str | None
    ) -> StreamedCall | None:
        """The call that a fragment extends. Some servers give parallel calls one index, or none."""
        if call_id is not None and (index, call_id) in calls.by_id:
            return calls.by_id[index, call_id]
        latest = calls.latest.get(index)
        if name and latest is not None and latest.named:
            return latest if call_id is None and index is not None else None
        return latest

    def find_faults(self, choice: Choice) -> dict[str, str]:
        faults: dict[str, str] = {}
        calls = self._calls.get(choice.index)
        for call in calls.all if calls else ():
            where = f"tool call {call.number} of choice {choice.index}"
            note = faults.__setitem__ if call.is_known else self.findings.unproven
            if not call.named:
                note("delta_without_start", f"{where} was never given a name")
            if call.overrun or not self.arguments.are_whole(call.arguments):
                note("invalid_tool_arguments", f"the arguments of {where} are not JSON")
            elif call.arguments.strip():
                call.parsed = True
                self.arguments.release(call.arguments)
        return faults

    # For a listener

    def _take_aloud(self, wire: WireChoice, position: int, among: Sequence[WireChoice]) -> Kind:
        self._tell_delta(wire, position)
        kind = self._take_choice(wire, position, among)
        # Beside each delta, some servers send the message so far.
        if wire.message and (wire.finish_reason or not _has_words(wire.delta)):
            self._tell_message(wire.message, wire.delta)
        return kind

    def _tell_delta(self, wire: WireChoice, position: int) -> None:
        self._position = position
        self.choice_in_hand = position if wire.index is None else wire.index
        if wire.delta and self._tell_words(wire.delta, "delta", "delta", "delta"):
            self._thoughts = "whole"
        if _has_words(wire.delta):
            self._words = self._thoughts = "whole"

    def _tell_message(self, message: ChatDelta, delta: ChatDelta | None) -> None:
        """It repeats what deltas have brought. Without them, it is a delta itself."""
        if delta and message.content == delta.content:
            message.content = None
        self._tell_words(message, "message", self._words, "whole" if delta else self._thoughts)
        for at, fragment in enumerate(_fragments(message)):
            if _is_filled(fragment.function or fragment.custom):
                unit = ("event", self.findings.event_count, "choice", self._position, "call", at)
                self._tell_call("call", self._words, unit, fragment, "message", at)
        if delta is None:
            self.tell("native", "end", ("choice", self.choice_in_hand), None)

    def _tell_words(self, delta: ChatDelta, key: str, words: Stage, thoughts: Stage) -> bool:
        """Whether it has reasoning."""
        unit = ("choice", self.choice_in_hand)
        self.tell("native", thoughts, unit, None, "choices", self._position, key)
        if thought := _reasoning_in(delta):
            self.tell("reasoning", thoughts, unit, thought)
        if words == "whole":
            self.tell("text", words, unit, delta.content)
        else:
            for kind, value in _parts_of(delta.content):
                self.tell(kind, words, unit, value)
            if delta.refusal:
                self.tell("text", words, unit, delta.refusal)
        return bool(thought)

    def _tell_fragment(self, choice: Choice, fragment: ToolCall, at: int, kind: PieceKind) -> None:
        """Once it has been taken. One with nothing of the call in it may still have a signature."""
        calls, call_id = self._calls.get(choice.index), fragment.id and small_key(fragment.id)
        if calls and (call := self._continued(calls, fragment.index, call_id, None)):
            unit = ("choice", choice.index, "call", call.number)
            self._tell_call(kind, "delta", unit, fragment, "delta", at)

    def _tell_call(
        self, kind: PieceKind, stage: Stage, unit: Key, fragment: ToolCall, key: str, at: int
    ) -> None:
        function = fragment.function or fragment.custom or ChatFunction()
        value = function.input if function.arguments is None else function.arguments
        path = ("choices", self._position, key, "tool_calls", at)
        self.tell(kind, stage, unit, value, *path, call_id=fragment.id, name=function.name)


def _fragments(delta: ChatDelta) -> list[ToolCall]:
    return delta.tool_calls or [ToolCall(index=0, function=delta.function_call)]


def _is_filled(function: ChatFunction | None) -> bool:
    """A stub can have every field of a call, each of them empty."""
    return function is not None and bool(function.name or function.arguments or function.input)


def _has_words(delta: ChatDelta | None) -> bool:
    """Text or a call."""
    if delta is None or delta.content or delta.refusal:
        return delta is not None
    return any(_is_filled(call.function or call.custom) for call in _fragments(delta))


def _has_answer(delta: ChatDelta | None) -> bool:
    return _has_words(delta) or bool(delta and (delta.audio or delta.images))


def _kind_of_rest(delta: ChatDelta) -> Kind:
    """Reasoning under a rarer name is progress. It reopens no choice: signatures come late."""
    thoughts = [delta.reasoning_text, delta.thinking]
    if isinstance(details := delta.reasoning_details, list):
        thoughts += [dig(detail, key) for detail in details for key in ("text", "summary", "data")]
    return PREAMBLE if CONTENT in map(kind_of, thoughts) else FILLER


def _reasoning_in(delta: ChatDelta) -> str:
    """A server that has several of these says the same in each. Some keep settings in them."""
    for thought in (delta.reasoning_content, delta.reasoning, delta.reasoning_text, delta.thinking):
        if thought is not None and (text := text_of(thought)):
            return text
    details = delta.reasoning_details if isinstance(delta.reasoning_details, list) else ()
    return "".join([text_of(dig(d, "text")) or text_of(dig(d, "summary")) for d in details])


def _parts_of(content: Any) -> Iterator[tuple[PieceKind, Any]]:
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            if part is not None:
                yield "text", part
        elif part.get("type") in ("thinking", "reasoning"):
            thinking = part.get("thinking") or part.get("reasoning") or part.get("text")
            thoughts = thinking if isinstance(thinking, list) else [{"text": thinking}]
            text = "".join([text_of(dig(thought, "text")) for thought in thoughts])
            yield "reasoning", text
        elif "text" in part:
            yield "text", part["text"]
        elif part:
            yield "native", part


def _details_reason(wire: WireChoice) -> Any:
    return dig(wire.finish_details, "type") or wire.finish_details


class OpenAIChat(OpenAIDialect):
    name = "openai-chat"
    tracker = ChatTracker
    implies = ("openai-completions",)

    def recognises(self, event: Mapping[str, Any]) -> bool:
        return "choices" in event
