"""Reads a large JSON text in small steps, for a thread.

The parsers in C keep the GIL until they are done. Python's own first decodes the whole text, at
four bytes for every character if there is one emoji, and takes each string in one step.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

STEP_BYTES = 256 << 10
MAX_WIDE_CHARACTERS = 10_000_000  # of a string that is not ASCII: it is made in one step
_SPACE = re.compile(rb"[ \t\r\n]{0,65536}")
_PLAIN_STRING = re.compile(rb'"([^"\\\0-\x1f]{0,512})"')
_NUMBER = re.compile(rb"-?(?:0|[1-9]\d{0,4299})(\.\d{1,4300})?([eE][-+]?\d{1,4300})?")
_WORD = re.compile(rb"true|false|null|NaN|-?Infinity")
_WORDS = {b"true": True, b"false": False, b"null": None}
_HIGH_SURROGATE = re.compile(rb"\\u[dD][89abAB]")
_CLOSERS = {b"{": b"}", b"[": b"]"}


class TooManyKeysError(Exception):
    pass


class TooLongStringError(Exception):
    pass


def is_long(text: bytes) -> bool:
    """Whether one step of a parser in C could take more than some 30 ms."""
    return len(text) > 4 << 20 or sum(map(text.count, (b",", b"[", b"{"))) > 100_000


class Scanner:
    """It raises `ValueError` or `RecursionError` where `json` does."""

    def __init__(
        self,
        text: bytes,
        max_keys: int,
        errors: str = "replace",
        to_float: Callable[[str], float] = float,
    ) -> None:
        """`max_keys` is for each object that it builds: a dict grows and is freed in one step."""
        self.at = 0
        self.text = text
        self._max_keys = max_keys
        self._errors = errors
        self._to_float = to_float

    def peek(self) -> bytes:
        """The next byte that is no white space."""
        while (byte := self.text[self.at : self.at + 1]) and byte in b" \t\r\n":
            self._match(_SPACE)
        return byte

    def end(self) -> None:
        if self.peek():
            raise self._expected("the end")

    def value(self) -> Any:
        first = self.peek()
        if first == b"{":
            return self._object(self.value)
        if first == b"[":
            return [self.value() for _ in self.items()]
        return self._string() if first == b'"' else self._scalar()

    def skip(self) -> slice:
        """Checks a value without building it, and says where it is."""
        first, start = self.peek(), self.at
        if first in _CLOSERS:
            for _ in self.items():
                self.skip()
        elif first != b'"':
            self._scalar()
        elif not self._match(_PLAIN_STRING):
            for _ in self._string_pieces():
                pass
        return slice(start, self.at)

    def members(self) -> dict[str, slice]:
        """Where each value of the text's one object is."""
        if self.peek() != b"{":
            raise self._expected("an object")
        members = self._object(self.skip)
        self.end()
        return members

    def items(self) -> Iterator[str]:
        """An object's keys, or "" for each item of a list. The caller reads each value."""
        closer = _CLOSERS[self.peek()]
        self.at += 1
        if self._takes(closer):
            return
        while True:
            yield self._key() if closer == b"}" else ""
            if not self._takes(b","):
                break
        if not self._takes(closer):
            raise self._expected(f"a comma or {closer.decode()}")

    def _object(self, read: Callable[[], Any]) -> dict[str, Any]:
        found = {}
        for key in self.items():
            found[key] = read()
            if len(found) > self._max_keys:
                raise TooManyKeysError
        return found

    def _key(self) -> str:
        if self.peek() != b'"':
            raise self._expected("a key")
        key = self._string()
        if not self._takes(b":"):
            raise self._expected("a colon")
        return key

    def _scalar(self) -> Any:
        if found := self._match(_NUMBER):
            return self._to_float(found[0].decode()) if found.lastindex else int(found[0])
        if found := self._match(_WORD):
            return _WORDS[found[0]] if found[0] in _WORDS else self._to_float(found[0].decode())
        raise self._expected("a value")

    def _string(self) -> str:
        if found := self._match(_PLAIN_STRING):
            return found[1].decode("utf-8", self._errors)
        pieces = list(self._string_pieces())
        if sum(map(len, pieces)) > MAX_WIDE_CHARACTERS and not all(map(str.isascii, pieces)):
            raise TooLongStringError
        return "".join(pieces)

    def _string_pieces(self) -> Iterator[str]:
        self.at += 1
        size, has_ended = 0, False
        while not has_ended:
            size = min(STEP_BYTES, 8 * size or 512)
            block = plain = self.text[self.at : self.at + size]
            if b"\\" in block:  # so that each backslash begins an escape, and a quote is the end
                plain = block.replace(b"\\\\", b"\\_").replace(b'\\"', b"\\_")
            if not (has_ended := (end := plain.find(b'"')) >= 0):
                if len(block) < size:
                    raise self._expected("the end of this string")
                end = _last_boundary(plain)
            try:
                yield json.loads(f'"{block[:end].decode("utf-8", self._errors)}"')
            except ValueError:
                raise self._expected("a string in UTF-8, with valid escapes") from None
            self.at += end + has_ended

    def _takes(self, mark: bytes) -> bool:
        is_next = self.peek() == mark
        self.at += is_next
        return is_next

    def _match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def _expected(self, what: str) -> ValueError:
        return ValueError(f"expected {what} at byte {self.at}")


def _last_boundary(plain: bytes) -> int:
    """Where part of a string may be cut: in no character, escape or surrogate pair."""
    if (end := plain.rfind(b"\\", -6)) >= 0:
        return end - 6 if _HIGH_SURROGATE.match(plain, end - 6) else end
    last = len(plain) - 1
    return next((at for at in range(last, last - 4, -1) if plain[at] & 0xC0 != 0x80), last)
