"""Anthropic's Messages.

    message_start (content_block_start content_block_delta* content_block_stop)*
    message_delta+ message_stop

The last word is `message_stop`, after a stop reason.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import msgspec

from lastword_auditor.dialects.base import (
    CONTENT,
    GUARDRAIL,
    PREAMBLE,
    Dialect,
    Kind,
    Wire,
    kind_of_all,
)
from lastword_auditor.dialects.blocks import BlocksTracker
from lastword_auditor.dialects.stream_errors import MessagesError, StreamError
from lastword_auditor.pieces import PieceKind
from lastword_auditor.requests import ReplayLimits
from lastword_auditor.units import Key, describe
from lastword_auditor.values import dig, parse


class ClaudeBlock(Wire):
    type: str | None = None
    id: Any = None
    name: Any = None
    text: Any = None
    thinking: Any = None


class ClaudeDelta(Wire):
    type: Any = None
    text: str | int | float | None = None
    thinking: str | int | float | None = None
    signature: Any = None
    partial_json: str | int | float | None = None
    content: Any = None
    estimated_tokens: Any = None  # of thinking that is not shown, since the last estimate
    stop_reason: str | None = None
    camel_reason: str | None = msgspec.field(default=None, name="stopReason")


class ClaudeMessage(Wire):
    id: Any = None
    model: Any = None
    content: list[ClaudeBlock] | None = None
    stop_reason: str | None = None
    camel_reason: str | None = msgspec.field(default=None, name="stopReason")
    usage: Any = None
    base_resp: Any = None
    guardrail: Any = msgspec.field(default=None, name=GUARDRAIL)
    incomplete_content: Any = None  # a list, if the server withdraws the blocks that it cuts


class ClaudeEvent(ClaudeMessage):
    """Any event, or a whole message that was not streamed."""

    type: str | None = None
    error: Any = None
    index: int | None = None
    message: ClaudeMessage | str | None = None
    content_block: ClaudeBlock | None = None
    delta: ClaudeDelta | None = None
    incomplete: Any = None  # the block is withdrawn


_NO_DELTA = ClaudeDelta()
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_BLOCK = "content block"
_PIECES: dict[str | None, PieceKind] = {"text": "text", "thinking": "reasoning", "tool_use": "call"}
# Every other kind of block is run, or made, by the provider.
_MODEL_BLOCKS = ("text", "tool_use", *_THINKING_BLOCKS)
_HOLDS: dict[str | None, PieceKind] = _PIECES | {"redacted_thinking": "reasoning"}
_PROVIDERS_TOOLS = (
    "advisor bash_code_execution code_execution mcp text_editor_code_execution tool_search "
    "web_fetch web_search"
)
_DELTAS = "text thinking signature input_json citations compaction"
_HELPER_EVENTS = ("text", "citation", "thinking", "signature", "input_json", "compaction")


class MessagesTracker(BlocksTracker[ClaudeEvent]):
    decoder = msgspec.json.Decoder(ClaudeEvent)
    start_event = "message_start"
    whole_event = "message"
    bare_terminal = "message_stop"
    terminals = frozenset({"message_stop", "message"})
    openers, closers = frozenset({"content_block_start"}), frozenset({"content_block_stop"})
    known_types = frozenset(
        {
            *("message", *_MODEL_BLOCKS, "server_tool_use", "mcp_tool_use", "mcp_tool_listing"),
            *("compaction", "container_upload", "fallback"),
            *(f"{tool}_tool_result" for tool in _PROVIDERS_TOOLS.split()),
            *(f"{delta}_delta" for delta in _DELTAS.split()),
        }
    )
    usage_paths = MappingProxyType(
        {
            "input_tokens": (("input_tokens",),),
            "output_tokens": (("output_tokens",),),
            "cache_read_tokens": (("cache_read_input_tokens",),),
            "cache_write_tokens": (("cache_creation_input_tokens",),),
            "reasoning_tokens": (("output_tokens_details", "thinking_tokens"),),
            "cache_write_1h": (("cache_creation", "ephemeral_1h_input_tokens"),),
        }
    )
    counts_cache_apart = True

    _unframed: Key | None = None  # of thinking that came in no block
    _withdraws = False  # the server marks a block that it cuts
    _answered_before = False  # the latest block

    def adapt(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """boto3 leaves an event in its chunk. `messages.stream()` adds events of its own."""
        if isinstance(wrapped := dig(event, "chunk", "bytes"), bytes):
            return unwrapped if isinstance(unwrapped := parse(wrapped), dict) else event
        return None if event.get("type") in _HELPER_EVENTS else event

    def take(self, event: ClaudeEvent, name: str) -> Kind:
        event_type = event.type or name
        if event.error or event_type == "error":
            return self.take_error(event.error)
        if event.message or event.base_resp or event.guardrail:
            inner = event.message if isinstance(event.message, ClaudeMessage) else event
            self.note_guardrail(event.guardrail or inner.guardrail)
            if self.fail_by_vendor(base_resp=event.base_resp or inner.base_resp):
                return Kind.ERROR
        kind = self.dispatch(event, event_type)
        if name != event_type and self.needs_names and self._is_unnamed(name, event_type):
            self.needs_names = False
            details = "the event has no name, and Anthropic's SDKs skip such events"
            self.findings.error("unexpected_form", details)
        return kind

    def type_in(self, event: ClaudeEvent) -> object:
        return (event.delta or event.content_block or _NO_DELTA).type

    def unit_of(self, event: ClaudeEvent, event_type: str) -> Key | None:
        return _key(event) if event_type.startswith("content_block") else None

    def before_start(self, event: ClaudeEvent, event_type: str) -> None:
        if event_type == "message":
            self.excused = True
        elif event_type == "message_delta":
            self.findings.error("message_delta_without_start", "it came before message_start")
        super().before_start(event, event_type)

    def start_message(self, event: ClaudeEvent) -> Kind:
        message = event.message if isinstance(event.message, ClaudeMessage) else ClaudeMessage()
        kind = self.start(message.id)
        # With programmatic tool calling the whole message can be in here.
        return kind_of_all([self._take_message(message, "message")], kind)

    def whole_message(self, event: ClaudeEvent) -> Kind:
        self.is_whole_reply = event.content is not None
        self._take_message(event)
        return self.stop_whole()

    def start_block(self, event: ClaudeEvent) -> Kind:
        block = event.content_block or ClaudeBlock()
        holds = _HOLDS.get(block.type, "native" if block.type in self.known_types else None)
        self.open_block(key := _key(event), holds, must_close=block.type in _MODEL_BLOCKS)
        self._answered_before = self.answered
        return self._take_block(block, key, "content_block")

    def extend_block(self, event: ClaudeEvent) -> Kind:
        key, delta = (_BLOCK, event.index or 0), event.delta or _NO_DELTA  # `_key`, less its call
        if delta.text:
            return self.add_to_block(key, delta.text)
        if (delta.thinking is not None or delta.signature) and self._is_unframed(key, delta):
            self.tell("reasoning", "delta", key, delta.thinking, "delta")
            return self.think(delta.thinking or delta.estimated_tokens)
        other = delta.content or delta.estimated_tokens
        return self.add_to_block(key, delta.text, delta.partial_json, delta.thinking, other)

    def stop_block(self, event: ClaudeEvent) -> Kind:
        key = _key(event)
        if key == self._unframed and self.units.is_new(key):
            self._unframed = None
            return PREAMBLE
        if event.incomplete is True and key in self.units.open:
            return self._withdraw(key)
        return self.close_block(key)

    def update_message(self, event: ClaudeEvent) -> Kind:
        said = self.said
        self.note_usage(event.usage)
        delta = event.delta or _NO_DELTA
        self.take_reason(delta.stop_reason or delta.camel_reason or event.stop_reason)
        return self.kind_of_count() if self.said is said else PREAMBLE

    def stop_message(self, event: ClaudeEvent) -> Kind:
        return self.stop()

    handlers = MappingProxyType(
        {
            "message": whole_message,
            "message_start": start_message,
            "content_block_start": start_block,
            "content_block_delta": extend_block,
            "content_block_stop": stop_block,
            "message_delta": update_message,
            "message_stop": stop_message,
        }
    )

    def _withdraw(self, key: Key) -> Kind:
        """The model declined in mid-block, and a fallback's block may take the index."""
        unit = self.units.close(key)
        self.units.forget(key)
        self.tell("native", "withdrawn", key, None)
        self.answered = self._answered_before
        if unit is not None and unit.kind == "text":
            self.text.begin()
        elif unit is not None and unit.arguments is not None:
            self.arguments.release(unit.arguments)
            self.calls = max(0, self.calls - 1)
            self.calls_a_tool = self.calls > 0
        return PREAMBLE

    def _hand_over(self) -> Kind:
        """A fallback model goes on from the text so far. The calls so far are not to be run."""
        if self.calls and not self._withdraws:
            # Here the refusal may have cut one, and Anthropic's own runner still answers them.
            self.findings.take_back("invalid_tool_arguments", "a fallback cut a call short")
            self.may_hide_a_call = True
        if self.calls:
            self.text.read()
            self.calls, self.calls_a_tool, self.answered = 0, False, bool(self.text.tail.strip())
        return CONTENT

    def _take_message(self, message: ClaudeMessage, *path: str) -> Kind:
        self._withdraws = message.incomplete_content is not None
        self.note_model(message.model)
        self.note_usage(message.usage)
        self.take_reason(message.stop_reason or message.camel_reason)
        kinds = {
            self._take_block(block, ("block of the message", at), *path, "content", at)
            for at, block in enumerate(message.content or ())
        }
        return kind_of_all(kinds)

    def _take_block(self, block: ClaudeBlock, key: Key, *path: str | int) -> Kind:
        if self.pieces is not None:
            kind = _PIECES.get(block.type, "native")
            value = block.thinking if kind == "reasoning" else block.text
            self.tell(kind, "start", key, value, *path, call_id=block.id, name=block.name)
        if block.type in _THINKING_BLOCKS:
            return CONTENT if block.thinking else PREAMBLE
        if block.type == "text":
            return self.take_text(block.text)
        if block.type == "fallback":
            return self._hand_over()
        return self.take_act(is_call=block.type == "tool_use", named=block.type)

    def _is_unnamed(self, name: str, event_type: str) -> bool:
        return self.knows(event_type) and not self.knows(name)

    def _is_unframed(self, key: Key, delta: ClaudeDelta) -> bool:
        """Whether thinking is excused for coming in a block that never began."""
        if (unit := self.units.open.get(key)) is not None:
            if delta.thinking and unit.kind not in (None, "reasoning"):
                self.findings.loose("delta_without_start", f"{describe(key)} is not for thinking")
            return False
        if not self.units.is_new(key):
            return False
        if not self.findings.excuses("delta_without_start", f"{describe(key)} was never started"):
            return False
        self._unframed = key
        return True


def _key(event: ClaudeEvent) -> Key:
    return _BLOCK, event.index or 0


_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class AnthropicMessages(Dialect):
    name = "anthropic-messages"
    provider = "anthropic"
    tracker = MessagesTracker
    stream_error: ClassVar[StreamError] = MessagesError()
    ping = b"ping"
    model_family = "claude"
    telltale_header = b"anthropic-version"
    key_header = b"x-api-key"
    format_headers: ClassVar[tuple[bytes, ...]] = (b"anthropic-version", b"anthropic-beta")
    format_parameters: ClassVar[tuple[bytes, ...]] = (b"beta",)

    def recognises(self, event: Mapping[str, Any]) -> bool:
        return str(event.get("type")) in MessagesTracker.handlers

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def replay_limits(self, request: Mapping[str, Any]) -> ReplayLimits:
        stored = bool(request.get("thread") or request.get("container"))
        return ReplayLimits(
            has_effects=stored or bool(request.get("mcp_servers")), needs_state=stored
        )
