"""JSON bodies: one object or several, or an array of objects that streams in.

This only finds where each object ends, by counting brackets outside strings. Whether the object
is valid JSON is for its decoder to say.
"""

import re
from collections.abc import Sequence

import msgspec

from lastword_auditor.framing.base import OVERSIZE, STRAY, Decoder, Frame, OwnEvent
from lastword_auditor.framing.json_lines import JsonLines

_TO_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)
_TO_STRING_END = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
_QUOTE = ord('"')


class JsonDocument(JsonLines):
    media_type = b"application/json"
    is_stream = False

    def decoder(self, max_event_bytes: int, offset: int) -> Decoder:
        return JsonSplitter(max_event_bytes, offset)


class JsonArray(JsonDocument):
    is_stream = True

    def can_begin_with(self, byte: bytes) -> bool:
        return byte == b"["

    def wrap(self, events: Sequence[OwnEvent], after: bytes, mid_event: bool) -> bytes:
        # The opening bracket goes out with the first value, and the closing one at the very end.
        lead = b"," if mid_event or after.endswith(b"}") else b"["
        return lead + b",".join([msgspec.json.encode(data) for _, data in events]) + b"]"

    def following(self, name: bytes, data: bytes) -> bytes:
        return b",\r\n" + data


JSON, JSON_ARRAY = JsonDocument(), JsonArray()


class JsonSplitter:
    def __init__(self, max_event_bytes: int, offset: int = 0) -> None:
        self.settled = offset
        self._in_array = False
        self._offset = offset
        self._limit = max_event_bytes
        self._value: bytearray | None = bytearray()  # None while an oversize one is dropped
        self._depth = 0
        self._in_string = False
        self._escaped = False
        self._lost = False

    @property
    def in_event(self) -> bool:
        return self._depth > 0

    def feed(self, chunk: bytes) -> list[Frame]:
        frames: list[Frame] = []
        at = 0
        while at < len(chunk) and not self._lost:
            if self._depth == 0:
                at = self._between_values(chunk, at, frames)
            else:
                at = self._inside_value(chunk, at, frames)
        self._offset += len(chunk)
        return frames

    def close(self) -> list[Frame]:
        return [(b"", bytes(self._value), self._offset)] if self._value else []

    def mend(self, rest: bytes, is_whole_event: bool) -> bytes:
        if self._in_array:
            return b"]"
        return b"" if self.in_event else rest

    def _between_values(self, chunk: bytes, at: int, frames: list[Frame]) -> int:
        found = _NOT_SPACE.search(chunk, at)
        if found is None:
            return len(chunk)
        mark = found[0]
        if mark == b"{":
            self._depth, self._value = 1, bytearray(mark)
        elif mark == (b"]" if self._in_array else b"["):
            self._in_array = not self._in_array
        elif mark != b"," or not self._in_array:
            self._lost = True
            frames.append((STRAY, b"", self.settled))
        return found.end()

    def _inside_value(self, chunk: bytes, start: int, frames: list[Frame]) -> int:
        end = self._scan(chunk, start)
        if self._value is not None:
            self._value += chunk[start:end]
            if len(self._value) > self._limit:
                self._value = None
                frames.append((OVERSIZE, b"", self.settled))
        if self._depth == 0:
            self.settled = self._offset + end
            if self._value is not None:
                frames.append((b"", bytes(self._value), self.settled))
            self._value = bytearray()
        return end

    def _scan(self, chunk: bytes, at: int) -> int:
        """Advance to the end of the object, or of the chunk."""
        while self._depth and at < len(chunk):
            if self._escaped:
                self._escaped = False
                at += 1
                continue
            found = (_TO_STRING_END if self._in_string else _TO_NEXT_BRACKET).match(chunk, at)
            at = found.end() if found else at
            if at == len(chunk):
                break
            if chunk[at] == _QUOTE:
                self._in_string = not self._in_string
            elif self._in_string:
                self._escaped = True  # the chunk ends in a backslash
            else:
                self._depth += 1 if chunk[at] in b"[{" else -1
            at += 1
        return at
