"""Reads a long JSON text in steps, for a thread: a parser in C keeps the GIL until it is done.

msgspec splits a list or an object into its members, without building them. It is given a mask of
the text, which has everything in the same place. The members themselves are read from the text.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, Self, TypeAlias

import msgspec

from lastword.net.compression import slices
from lastword.net.errors import LimitError

Parse: TypeAlias = Callable[[bytes], Any]

STEP_BYTES = 128 << 10
MAX_WIDE_CHARACTERS = 10_000_000  # of a string that is not ASCII: it is made in one step
MAX_SPACE_BYTES = 8 << 20  # between values, where msgspec has a fifth of its speed in a string
# Each level passes over all that is below it again. The bytes are a value's size times its depth.
MAX_SPLIT_DEPTH, MAX_SPLIT_BYTES = 128, 2 << 30
_CLOSERS = {b"{": b"}", b"[": b"]"}
_CONSTANTS = {b"NaN": b"[ ]", b"-Infinity": b"[       ]", b"Infinity": b"[      ]"}
_PLAIN = bytes(range(128)).replace(b"\\", b"_") + b"_" * 128
_BAD_ESCAPE = re.compile(rb"\\(?![/bfnrt]|u[0-9a-fA-F]{4})")
_HIGH_SURROGATE = re.compile(rb"\\u[dD][89abAB]")


class TooManyKeysError(Exception):
    pass


class TooLongStringError(Exception):
    pass


def is_long(text: bytes) -> bool:
    """Whether one step of a parser in C could take more than some 30 ms."""
    return len(text) > 4 << 20 or sum(map(text.count, (b",", b"[", b"{"))) > 100_000


def parser(errors: str, **hooks: Any) -> Parse:
    """With one decoder for all steps: each new one leaves behind names that pin a megabyte."""
    decoder = json.JSONDecoder(**hooks)
    return lambda text: decoder.decode(text.decode(errors=errors))


parse_leniently = parser("replace")


def load(text: bytes, max_keys: int = sys.maxsize, parse: Parse = parse_leniently) -> Any:
    """What `parse` gives or raises. A dict grows and is freed in one step, hence `max_keys`."""
    return JsonSpan.of(text).value(parse, max_keys) if is_long(text) else parse(text)


class _Key:
    """No two are equal, so a repeated key hides no member."""

    __slots__ = ()


@dataclass(slots=True)
class JsonSpan:
    """One value in a long text. It raises `ValueError` or `RecursionError` where `json` does."""

    text: bytes
    mask: bytearray
    start: int
    stop: int
    depth: int = 0

    @classmethod
    def of(cls, text: bytes) -> Self:
        whole = memoryview(msgspec.json.decode(mask := _mask_of(text), type=msgspec.Raw))
        return cls(text, mask, start := mask.index(whole[0]), start + len(whole))

    @property
    def first(self) -> bytes:
        return self.text[self.start : self.start + 1]

    @property
    def view(self) -> memoryview:
        return memoryview(self.text)[self.start : self.stop]

    def value(self, parse: Parse = parse_leniently, max_keys: int = sys.maxsize) -> Any:
        if self.stop - self.start <= STEP_BYTES:
            return parse(bytes(self.view))
        if self.first not in _CLOSERS:
            return self._string(parse)
        members = self.in_runs(parse, max_keys)
        built = (
            (k, v.value(parse, max_keys) if isinstance(v, JsonSpan) else v) for k, v in members
        )
        return dict(built) if self.first == b"{" else [item for _, item in built]

    def members(self, max_keys: int) -> Iterator[tuple[str, "JsonSpan"]]:
        """Keys and values, with "" as the key of a list's items."""
        return (self._member(*place, parse_leniently) for place in self._places(max_keys))

    def in_runs(self, parse: Parse, max_keys: int = sys.maxsize) -> Iterator[tuple[str, Any]]:
        """The same, parsed many at a time. A member that fits no step is still a span."""
        run_start = run_stop = 0
        for begin, start, stop in self._places(max_keys):
            if run_start and stop - run_start > STEP_BYTES:
                yield from self._run(run_start, run_stop, parse)
                run_start = 0
            if stop - begin > STEP_BYTES:
                yield self._member(begin, start, stop, parse)
            else:
                run_start, run_stop = run_start or begin, stop
        if run_start:
            yield from self._run(run_start, run_stop, parse)

    def _places(self, max_keys: int) -> Iterator[tuple[int, int, int]]:
        """Where each member begins, and where its value starts and stops."""
        if self.depth >= (most := min(MAX_SPLIT_DEPTH, MAX_SPLIT_BYTES // len(self.view))):
            raise RecursionError(f"a value of {len(self.view)} bytes is nested over {most} deep")
        mask, at, is_object = self.mask, self.start + 1, self.first == b"{"
        keys = chain(islice(iter(_Key, None), max_keys), repeat(_Key()))
        split: Any = msgspec.json.decode(
            memoryview(mask)[self.start : self.stop],
            type=dict[_Key, msgspec.Raw] | list[msgspec.Raw],
            dec_hook=lambda *_: next(keys),  # in Python, so that other threads get their turn
        )
        for raw in islice(split.values(), max_keys) if is_object else split:
            if is_object:
                at = mask.index(b'"', (begin := mask.index(b'"', at)) + 1) + 1
            at = (start := mask.index(memoryview(raw)[0], at)) + len(raw)
            yield begin if is_object else start, start, at
        if is_object and len(split) > max_keys:
            raise TooManyKeysError

    def _member(self, begin: int, start: int, stop: int, parse: Parse) -> tuple[str, "JsonSpan"]:
        value = JsonSpan(self.text, self.mask, start, stop, self.depth + 1)
        if begin == start:
            return "", value
        key = JsonSpan(self.text, self.mask, begin, self.mask.index(b'"', begin + 1) + 1)
        return key.value(parse), value

    def _run(self, start: int, stop: int, parse: Parse) -> Iterable[tuple[str, Any]]:
        return members_of(parse(self.first + self.text[start:stop] + _CLOSERS[self.first]))

    def _string(self, parse: Parse) -> str:
        if self.first != b'"':
            raise ValueError(f"the number at byte {self.start} is too long")
        at, pieces = self.start + 1, []
        while self.stop - at > STEP_BYTES:
            size = _last_boundary(_without_pairs(self.text[at : at + STEP_BYTES]))
            pieces.append(parse(b'"%b"' % self.text[at : (at := at + size)]))
        pieces.append(parse(b'"%b' % self.text[at : self.stop]))
        if sum(map(len, pieces)) > MAX_WIDE_CHARACTERS and not all(map(str.isascii, pieces)):
            raise TooLongStringError
        return "".join(pieces)


def members_of(tree: Any) -> Iterable[tuple[str, Any]]:
    """Keys and values, as `JsonSpan.members` has them. A tuple is an object's pairs."""
    if isinstance(tree, list):
        return (("", item) for item in tree)
    return tree.items() if isinstance(tree, dict) else tree if isinstance(tree, tuple) else ()


def _mask_of(text: bytes) -> bytearray:
    """As valid as the text, but with no escapes, which would slow msgspec down sixfold.

    Nor has it NaN, half of a surrogate pair or bad UTF-8, which providers take and msgspec refuses.
    """
    mask, seam, spaces, quotes = bytearray(), b"", 0, 0
    for piece in chain(slices(text, STEP_BYTES), [b" " * 8]):
        plain = _without_pairs(seam + piece)
        for word, stand_in in _CONSTANTS.items():
            plain = plain.replace(word, stand_in) if word[0] in plain else plain
        done, seam = plain[:-8], plain[-8:]  # a word or an escape may go on in the next piece
        if b"\\" in done and (bad := _BAD_ESCAPE.search(plain)) and bad.start() < len(done):
            raise ValueError(f"invalid escape at byte {len(mask) + bad.start()}")
        if len(text) > MAX_SPACE_BYTES:
            parts = done.split(b'"')
            between, quotes = b"".join(parts[quotes % 2 :: 2]), quotes + len(parts) - 1
            spaces += sum(map(between.count, b" \t\r\n"))
        if spaces > MAX_SPACE_BYTES:
            words = f"the request's body has over {MAX_SPACE_BYTES} bytes of space between values"
            raise LimitError(413, "request_too_large", words, "white_space")
        mask += done.translate(_PLAIN)
    return mask


def _without_pairs(text: bytes) -> bytes:
    """So that each backslash begins an escape, and each quotation mark opens or closes a string."""
    return text.replace(b"\\\\", b"\\/").replace(b'\\"', b"\\/") if b"\\" in text else text


def _last_boundary(plain: bytes) -> int:
    """Where part of a string may be cut: in no character, escape or surrogate pair."""
    if (end := plain.rfind(b"\\", -6)) >= 0:
        return end - 6 if _HIGH_SURROGATE.match(plain, end - 6) else end
    last = len(plain) - 1
    return next((at for at in range(last, last - 4, -1) if plain[at] & 0xC0 != 0x80), last)
