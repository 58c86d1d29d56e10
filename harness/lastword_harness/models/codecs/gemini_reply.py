"""A Gemini reply, from its chunks.

Native data is its parts, each with the thought signature that it came with.
"""

import re
from collections.abc import Iterator
from typing import Any

from lastword_auditor.wire import Piece
from lastword_harness.content.messages import Citation
from lastword_harness.models.codecs.assembler import Assembler, Segment
from lastword_harness.models.codecs.fragments import (
    Json,
    TextBuffer,
    Unreadable,
    given,
    mapping,
    mappings,
    string,
)
from lastword_harness.models.codecs.sources import Grounding
from lastword_harness.models.continuations import TOKEN

SIGNATURE = "thoughtSignature"
_TEXT_KEYS = frozenset({"text", "thought"})
_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\[(['"])((?:\\.|(?!\3)[^\\])*)\3\]""")


class GeminiAssembler(Assembler):
    def __init__(self, only_one_asked: bool, max_values: float) -> None:
        super().__init__(only_one_asked, max_values)
        self._grounding = Grounding()
        self._token = ""  # the latest to go on from
        self._is_paused = False
        # For each call that is inside a string: the string's path, and its text so far.
        self._open_values: dict[Segment, tuple[str, TextBuffer]] = {}

    def _take(self, piece: Piece) -> None:
        part = piece.native
        if piece.kind == "call":
            self._take_call(piece, mapping(part["functionCall"]))
            self.deltas.append(("call", ""))
        elif part.get("functionCall") is not None:
            raise Unreadable("a part is both text and a tool call")
        elif piece.kind != "native":
            self._take_text(piece)
        elif piece.unit[0] == "candidate":
            self._grounding.take(part)
            self._token = string(part.get(TOKEN)) or self._token
            if reason := part.get("finishReason"):
                self._is_paused = reason == "CONTINUATION"
        elif part:
            self._begin(piece, part)

    def _settled(self) -> list[Segment]:
        for call in self._open_values:
            call.given = "{"  # it stopped inside a value, and is not whole
        return self._segments

    def _native(self, kept: list[Segment]) -> list[Any] | None:
        parts = [
            s.native | {"text": s.said()} if s.kind in ("text", "reasoning") else s.native
            for s in kept
        ]
        if self._is_paused and self._token:
            return [*parts, {TOKEN: self._token}]
        is_plain = all(part.keys() <= {*_TEXT_KEYS, "functionCall"} for part in parts)
        return None if is_plain else parts

    def _sources(self, kept: list[Segment]) -> Iterator[Citation]:
        return self._grounding.sources("".join(s.said() for s in kept if s.kind == "text"))

    def _take_text(self, piece: Piece) -> None:
        """A part with a signature is never joined to another."""
        last = self._segments[-1] if self._segments else None
        is_bare = piece.native.keys() <= _TEXT_KEYS
        if is_bare and piece.value == "":
            return
        if not (is_bare and last and last.kind == piece.kind and last.native.keys() <= _TEXT_KEYS):
            last = self._begin(piece, piece.native)
        self._show(last, piece.value)

    def _take_call(self, piece: Piece, fragment: Json) -> None:
        call = self._by_unit.get((piece.unit, "call"))
        if piece.stage == "start":
            whole: Json = given(id=piece.call_id, name=piece.name) | {"args": {}}
            call = self._begin(piece, piece.native | {"functionCall": whole})
            call.given = whole["args"]
        elif call is None:
            if fragment.get("args") or fragment.get("partialArgs"):
                raise Unreadable("arguments came for a call with no name")
            return
        if signature := piece.native.get(SIGNATURE):
            call.native.setdefault(SIGNATURE, signature)
        for key, value in dict(fragment.get("args") or {}).items():
            if call.given.setdefault(key, value) != value:
                raise Unreadable("a tool call has two sets of arguments")
        for partial in mappings(fragment.get("partialArgs")):
            self._take_value(call, partial)
        if not (fragment.get("partialArgs") or fragment.get("willContinue")):
            self._open_values.pop(call, None)

    def _take_value(self, call: Segment, partial: Json) -> None:
        path = string(partial.get("jsonPath"))
        open_path, text = self._open_values.pop(call, (None, TextBuffer()))
        if open_path != path:
            text = TextBuffer()
            other = partial.get("numberValue", partial.get("boolValue"))
            is_text = other is None and "nullValue" not in partial
            _put(call.given, path, text if is_text else other)
        text.add(partial.get("stringValue"))
        if partial.get("willContinue"):
            self._open_values[call] = path, text


def _put(arguments: Json, path: str, value: object) -> None:
    """Set what a JSON path names. One that skips an array's element, or is no path, raises."""
    found = list(_STEP.finditer(path))
    if not found or "$" + "".join(step[0] for step in found) != path:
        raise ValueError("not a JSON path")
    keys: list[Any] = [int(s[2]) if s[2] else s[1] or re.sub(r"\\(.)", r"\1", s[4]) for s in found]
    holder: Any = arguments
    for at, key in enumerate(keys):
        is_last = at == len(keys) - 1
        fresh = value if is_last else [] if isinstance(keys[at + 1], int) else {}
        if not isinstance(holder, list if isinstance(key, int) else dict):
            raise TypeError("the path does not fit the arguments so far")
        if isinstance(holder, list) and key == len(holder):
            holder.append(fresh)
        elif is_last or (isinstance(holder, dict) and key not in holder):
            holder[key] = fresh
        holder = holder[key]
