"""A Responses reply, from its events. Native data is its output items."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from lastword_auditor.wire import Piece, PieceKind, is_client_call
from lastword_harness.content.messages import Citation
from lastword_harness.models.codecs.assembler import Assembler, Segment, input_of
from lastword_harness.models.codecs.fragments import (
    Json,
    Unreadable,
    given,
    mapping,
    mappings,
    string,
    token,
)
from lastword_harness.models.codecs.sources import of_annotation

_TYPES: dict[PieceKind, str] = {
    "text": "message",
    "reasoning": "reasoning",
    "call": "function_call",
}
_BARE_REASONING = {"type": "reasoning"}  # only its deltas came, so it can't go back


@dataclass(slots=True, eq=False)
class Slot(Segment):
    """One output item. Its closing event has the last say, and deltas fill what that leaves out."""

    position: float = math.inf
    part: object = None  # of a summary
    texts: dict[object, str] = field(default_factory=dict)  # a message's whole parts
    annotations: list[tuple[object, Json]] = field(default_factory=list)  # by content index
    is_closed: bool = False

    @property
    def type(self) -> str:
        return string(self.native.get("type"))

    @property
    def lacks_content(self) -> bool:
        """So that the summary's copy of it is the better one."""
        if self.kind == "text":
            return not _message_text(self.native)
        return not self.said() or self.native == _BARE_REASONING

    def contradicts(self, call: Json, max_values: float) -> bool:
        theirs = input_of(call.get("arguments"), max_values)
        return bool(theirs) and theirs != input_of(self.said(), max_values)

    def said(self) -> str:
        item, streamed = self.native, str(self.streamed)
        if self.kind == "call":
            return string(item.get("arguments")) or streamed
        if self.kind == "reasoning":
            parts = mappings(item.get("summary")) or mappings(item.get("content"))
            return streamed or "\n\n".join(token(part.get("text")) for part in parts)
        return _message_text(item) or max("".join(self.texts.values()), streamed, key=len)

    def marks(self) -> list[tuple[str, str]]:
        """What tells it from other items of its type."""
        text = self.said() if self.kind == "text" else ""
        marks = (string(self.native.get("call_id")), string(self.native.get("id")), text)
        return [(self.type, mark) for mark in marks if mark]


class ResponsesAssembler(Assembler):
    between_thoughts = "\n\n"

    def __init__(self, only_one_asked: bool, max_values: float) -> None:
        super().__init__(only_one_asked, max_values)
        self._slots: list[Slot] = []
        self._by_item: dict[object, Slot] = {}  # and by kind: deltas may be filed under another's
        self._has_summary = False

    def take(self, event: Json, pieces: list[Piece]) -> None:
        if pieces and pieces[0].stage == "summary":
            self._take_summary(pieces)
        else:
            super().take(event, pieces)

    def _take(self, piece: Piece) -> None:
        event = self._event
        if piece.stage == "start":
            self._add(piece)
        elif piece.native is not event:  # but the item in it
            self._close(self._slot(piece), piece.native)
        elif piece.kind == "native":
            if "annotation" in event and (slot := self._by_item.get((piece.unit, "text"))):
                slot.annotations.append((event.get("content_index"), mapping(event["annotation"])))
        elif (slot := self._slot(piece)).type != _TYPES[piece.kind]:
            pass  # a kind of call that no tool of ours can take
        elif piece.stage == "delta":
            if slot.streamed and event.get("summary_index") != slot.part:
                self._show(slot, "\n\n")
            slot.part = event.get("summary_index")
            self._show(slot, piece.value)
        elif piece.kind == "call" and piece.value:
            slot.native["arguments"] = piece.value
        elif piece.kind == "text" and (text := token(piece.value)):
            slot.texts[piece.unit] = text

    def _settled(self) -> list[Segment]:
        self._slots = slots = sorted((s for s in self._slots if s.type), key=lambda s: s.position)
        asked = client_calls([slot.native for slot in slots])
        can_run = all(slots[at].type == "function_call" for at in asked)
        for at, slot in enumerate(slots):
            item = slot.native
            if slot.kind == "text" and not _message_text(item):
                item["content"] = [{"type": "output_text", "text": slot.said(), "annotations": []}]
            elif at in asked and can_run:
                slot.call_id, slot.name = string(item.get("call_id")), string(item.get("name"))
                slot.given = item.get("arguments") or slot.given
            elif slot.kind == "call":
                slot.kind = "native"
        return list(slots)

    def _native(self, kept: list[Segment]) -> list[Any] | None:
        return _worth_keeping([slot.native for slot in kept if slot.native != _BARE_REASONING])

    def _sources(self, kept: list[Segment]) -> Iterator[Citation]:
        """An annotation's indexes count from the start of its own part."""
        offset = 0
        for slot in (slot for slot in self._slots if slot.kind == "text"):
            lengths = (len(_part_text(part)) for part in mappings(slot.native.get("content")))
            starts = dict(enumerate(accumulate(lengths, initial=offset)))
            for at, found in slot.annotations:
                yield of_annotation(found, starts.get(at, offset) if type(at) is int else offset)
            offset += len(slot.said())

    def _add(self, piece: Piece) -> None:
        item = piece.native
        known = {key: item[key] for key in item if key not in ("arguments", "encrypted_content")}
        slot = self._slot(piece)
        # The same start may come twice, or after its first deltas.
        if slot.is_closed or not all(
            known.get(k) == v for k, v in slot.native.items() if k != "type"
        ):
            slot = self._new_slot(piece)
        slot.native = known
        if slot.type == "function_call":
            slot.given = item.get("arguments")  # for a call that never says them again
            self.deltas.append(("call", ""))

    def _close(self, slot: Slot, item: Json) -> None:
        slot.is_closed = True
        slot.annotations = _annotations(item) or slot.annotations
        slot.native |= {k: value for k, value in item.items() if value or k not in slot.native}
        if slot.type in _TYPES.values() and not slot.streamed:
            self._show(slot, slot.said())

    def _take_summary(self, pieces: list[Piece]) -> None:
        """The summary can be empty though items were streamed, and the other way round."""
        if self._has_summary:
            return
        self._has_summary, is_whole = True, len(pieces) >= len(self._slots)
        pairs, left = _paired([Slot(piece.kind, piece.native) for piece in pieces], self._slots)
        ordered: list[Slot] = []
        for piece, slot in zip(pieces, pairs, strict=True):
            ordered.append(slot := slot or Slot(piece.kind))
            item = piece.native
            slot.annotations = _annotations(item) or slot.annotations
            if (
                item.get("type") not in _TYPES.values() and is_whole
            ):  # it may never have been closed
                slot.native = item
            elif slot.lacks_content:
                self._close(slot, item)
            elif slot.type == "function_call" and slot.contradicts(item, self.max_values):
                raise Unreadable("a tool call has two sets of arguments")
        if None in pairs:
            self._slots = ordered + left
            for position, slot in enumerate(self._slots):
                slot.position = position

    def _slot(self, piece: Piece) -> Slot:
        return self._by_item.get((piece.unit[:2], piece.kind)) or self._new_slot(piece)

    def _new_slot(self, piece: Piece) -> Slot:
        slot = Slot(piece.kind, given(type=_TYPES.get(piece.kind)))
        slot.position = (
            math.inf if (index := self._event.get("output_index")) is None else int(index)
        )
        self._by_item[piece.unit[:2], piece.kind] = slot
        self._slots.append(slot)
        return slot


def _paired(items: list[Slot], slots: list[Slot]) -> tuple[list[Slot | None], list[Slot]]:
    """For each item of a summary the slot that streamed it, and then the slots that are left.

    Ids can change on the way, so items that nothing marks as the same are paired in order.
    """
    left = dict.fromkeys(slots)
    marked: defaultdict[tuple[str, str], deque[Slot]] = defaultdict(deque)
    for slot in slots:
        for mark in [*slot.marks(), (slot.type, "")]:
            marked[mark].append(slot)

    def claim(marks: list[tuple[str, str]]) -> Slot | None:
        for mark in marks:
            while marked[mark]:
                if (slot := marked[mark].popleft()) in left:
                    del left[slot]
                    return slot
        return None

    pairs = [claim(item.marks()) for item in items]
    pairs = [slot or claim([(item.type, "")]) for item, slot in zip(items, pairs, strict=True)]
    return pairs, list(left)


def _annotations(item: Json) -> list[tuple[object, Json]]:
    parts = enumerate(mappings(item.get("content")))
    return [(at, found) for at, part in parts for found in mappings(part.get("annotations"))]


def _part_text(part: Json) -> str:
    return token(part.get("text")) or token(part.get("refusal") or None)


def _message_text(item: Json) -> str:
    content = item.get("content")
    parts = content if isinstance(content, list) else [content]
    return "".join(_part_text(part) if isinstance(part, dict) else token(part) for part in parts)


def client_calls(items: list[Json]) -> set[int]:
    """Their positions. A call whose output follows was run by the provider."""
    answered = {item.get("call_id") for item in items if item["type"].endswith("_output")}
    return {
        at
        for at, item in enumerate(items)
        if item.get("call_id", "") not in answered and is_client_call(item)
    }


def _worth_keeping(items: list[Json]) -> list[Json] | None:
    reasoning = [item for item in items if item["type"] == "reasoning"]
    if not all(item.get("encrypted_content") or item.get("content") for item in reasoning):
        # It is only a reference to what was not stored, and so are the ids of what follows it.
        asked = client_calls(items)
        items = [
            assistant_item(_message_text(item)) | given(phase=item.get("phase"))
            if item["type"] == "message"
            else {key: value for key, value in item.items() if key != "id"}
            for at, item in enumerate(items)
            if item["type"] == "message" or at in asked
        ]
    while items and items[-1]["type"] == "reasoning":  # refused without the item that it led to
        items.pop()
    is_plain = all(
        item["type"] in ("message", "function_call")
        and not (item.get("phase") or item.get("namespace"))
        for item in items
    )
    return None if is_plain else items


def assistant_item(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}
