"""Server-sent events, by the WHATWG rules.

It departs from them only to keep evidence that a browser would drop: an `error:` field, text that
is no field at all, and a last event with no blank line after it.

Each byte is scanned once and copied a fixed number of times, however small the chunks are.
"""

import re
from collections.abc import Sequence

import msgspec

from lastword_auditor.framing.base import OVERSIZE, STRAY, Decoder, Frame, Framing, OwnEvent

_CR, _LF = b"\r\n"
_FIELDS = (b"data", b"event", b"id", b"retry", b"error")
_UNKNOWN_FIELD = re.compile(rb"[A-Za-z][\w-]*:")
_NAME_LINE = re.compile(rb"(?:event: ([\w.-]{1,80})\r?\n)?")
_BLANK_LINES = (b"\n\n", b"\r\n\r\n", b"\r\r")
MAX_KNOWN_NAMES = 128


class Sse(Framing):
    name = "SSE"
    media_type = b"text/event-stream"

    def can_begin_with(self, byte: bytes) -> bool:
        return byte not in (b"{", b"[", b"\0", b"\1")

    def decoder(self, max_event_bytes: int, offset: int) -> Decoder:
        return SseDecoder(max_event_bytes, offset)

    def wrap(self, events: Sequence[OwnEvent], after: bytes, mid_event: bool) -> bytes:
        # A comment, or Gemini's bare JSON error, has no blank line after it.
        lacks_blank_line = bool(after) and not after.endswith(_BLANK_LINES)
        pieces = [b"\n\n" if mid_event else b"\n" if lacks_blank_line else b""]
        pieces += [self.following(name, msgspec.json.encode(data)) for name, data in events]
        return b"".join(pieces)

    def following(self, name: bytes, data: bytes) -> bytes:
        head = b"event: %s\n" % name if name else b""
        return b"%sdata: %s\n\n" % (head, data.rstrip().replace(b"\n", b"\ndata: "))


SSE = Sse(padding=b": keep-alive\n\n")
SSE_WITHOUT_COMMENTS = Sse()


class _Names(dict[bytes, bytes | None]):
    """The name in what stands before an event's data, or None if that is more than a name."""

    def __missing__(self, head: bytes) -> bytes | None:
        if (line := _NAME_LINE.fullmatch(head)) is None:
            return None
        if len(self) >= MAX_KNOWN_NAMES:
            self.clear()
        name = self[head] = line[1] or b""
        return name


_NAMES = _Names()


class SseDecoder:
    def __init__(self, max_event_bytes: int, offset: int = 0) -> None:
        self.settled = offset
        self.has_ids = False  # an `id` or a `retry` field has come
        self._offset = offset
        self._limit = max_event_bytes
        self._size = 0  # of the whole lines since `settled`
        self._line = bytearray()  # a line whose end has not come
        self._after_cr = False
        self._name = b""
        self._data: bytes | bytearray | None = None
        self._stray = bytearray()
        self._dropping = False
        self._missing_end = b""  # what the closed body lacks to end in a blank line

    @property
    def in_event(self) -> bool:
        return self._offset > self.settled

    def feed(self, chunk: bytes) -> list[Frame]:
        """An event that is just a name and one line of data is taken whole. Others go by lines."""
        frames: list[Frame] = []
        if self._after_cr and chunk:
            chunk = self._skip_second_half_of_crlf(chunk)
        has_cr = _CR in chunk
        blank = b"\r\n\r\n" if has_cr else b"\n\n"
        blocks = chunk.split(blank)
        rest = blocks.pop()
        for block in blocks:
            head, found, data = block.partition(b"data: ")
            if (
                found
                and (name := _NAMES[head]) is not None
                and _LF not in data
                and not (has_cr and _CR in data)
                and self.settled == self._offset
                and (size := len(block)) <= self._limit
            ):
                self.settled = self._offset = end = self._offset + size + len(blank)
                frames.append((name, data, end))
            else:
                self._read_lines(block + blank, frames)
        if rest:
            self._read_lines(rest, frames)
            self._after_cr = rest[-1] == _CR
        return frames

    def _read_lines(self, text: bytes, frames: list[Frame]) -> None:
        # Unlike str.splitlines, this splits at CR, LF and CRLF alone.
        for piece in text.splitlines(True):
            self._offset += len(piece)
            line = piece.rstrip(b"\r\n")
            if len(line) == len(piece):
                self._keep_unfinished(line, frames)
                continue
            if self._line:
                self._line += line
                whole, self._line = self._line, bytearray()
                self._read_line(whole, frames)
            elif line:
                self._read_line(line, frames)
            else:
                self._dispatch(frames)

    def close(self) -> list[Frame]:
        frames: list[Frame] = []
        if not self.in_event:
            return frames
        self._missing_end = b"\n\n" if self._line or self._after_cr else b"\n"
        settled, line, self._line = self.settled, bytes(self._line), bytearray()
        if not any(field.startswith(line) for field in _FIELDS):
            self._read_line(line, frames)
        self._dispatch(frames)
        self.settled = settled  # no client has seen this event end
        return frames

    def mend(self, rest: bytes, is_whole_event: bool) -> bytes:
        if is_whole_event:
            return rest + self._missing_end
        is_comment = rest.startswith(b":") and len(rest.splitlines()) == 1
        return rest if is_comment or rest.isspace() else b""

    def _skip_second_half_of_crlf(self, chunk: bytes) -> bytes:
        self._after_cr = False
        if chunk[0] != _LF:
            return chunk
        if self.settled == self._offset:
            self.settled += 1
        self._offset += 1
        return chunk[1:]

    def _keep_unfinished(self, piece: bytes, frames: list[Frame]) -> None:
        self._line += piece
        if self._dropping or self._size + len(self._line) > self._limit:
            self._drop_event(frames)
            self._line = bytearray(b"?")  # all that matters now is that the line is not blank

    def _read_line(self, line: bytes | bytearray, frames: list[Frame]) -> None:
        self._size += len(line)
        if self._dropping or self._size > self._limit:
            self._drop_event(frames)
        else:
            self._read_field(line, frames)

    def _read_field(self, line: bytes | bytearray, frames: list[Frame]) -> None:
        colon = line.find(b":") % (len(line) + 1)  # or the line's end
        start = colon + 1 + line.startswith(b" ", colon + 1)
        field, value = line[:colon], bytes(memoryview(line)[start:])  # one copy, of a huge line too
        if field and field not in _FIELDS:
            self._read_stray(line, frames)
        elif self._stray:
            self._emit_stray(frames)

        if field == b"event":
            self._name = value
        elif field == b"data":
            self._add_data(value)
        elif self._data is None and not self._name and not self._stray:
            self.settled, self._size = self._offset, 0
        if field == b"error":  # older llama.cpp
            frames.append((b"error", value, self.settled))
        elif field in (b"id", b"retry"):
            self.has_ids = True

    def _add_data(self, value: bytes) -> None:
        if self._data is None:
            self._data = value
        else:
            if isinstance(self._data, bytes):
                self._data = bytearray(self._data)
            self._data += b"\n" + value

    def _read_stray(self, line: bytes | bytearray, frames: list[Frame]) -> None:
        opens = line.startswith(b"{")
        if opens and self._stray:
            self._emit_stray(frames)
        if self._stray or not (line.isspace() or _UNKNOWN_FIELD.match(line)):
            self._stray += line + b"\n"
        # Gemini's bare JSON error has no blank line after it, and must not wait for one.
        if line == b"}" or (opens and line.endswith(b"}")):
            self._emit_stray(frames)

    def _emit_stray(self, frames: list[Frame]) -> None:
        frames.append((STRAY, bytes(self._stray), self.settled))
        self._stray.clear()

    def _drop_event(self, frames: list[Frame]) -> None:
        if not self._dropping:
            self._dropping, self._data, self._stray = True, None, bytearray()
            frames.append((OVERSIZE, b"", self.settled))

    def _dispatch(self, frames: list[Frame]) -> None:
        if self._stray:
            self._emit_stray(frames)
        if self._data is not None:
            frames.append((self._name, bytes(self._data), self._offset))
        self.settled = self._offset
        self._name, self._data, self._size, self._dropping = b"", None, 0, False
