"""A Chat Completions reply.

Native data begins with the fields that a server added to its message, and to each tool call.
Images and audio follow as items of their own, which are kept but never sent back.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from lastword_auditor.wire import Piece
from lastword_harness.content.messages import Citation
from lastword_harness.models.codecs.assembler import Assembler, Segment, input_of
from lastword_harness.models.codecs.fragments import (
    Json,
    TextBuffer,
    Unreadable,
    given,
    mappings,
    string,
    token,
)
from lastword_harness.models.codecs.sources import of_annotation, of_search

_GROWING = {"reasoning.text": "text", "reasoning.summary": "summary"}  # by a detail's type


class ChatAssembler(Assembler):
    """Its segments are its calls."""

    def __init__(self, only_one_asked: bool, max_values: float) -> None:
        super().__init__(only_one_asked, max_values)
        self._text, self._thinking = Segment("text"), Segment("reasoning")
        self._has_custom_call = False
        self._without_id: set[Segment] = set()
        self._reasoning_content: TextBuffer | None = None
        self._details: list[Json] = []
        self._fields: Json = {}
        self._media: list[Json] = []
        self._annotations: list[Json] = []
        self._urls: object = None  # each chunk has all so far
        self._found: object = None

    def take(self, event: Json, pieces: list[Piece]) -> None:
        self._urls = event.get("citations") or self._urls
        self._found = event.get("search_results") or self._found
        super().take(event, pieces)

    def _take(self, piece: Piece) -> None:
        is_repeat = piece.stage == "whole"
        if piece.kind == "text":
            self._show(self._text, self._news_in(piece.value) if is_repeat else piece.value)
        elif piece.kind == "reasoning":
            if not (is_repeat and self._thinking.streamed):
                self._show(self._thinking, piece.value)
        elif "call" in piece.unit:
            self._take_call(piece)
        elif (part := piece.value) is None:
            self._take_fields(piece.native, is_repeat)
        elif "refusal" in part:
            self._show(self._text, part["refusal"])
        elif part.get("type") != "reference":  # a citation's mark
            raise Unreadable("the reply has a kind of content that the harness can't keep")

    def _settled(self) -> list[Segment]:
        if self._media and not (self._text.streamed or self._segments):
            raise Unreadable("the reply has only images or audio, which the harness can't show")
        calls = [] if self._has_custom_call else self._segments
        for call in calls:
            text = call.said()
            if text.strip() and call.given and input_of(text, self.max_values) != call.given:
                raise Unreadable("a tool call has two sets of arguments")
        # A call may be announced at one index, and sent at another.
        filled = {(call.call_id, call.name) for call in calls if call.call_id and _is_filled(call)}
        calls = [c for c in calls if _is_filled(c) or (c.call_id, c.name) not in filled]
        return [self._thinking, self._text, *calls]

    def _native(self, kept: list[Segment]) -> list[Any] | None:
        extras = [segment.native for segment in kept if segment.kind == "call"]
        fields = self._fields | given(reasoning_details=self._details)
        if extras and self._reasoning_content is not None:  # DeepSeek wants even an empty one
            fields["reasoning_content"] = str(self._reasoning_content)
        if any(extras):
            fields["tool_calls"] = extras
        return [fields, *self._media] if fields or self._media else None

    def _sources(self, kept: list[Segment]) -> Iterator[Citation]:
        return chain(map(of_annotation, self._annotations), of_search(self._urls, self._found))

    def _news_in(self, whole: object) -> str:
        text, shown = token(whole).strip(), self._text.said().lstrip()
        if text and not text.startswith(shown.rstrip()):
            raise Unreadable("the reply's message differs from its deltas")
        return text[len(shown) :]

    def _take_fields(self, delta: Json, is_repeat: bool) -> None:
        self._annotations += mappings(delta.get("annotations"))
        if not (is_repeat and self._media):
            self._media += [{key: delta[key]} for key in ("images", "audio") if delta.get(key)]
        if is_repeat and self._thinking.streamed:
            return
        if (content := delta.get("reasoning_content")) is not None:
            self._reasoning_content = self._reasoning_content or TextBuffer()
            self._reasoning_content.add(
                None if isinstance(content, dict | list | bool) else content
            )
        for detail in mappings(delta.get("reasoning_details")):
            self._take_detail(detail)
        for key in ("reasoning_opaque", "extra_content"):  # Copilot's signature, and Google's
            if delta.get(key):
                self._fields[key] = delta[key]

    def _take_detail(self, detail: Json) -> None:
        """OpenRouter streams a block in pieces, and its signature is good only for the whole."""
        key = _GROWING.get(string(detail.get("type")))
        last = self._details[-1] if self._details else {}
        is_same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key is None:
            self._details.append(detail)
        elif is_same and not (last.get("signature") and detail.get(key)):
            last[key].add(detail.get(key))
            last.update({name: value for name, value in detail.items() if value and name != key})
        else:
            self._details.append({**detail, key: TextBuffer(detail.get(key))})

    def _take_call(self, piece: Piece) -> None:
        is_repeat = piece.stage == "whole" and int(piece.unit[-1]) < len(self._segments)
        if is_repeat and (self._without_id or not piece.call_id):  # or else its id will tell
            return
        if piece.kind == "call":
            self._has_custom_call |= bool(piece.native.get("custom"))
            self.deltas.append(("call", _extend(segment := self._segment_of(piece), piece)))
            (self._without_id.discard if segment.call_id else self._without_id.add)(segment)
        call = self._by_unit.get((piece.unit, "call"))
        if call and piece.native.get("extra_content"):
            call.native = {"extra_content": piece.native["extra_content"]}


def _is_filled(call: Segment) -> bool:
    return bool(call.streamed) or call.given is not None


def _extend(call: Segment, piece: Piece) -> str:
    call.call_id = call.call_id or string(piece.call_id)
    if (name := string(piece.name)) != call.name:
        if name and call.name and _is_filled(call):
            raise Unreadable("a tool call has two names")
        call.name += name
    if not isinstance(piece.value, dict | list):
        return call.streamed.add(piece.value)
    if call.given and piece.value and piece.value != call.given:  # a few servers send an object
        raise Unreadable("a tool call has two sets of arguments")
    call.given = call.given or piece.value
    return ""
