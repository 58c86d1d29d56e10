"""A Messages reply. Native data is its content blocks."""

from collections.abc import Iterator
from typing import Any

from lastword_auditor.wire import Piece
from lastword_harness.content.messages import Citation
from lastword_harness.models.codecs.assembler import SHOWN, Assembler, Segment, input_of
from lastword_harness.models.codecs.fragments import (
    Json,
    TextBuffer,
    Unreadable,
    mapping,
    string,
    token,
)
from lastword_harness.models.codecs.sources import of_blocks

THINKING_BLOCKS = ("thinking", "redacted_thinking")
MAX_REDRAFTS = 16  # each shows the whole draft again


class MessagesAssembler(Assembler):
    def __init__(self, only_one_asked: bool, max_values: float) -> None:
        super().__init__(only_one_asked, max_values)
        self._blocks: dict[object, Segment] = {}
        self._redrafts = 0

    def take(self, event: Json, pieces: list[Piece]) -> None:
        is_echo = pieces and pieces[0].stage == "start" and event == self._event
        super().take(event, [] if is_echo else pieces)

    def _take(self, piece: Piece) -> None:
        if piece.stage == "start":
            block = self._blocks[piece.unit] = self._begin(piece, dict(piece.native))
            if piece.kind == "call":
                block.given = piece.native.get("input")
                self.deltas.append(("call", ""))
            elif piece.kind != "native":
                self._show(block, piece.value)
        elif piece.stage == "withdrawn":
            block = self._blocks.pop(piece.unit)
            del self._by_unit[piece.unit, block.kind]
            was_shown = block.kind == "text" and block.said()
            block.kind, block.native = "native", {}
            if was_shown:
                self._show_anew()
        else:
            _extend(self._blocks.get(piece.unit), piece.native)
            if piece.kind != "native":
                self._show(self._segment_of(piece), piece.value)

    def _show_anew(self) -> None:
        """A draft is withdrawn whole, or not at all."""
        self._redrafts += 1
        if self._redrafts > MAX_REDRAFTS:
            raise Unreadable("the reply withdraws its text too often")
        self.deltas.append(("retry", ""))
        for segment in self._segments:
            if segment.kind in ("text", "reasoning"):
                self.deltas.append((SHOWN[segment.kind], segment.said()))

    def _settled(self) -> list[Segment]:
        """Of a model that gave way to a fallback, only text and finished tool runs stand."""
        types = [segment.native.get("type") for segment in self._segments]
        last = max((at for at, named in enumerate(types) if named == "fallback"), default=0)
        results = {string(segment.native.get("tool_use_id")) for segment in self._segments}
        for segment, named in zip(self._segments[:last], types, strict=False):
            is_unfinished = string(named).endswith("_tool_use") and segment.call_id not in results
            if segment.kind == "call":
                segment.kind, segment.native = "native", {}
            elif is_unfinished or named in (*THINKING_BLOCKS, "connector_text"):
                segment.native = {}
        return self._segments

    def _native(self, kept: list[Segment]) -> list[Any] | None:
        blocks = list(filter(None, map(self._block_of, kept)))
        return None if all(map(_is_plain, blocks)) else blocks

    def _sources(self, kept: list[Segment]) -> Iterator[Citation]:
        return of_blocks(self._block_of(segment) for segment in kept if segment.kind == "text")

    def _block_of(self, segment: Segment) -> Json:
        """Empty if it can't go back, as with thinking that came in no block."""
        block, said = segment.native, segment.said()
        if segment.kind == "text":
            return block | {"type": "text", "text": said} if said else {}
        if block and segment.kind == "reasoning":
            return block | {"thinking": said}
        if block and said.strip():
            arguments = input_of(said, self.max_values)
            return {} if arguments is None else block | {"input": arguments}
        return block


def _extend(segment: Segment | None, delta: Json) -> None:
    """Take what a delta has beside text, thinking and the arguments of a client's call."""
    block = segment.native if segment else {}
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = block.get("citations") or []
            block["citations"].append(value)
        elif key in ("signature", "encrypted_content"):  # each comes whole
            if block.get("type") != "text":  # or it is of thinking that had no block
                block[key] = value
        elif key in ("type", "text", "thinking") or not isinstance(value, str | int | float):
            continue
        elif key == "partial_json":
            if token(value) and block.get("type") in (None, "text", *THINKING_BLOCKS):
                raise Unreadable("arguments came for a call with no name")
            if segment and segment.kind == "native":
                segment.streamed.add(value)
        else:
            if not isinstance(block.get(key), TextBuffer):
                block[key] = TextBuffer(block.get(key))
            block[key].add(value)


def _is_plain(block: Json) -> bool:
    is_direct = mapping(block.get("caller")).get("type", "direct") == "direct"
    return block.get("type") in ("text", "tool_use") and is_direct
