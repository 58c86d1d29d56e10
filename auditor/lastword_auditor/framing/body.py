"""Finds the framing that a body is really in. Servers mislabel theirs, so no header is asked."""

from codecs import BOM_UTF8

from lastword_auditor.framing.aws_event_stream import AWS_EVENT_STREAM
from lastword_auditor.framing.base import Decoder, Frame, Framing
from lastword_auditor.framing.json_values import JSON, JSON_ARRAY
from lastword_auditor.framing.sse import SSE, SSE_WITHOUT_COMMENTS, Sse

# A client that did not ask for SSE may not know its comments.
_SNIFFED = (JSON, JSON_ARRAY, AWS_EVENT_STREAM, SSE_WITHOUT_COMMENTS)


class BodyDecoder:
    """It takes the `expected` framing if the body's first byte fits, and else goes by that byte."""

    expected: Framing = SSE

    def __init__(self, max_event_bytes: int) -> None:
        self.framing: Framing | None = None  # None while only white space has come
        self.decoder: Decoder = SSE.decoder(max_event_bytes, 0)  # white space is an empty SSE body
        self.limit = max_event_bytes
        self._head: bytes | None = b""  # what may yet turn out to be a BOM
        self._offset = 0

    def feed(self, chunk: bytes) -> list[Frame]:
        if self.framing is not None:
            return self.decoder.feed(chunk)
        chunk = self._without_bom(chunk)
        if first := chunk.lstrip(b" \t\r\n")[:1]:
            self.framing = framing = self._framing_of(first)
            if framing is AWS_EVENT_STREAM and (self._offset or not chunk.startswith(first)):
                self.framing = framing = SSE_WITHOUT_COMMENTS  # nothing may stand before binary
            if not isinstance(framing, Sse):
                # White space is read alike, whether or not it came in a chunk of its own.
                frames = self._read(chunk[: (start := chunk.index(first))])
                self.decoder = framing.decoder(self.limit, self._offset)
                return frames + self._read(chunk[start:])
        return self._read(chunk)

    def _read(self, chunk: bytes) -> list[Frame]:
        self._offset += len(chunk)
        return self.decoder.feed(chunk)

    def close(self) -> list[Frame]:
        return self.decoder.close()

    def _framing_of(self, first: bytes) -> Framing:
        if self.expected.can_begin_with(first):
            return self.expected
        return next(framing for framing in _SNIFFED if framing.can_begin_with(first))

    def _without_bom(self, chunk: bytes) -> bytes:
        if self._head is None:
            return chunk
        chunk = self._head + chunk
        if len(chunk) < len(BOM_UTF8) and BOM_UTF8.startswith(chunk):
            self._head = chunk
            return b""
        self._head = None
        if chunk.startswith(BOM_UTF8):
            self._offset = len(BOM_UTF8)
            self.decoder = SSE.decoder(self.limit, self._offset)
        return chunk[self._offset :]
