"""Bedrock's Converse.

    messageStart (contentBlockStart? contentBlockDelta* contentBlockStop)* messageStop metadata

The last word is `messageStop`. An event's type is in its frame, and not in its JSON.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from lastword_auditor.dialects.base import FILLER, PREAMBLE, Dialect, Kind, LastWord, Wire
from lastword_auditor.dialects.blocks import BlocksTracker
from lastword_auditor.dialects.hosts import BedrockDialect
from lastword_auditor.requests import RequestInfo, count_of, has_objects, names_json, repeats_by
from lastword_auditor.units import Key
from lastword_auditor.values import dig


class ConverseToolUse(Wire, rename="camel"):
    type: Any = None
    tool_use_id: Any = None
    name: Any = None
    input: Any = None


class ConverseBlock(Wire, rename="camel"):
    """A whole block, its start, or a delta of it."""

    text: Any = None
    tool_use: ConverseToolUse | None = None
    reasoning_content: Any = None
    citations_content: Any = None
    citation: Any = None
    tool_result: Any = None
    image: Any = None
    audio: Any = None
    video: Any = None

    @property
    def is_call(self) -> bool:
        return self.tool_use is not None and self.tool_use.type != "server_tool_use"

    @property
    def media(self) -> Any:
        return self.image or self.audio or self.video or self.tool_result

    @property
    def type(self) -> str | None:
        """A block has one field, which says what it is. Only "none of ours" matters here."""
        return "unknown" if self.text is None and self == _NO_BLOCK else None


class ConverseMessage(Wire):
    content: list[ConverseBlock] | None = None


class ConverseOutput(Wire):
    message: ConverseMessage | None = None


class ConverseEvent(Wire, rename="camel"):
    """Any event, or a whole reply."""

    content_block_index: int | None = None
    delta: ConverseBlock | None = None
    start: ConverseBlock | None = None
    stop_reason: str | None = None
    output: ConverseOutput | None = None
    usage: Any = None
    error: Any = None
    # As boto3 yields an event: under its type.
    message_start: "ConverseEvent | None" = None
    content_block_start: "ConverseEvent | None" = None
    content_block_delta: "ConverseEvent | None" = None
    content_block_stop: "ConverseEvent | None" = None
    message_stop: "ConverseEvent | None" = None
    metadata: "ConverseEvent | None" = None


_NO_BLOCK = ConverseBlock()
_WRAPPERS = {f.encode_name: f.name for f in msgspec.structs.fields(ConverseEvent)[-6:]}


class ConverseTracker(BlocksTracker[ConverseEvent]):
    decoder = msgspec.json.Decoder(ConverseEvent)
    start_event = "messageStart"
    whole_event = "converse"
    terminals = frozenset({"messageStop", whole_event})
    openers, closers = frozenset({"contentBlockStart"}), frozenset({"contentBlockStop"})
    unread_fields = frozenset({"p"})  # padding
    usage_paths = MappingProxyType(
        {
            "input_tokens": (("inputTokens",),),
            "output_tokens": (("outputTokens",),),
            "cache_read_tokens": (("cacheReadInputTokens",),),
            "cache_write_tokens": (("cacheWriteInputTokens",),),
        }
    )
    counts_cache_apart = True

    def take(self, event: ConverseEvent, name: str) -> Kind:
        if not name:
            name, event = _unwrapped(event)
        if event.error:
            return self.take_error(event.error)
        if name == "metadata":
            self.findings.count(name)
            self.note_usage(event.usage)
            if self.last_word is LastWord.OWES_USAGE:
                self.reach(LastWord.FINAL, self.ending)
            return FILLER
        self.excused = self.excused or name == self.whole_event
        return self.dispatch(event, name)

    def type_in(self, event: ConverseEvent) -> object:
        return block.type if (block := event.delta or event.start) else None

    def unit_of(self, event: ConverseEvent, event_type: str) -> Key | None:
        return _key(event) if event_type.startswith("contentBlock") else None

    def whole_reply(self, event: ConverseEvent) -> Kind:
        message = event.output and event.output.message
        self.is_whole_reply = message is not None
        for at, block in enumerate((message and message.content) or ()):
            self._take_block(block, ("content block", at))
        self.note_usage(event.usage)
        self.take_reason(event.stop_reason)
        return self.stop_whole()

    def start_message(self, event: ConverseEvent) -> Kind:
        return self.start(None)

    def start_block(self, event: ConverseEvent) -> Kind:
        is_call = event.start is not None and event.start.is_call
        self.open_block(_key(event), "call" if is_call else None, must_close=is_call)
        return self._take_block(event.start, _key(event)) if event.start else PREAMBLE

    def extend_block(self, event: ConverseEvent) -> Kind:
        key, delta = _key(event), event.delta or _NO_BLOCK
        if (call := delta.tool_use) is not None:
            return self.add_to_block(key, arguments=call.input)
        if key not in self.units.open and self.units.is_new(key):  # only calls are announced
            # Nothing says that text and reasoning may not share a block.
            self.open_block(key, None if delta.text is None else "text")
        if delta.text is not None:
            return self.add_to_block(key, delta.text)
        self.answered = self.answered or bool(delta.media)
        thought = dig(delta.reasoning_content, "text")
        return self.add_to_block(key, thought=thought, other=delta.citation or delta.media)

    def stop_block(self, event: ConverseEvent) -> Kind:
        key = _key(event)
        if self.units.is_new(key):  # it was empty
            self.open_block(key, None)
        return self.close_block(key)

    def stop_message(self, event: ConverseEvent) -> Kind:
        self.take_reason(event.stop_reason)
        kind = self.stop()
        if self.usage is None:
            self.reach(LastWord.OWES_USAGE, self.ending)
        return kind

    handlers = MappingProxyType(
        {
            whole_event: whole_reply,
            "messageStart": start_message,
            "contentBlockStart": start_block,
            "contentBlockDelta": extend_block,
            "contentBlockStop": stop_block,
            "messageStop": stop_message,
        }
    )

    def _take_block(self, block: ConverseBlock, key: Key) -> Kind:
        if block.is_call and (call := block.tool_use):
            self.tell("call", "start", key, call.input, call_id=call.tool_use_id, name=call.name)
        elif thought := dig(block.reasoning_content, "reasoningText", "text"):
            self.tell("reasoning", "start", key, thought)
        elif block.text is not None:
            self.tell("text", "start", key, block.text)
        if block.tool_use is not None or block.citations_content or block.media or block.type:
            return self.take_act(is_call=block.is_call, named=block.type)
        return PREAMBLE if block.text is None else self.take_text(block.text)


def _key(event: ConverseEvent) -> Key:
    return "content block", event.content_block_index or 0


def _unwrapped(event: ConverseEvent) -> tuple[str, ConverseEvent]:
    for name, field in _WRAPPERS.items():
        if (inner := getattr(event, field)) is not None:
            return name, inner
    is_whole = event.output is not None or event.stop_reason is not None
    return ConverseTracker.whole_event if is_whole else "other", event


class _ConverseRequest(Wire, rename="camel"):
    inference_config: Any = None
    output_config: Any = None
    tool_config: msgspec.Raw = msgspec.Raw()


class BedrockConverse(BedrockDialect):
    name = "bedrock-converse"
    provider = "aws.bedrock"
    tracker = ConverseTracker
    request_shape = _ConverseRequest
    telltale_header = b"x-amz-date"

    def info_from(self, fields: _ConverseRequest) -> RequestInfo:
        """The path names the model, and says whether the reply is streamed."""
        return RequestInfo(
            None,
            False,
            choices=1,
            token_limit=count_of(dig(fields.inference_config, "maxTokens")),
            offers_tools=has_objects(fields.tool_config),
            resumes=False,
            is_repeatable=repeats_by(fields.inference_config),
            asks_for_json=names_json(dig(fields.output_config, "textFormat")),
        )

    def serves(self, other: Dialect) -> bool:
        return isinstance(other, BedrockDialect)

    def recognises(self, event: Mapping[str, Any]) -> bool:
        is_start = "role" in event and event.keys() <= {"role", "p"}
        has_output = "stopReason" in event and "type" not in event
        fields = ("contentBlockIndex", "messageStart", "contentBlockDelta")
        return is_start or has_output or any(field in event for field in fields)
