"""A Messages reply, from its events. Native data is its content blocks."""

from lastword_harness.messages import Part
from lastword_harness.models.base import DeltaKind
from lastword_harness.models.codec import Assembled, Assembler
from lastword_harness.models.fragments import (
    Deltas,
    Json,
    Text,
    Unreadable,
    in_order,
    index_of,
    mapping,
    mappings,
    settled,
    string,
    text_part,
    token,
)
from lastword_harness.models.sources import of_blocks
from lastword_harness.models.tool_calls import ToolCalls, input_of

_SHOWN: dict[str, DeltaKind] = {"text": "text", "thinking": "thinking"}
THINKING_BLOCKS = ("thinking", "redacted_thinking")


class MessagesAssembler(Assembler):
    def __init__(self, only_one_asked: bool = False) -> None:
        self._blocks: list[Json] = []
        self._open: dict[int, Json] = {}
        self._loose_thinking = Text()  # in no block, so it can't go back
        self._previous: Json = {}

    def take(self, event: Json) -> Deltas:
        index = index_of(event.get("index")) or 0
        previous, self._previous = self._previous, event
        if event.get("incomplete") is True and index in self._open:  # the block is withdrawn
            self._open.pop(index).clear()
        elif "content_block" in event:
            if event != previous:
                yield from self._start(mapping(event["content_block"]))
                self._open[index] = self._blocks[-1]
        elif event.get("type") in ("content_block_delta", None) and "delta" in event:
            yield from self._take_delta(self._open.get(index, {}), mapping(event["delta"]))
        elif event.get("type") in ("message_start", "message", None) and event != previous:
            # With programmatic tool calling the whole message can be in its start.
            for block in mappings(mapping(event.get("message", event)).get("content")):
                yield from self._start(block)

    def finish(self) -> Assembled:
        parts: list[Part] = []
        calls, blocks = ToolCalls(self.max_values), []
        for block in filter(None, settled(self._blocks)):
            streamed = block.pop("partial_json", "").strip()
            if block.get("type") == "tool_use":
                arguments = streamed or block.get("input")
                if not (admitted := calls.admit(block.get("id"), block.get("name"), arguments)):
                    continue
                parts += admitted
            elif block.get("type") == "text":
                if not block.get("text"):
                    continue
                parts.append(text_part(block["text"]))
            if streamed:
                block["input"] = input_of(streamed, self.max_values)
                if block["input"] is None:
                    continue
            blocks.append(block)
        thoughts = (string(block.get("thinking")) for block in blocks)
        return Assembled(
            parts=in_order(parts),
            thinking=str(self._loose_thinking) + "".join(thoughts),
            native=None if all(map(_is_plain, blocks)) else blocks,
            has_cut_call=calls.has_cut,
            sources=of_blocks(blocks),
        )

    def _take_delta(self, block: Json, delta: Json) -> Deltas:
        """A delta says what it is, whatever block it is filed under."""
        kind = string(block.get("type"))
        if token(delta.get("text")) and kind != "text":
            if not self._blocks or self._blocks[-1].get("type") != "text":
                yield from self._start({"type": "text"})
            block = self._blocks[-1]
        elif token(delta.get("thinking")) and kind != "thinking":
            yield from self._loose_thinking.show("thinking", delta["thinking"])
            return
        elif token(delta.get("partial_json")) and kind in ("", "text", *THINKING_BLOCKS):
            raise Unreadable("arguments came for a call with no name")
        elif delta.get("signature") and kind == "text":
            return  # of thinking that had no block
        yield from self._extend(block, delta)

    def _start(self, whole: Json) -> Deltas:
        self._blocks.append(block := dict(whole))
        for key, kind in _SHOWN.items():
            if block.get("type") == key:
                block[key] = Text()
                yield from block[key].show(kind, whole.get(key))
        if block.get("type") == "tool_use":
            yield "call", ""

    def _extend(self, block: Json, delta: Json) -> Deltas:
        for key, value in delta.items():
            if key == "citation":
                block["citations"] = block.get("citations") or []
                block["citations"].append(value)
            elif key in ("signature", "encrypted_content"):  # each comes whole
                block[key] = value
            elif key != "type" and isinstance(value, str | int | float):
                if not isinstance(block.get(key), Text):
                    block[key] = Text(block.get(key))
                kind = "call" if block.get("type") == "tool_use" else _SHOWN.get(key)
                if (text := block[key].add(value)) and kind:
                    yield kind, text


def _is_plain(block: Json) -> bool:
    is_direct = mapping(block.get("caller")).get("type", "direct") == "direct"
    return block.get("type") in ("text", "tool_use") and is_direct
