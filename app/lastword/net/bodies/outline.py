"""A JSON text without its long strings and white space, made piece by piece.

A parser holds the event loop until it is done, and builds an object for every value. So a large
body is outlined first. That counts its values, and leaves little to parse for its few settings.
"""

import io

from lastword.net.bodies.fields import pruned
from lastword.net.bodies.long_json import STEP_BYTES, is_long
from lastword.net.compression import slices

LONGEST_KEPT_STRING = 512
MAX_OUTLINE_BYTES = 16 << 20  # a conversation of a million tokens has 5 MB of text in all
_OMITTED = b"_"


class Outline:
    def __init__(self) -> None:
        self.values = 0  # within a factor of two: an empty list counts twice
        self._text = io.BytesIO()
        self._open_string = b""  # from its quotation mark on

    @property
    def size(self) -> int:
        return self._text.tell()

    def feed(self, piece: bytes) -> None:
        text = self._open_string + piece
        if b"\\" in text:  # respelt, so that every quotation mark opens or closes a string
            text = text.replace(b"\\\\", rb"\u005c").replace(b'\\"', rb"\u0022")
        parts = text.split(b'"')
        self._open_string = _shortened(parts.pop()) if len(parts) % 2 == 0 else b""
        between = b'"'.join(parts[::2]).translate(None, b" \t\r\n")
        self.values += sum(map(between.count, (b",", b"[", b"{")))
        parts[::2] = between.split(b'"')
        parts[1::2] = [s if len(s) <= LONGEST_KEPT_STRING else _OMITTED for s in parts[1::2]]
        if self.size <= MAX_OUTLINE_BYTES:
            self._text.write(b'"'.join(parts))

    def text(self) -> bytes:
        """`null` if it is too long even so."""
        if self.size > MAX_OUTLINE_BYTES:
            return b"null"
        self._text.write(self._open_string)
        self._open_string = b""
        return self._text.getvalue()


def outline_of(text: bytes) -> bytes:
    """Of a body that Lastword wrote. For a thread, if that is long."""
    if not is_long(text):
        return text
    outline = Outline()
    for piece in slices(text, STEP_BYTES):
        outline.feed(piece)
    return pruned(text) if is_long(text := outline.text()) else text


def _shortened(open_string: bytes) -> bytes:
    """Still too long to keep, and still in the middle of an escape if it was."""
    if len(open_string) > LONGEST_KEPT_STRING + 2:
        open_string = _OMITTED * (LONGEST_KEPT_STRING + 1) + open_string[-1:]
    return b'"' + open_string
