"""Chooses a decoder by the body's first byte, since servers mislabel their content types."""

from codecs import BOM_UTF8
from enum import Enum, auto

from lastword_auditor.framing.frames import Frame
from lastword_auditor.framing.json_values import JsonSplitter
from lastword_auditor.framing.sse import SseDecoder


class Form(Enum):
    SSE = auto()
    JSON_OBJECT = auto()
    JSON_ARRAY = auto()


_JSON_FORMS = {b"{": Form.JSON_OBJECT, b"[": Form.JSON_ARRAY}


class BodyDecoder:
    def __init__(self, max_event_bytes: int) -> None:
        self.form: Form | None = None  # None while only white space has come
        self.decoder: SseDecoder | JsonSplitter = SseDecoder(max_event_bytes)
        self._limit = max_event_bytes
        self._head: bytes | None = b""  # what may yet turn out to be a BOM
        self._offset = 0

    def feed(self, chunk: bytes) -> list[Frame]:
        if self.form is not None:
            return self.decoder.feed(chunk)
        chunk = self._without_bom(chunk)
        first = chunk.lstrip(b" \t\r\n")[:1]
        if first in _JSON_FORMS:
            self.form = _JSON_FORMS[first]
            self.decoder = JsonSplitter(self._limit, self._offset)
        elif first:
            self.form = Form.SSE
        self._offset += len(chunk)
        return self.decoder.feed(chunk)

    def close(self) -> list[Frame]:
        return self.decoder.close()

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
            self.decoder = SseDecoder(self._limit, self._offset)
        return chunk[self._offset :]
