"""Cohere's `/v2/chat`.

    message-start tool-plan-delta* (content-start content-delta* content-end)*
    (tool-call-start tool-call-delta* tool-call-end)* message-end

The last word is `message-end`. Citations open and close anywhere between.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from lastword_auditor.dialects.base import CONTENT, PREAMBLE, Dialect, Kind, Wire
from lastword_auditor.dialects.blocks import BlocksTracker
from lastword_auditor.dialects.stream_errors import CohereError
from lastword_auditor.pieces import PieceKind
from lastword_auditor.report import Outcome, Tokens
from lastword_auditor.units import Key
from lastword_auditor.unknowns import is_unknown
from lastword_auditor.values import dig


class CohereContent(Wire):
    type: Any = None
    text: Any = None
    thinking: Any = None


class CohereFunction(Wire):
    name: Any = None
    arguments: Any = None


class CohereCall(Wire):
    id: Any = None
    type: Any = None
    function: CohereFunction | None = None


class CohereMessage(Wire):
    # One in a delta, and a list in a whole message.
    content: CohereContent | list[CohereContent] | None = None
    tool_calls: CohereCall | list[CohereCall] | None = None
    tool_plan: Any = None


class CohereDelta(Wire):
    message: CohereMessage | None = None
    finish_reason: str | None = None
    usage: Any = None
    error: Any = None


class CohereEvent(Wire):
    """Any event, or a whole reply."""

    type: str | None = None
    id: Any = None
    index: int | None = None
    delta: CohereDelta | None = None
    message: CohereMessage | str | None = None
    finish_reason: str | None = None
    usage: Any = None
    error: Any = None


_NO_MESSAGE, _NO_CONTENT = CohereMessage(), CohereContent()
_PLAN = ("tool plan",)


class CohereTracker(BlocksTracker[CohereEvent]):
    decoder = msgspec.json.Decoder(CohereEvent)
    start_event = "message-start"
    whole_event = "chat"
    terminals = frozenset({"message-end", whole_event})
    openers = frozenset({"content-start", "tool-call-start"})
    closers = frozenset({"content-end", "tool-call-end"})
    known_types = frozenset({"text", "thinking", "function"})
    usage_paths = MappingProxyType(
        {
            "input_tokens": (("tokens", "input_tokens"), ("billed_units", "input_tokens")),
            "output_tokens": (("tokens", "output_tokens"), ("billed_units", "output_tokens")),
            "cache_read_tokens": (("cached_tokens",),),
            "reasoning_tokens": (("tokens", "reasoning_tokens"),),
            "billed_input": (("billed_units", "input_tokens"),),
            "billed_output": (("billed_units", "output_tokens"),),
        }
    )

    _thinking: Key | None = None  # the latest content, if it is reasoning

    @property
    def tokens(self) -> Tokens | None:
        """Cohere does not bill its own preamble, which is most of a short prompt."""
        count = self._tokens.get
        if (input := count("billed_input")) is None:
            return super().tokens
        output = count("billed_output", 0)
        return Tokens(input, output, reasoning=min(output, count("reasoning_tokens", 0)))

    def take(self, event: CohereEvent, name: str) -> Kind:
        event_type = event.type or name
        if event.error or event_type == "error":
            return self.take_error(event.error)
        if event_type == "debug":  # it may come before the start
            self.findings.count(event_type)
            return Kind.PING
        if not event_type and isinstance(event.message, CohereMessage):
            event_type, self.excused = self.whole_event, True
        return self.dispatch(event, event_type or "other")

    def type_in(self, event: CohereEvent) -> object:
        call = _message(event).tool_calls
        return call.type if isinstance(call, CohereCall) else _content(event).type

    def unit_of(self, event: CohereEvent, event_type: str) -> Key | None:
        if event_type.startswith("tool-call"):
            return _call_key(event)
        return _content_key(event) if event_type.startswith("content") else None

    def known_meaning(self, reason: str) -> Outcome | None:
        return super().known_meaning(reason) or (Outcome.TIMEOUT if reason == "TIMEOUT" else None)

    def whole_reply(self, event: CohereEvent) -> Kind:
        message = event.message if isinstance(event.message, CohereMessage) else _NO_MESSAGE
        self.is_whole_reply = message.content is not None or message.tool_calls is not None
        if message.tool_plan:
            self.tell("reasoning", "start", _PLAN, message.tool_plan)
        for number, content in enumerate(_listed(message.content)):
            kind: PieceKind = "reasoning" if content.thinking else "text"
            self.tell(kind, "start", ("content", number), content.thinking or content.text)
            self.take_text(content.text)
        for number, call in enumerate(_listed(message.tool_calls)):
            self._tell_call(("tool call", number), call, _arguments(call))
            self.take_act(is_call=True)
            if not is_unknown(call.type, self.known_types):
                self.arguments.check(("tool call", number), bytearray(), _arguments(call))
        self.note_usage(event.usage)
        self.take_reason(event.finish_reason)
        return self.stop_whole()

    def start_message(self, event: CohereEvent) -> Kind:
        return self.start(event.id)

    def plan(self, event: CohereEvent) -> Kind:
        self.tell("reasoning", "delta", _PLAN, plan := _message(event).tool_plan)
        return self.think(plan)

    def start_content(self, event: CohereEvent) -> Kind:
        key, is_thinking = _content_key(event), _content(event).type == "thinking"
        if key == self._thinking and not is_thinking:  # some models give the answer its index
            self.units.forget(key)
        self._thinking = key if is_thinking else None
        self.open_block(key, "reasoning" if is_thinking else None)
        return CONTENT if self.extend_content(event) is CONTENT else PREAMBLE

    def extend_content(self, event: CohereEvent) -> Kind:
        content = _content(event)
        return self.add_to_block(_content_key(event), content.text, thought=content.thinking)

    def end_content(self, event: CohereEvent) -> Kind:
        return self.close_block(_content_key(event))

    def start_call(self, event: CohereEvent) -> Kind:
        self.open_block(_call_key(event), "call")
        if isinstance(call := _message(event).tool_calls, CohereCall):
            self._tell_call(_call_key(event), call, None)
        self.extend_call(event)
        return self.take_act(is_call=True)

    def extend_call(self, event: CohereEvent) -> Kind:
        call = _message(event).tool_calls
        arguments = _arguments(call) if isinstance(call, CohereCall) else None
        return self.add_to_block(_call_key(event), arguments=arguments)

    def end_call(self, event: CohereEvent) -> Kind:
        return self.close_block(_call_key(event))

    def _tell_call(self, key: Key, call: CohereCall, arguments: Any) -> None:
        name = call.function and call.function.name
        self.tell("call", "start", key, arguments, call_id=call.id, name=name)

    def cite(self, event: CohereEvent) -> Kind:
        return PREAMBLE  # a citation is whole in its start

    def end_message(self, event: CohereEvent) -> Kind:
        delta = event.delta or CohereDelta()
        self.note_usage(delta.usage)
        if delta.error:
            self.fail(delta.error)
        self.take_reason(delta.finish_reason)
        return self.end(Outcome.ERROR) if self.failed else self.stop()

    handlers = MappingProxyType(
        {
            whole_event: whole_reply,
            "message-start": start_message,
            "tool-plan-delta": plan,
            "content-start": start_content,
            "content-delta": extend_content,
            "content-end": end_content,
            "tool-call-start": start_call,
            "tool-call-delta": extend_call,
            "tool-call-end": end_call,
            "citation-start": cite,
            "citation-end": cite,
            "message-end": end_message,
        }
    )


def _message(event: CohereEvent) -> CohereMessage:
    return (event.delta and event.delta.message) or _NO_MESSAGE


def _content(event: CohereEvent) -> CohereContent:
    content = _message(event).content
    return content if isinstance(content, CohereContent) else _NO_CONTENT


def _arguments(call: CohereCall) -> Any:
    return call.function and call.function.arguments


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _content_key(event: CohereEvent) -> Key:
    return "content", event.index or 0


def _call_key(event: CohereEvent) -> Key:
    return "tool call", event.index or 0


class CohereChat(Dialect):
    name = "cohere-chat"
    provider = "cohere"
    tracker = CohereTracker
    stream_error = CohereError()
    root = "v2"

    def recognises(self, event: Mapping[str, Any]) -> bool:
        is_whole = "finish_reason" in event and dig(event.get("message"), "role") is not None
        return is_whole or str(event.get("type")) in CohereTracker.handlers

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        return {"message": message}
