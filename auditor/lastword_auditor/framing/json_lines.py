"""One JSON object to a line. An event ends with its line, since that is what clients wait for."""

from collections.abc import Sequence

import msgspec

from lastword_auditor.framing.base import OVERSIZE, Decoder, Frame, Framing, OwnEvent


class JsonLines(Framing):
    name = "JSON"
    media_type = b"application/x-ndjson"

    def can_begin_with(self, byte: bytes) -> bool:
        return byte == b"{"

    def decoder(self, max_event_bytes: int, offset: int) -> Decoder:
        return LineDecoder(max_event_bytes, offset)

    def wrap(self, events: Sequence[OwnEvent], after: bytes, mid_event: bool) -> bytes:
        lines = b"".join([msgspec.json.encode(data) + b"\n" for _, data in events])
        is_line_open = after[-1:] not in (b"", b"\n") if mid_event else after[-1:].strip()
        return b"\n" + lines if is_line_open else lines

    def following(self, name: bytes, data: bytes) -> bytes:
        return data + b"\n"


NDJSON = JsonLines(padding=b" ")  # Ollama's Python client raises on a blank line


class LineDecoder:
    def __init__(self, max_event_bytes: int, offset: int = 0, end: bytes = b"\n") -> None:
        self.settled = offset
        self._end = end
        self._offset = offset
        self._limit = max_event_bytes
        self._line: bytearray | None = bytearray()  # None while an oversize one is dropped

    @property
    def in_event(self) -> bool:
        return self._line is None or bool(self._line)

    def feed(self, chunk: bytes) -> list[Frame]:
        frames: list[Frame] = []
        *lines, rest = chunk.split(self._end)
        for line in lines:
            size = len(line)
            if self.settled != self._offset or size > self._limit:
                self._extend(line, frames)
                line, self._line = bytes(self._line or b""), bytearray()
            self.settled = self._offset = end = self._offset + size + 1
            if line := line.lstrip():
                frames.append((b"", line, end))
        if rest:
            self._extend(rest, frames)
            self._offset += len(rest)
        return frames

    def close(self) -> list[Frame]:
        return [(b"", bytes(self._line), self._offset)] if self._line else []

    def mend(self, rest: bytes, is_whole_event: bool) -> bytes:
        return rest if is_whole_event else b""

    def _extend(self, piece: bytes, frames: list[Frame]) -> None:
        if self._line is not None:
            self._line += piece if self._line else piece.lstrip()  # padding is no part of it
            if len(self._line) > self._limit:
                self._line = None
                frames.append((OVERSIZE, b"", self.settled))
