"""JavaScript rounds an integer beyond 2^53 as it parses JSON, so a page gets its digits as text."""

import json
import re
from typing import Any

import msgspec

from lastword_harness.frontends.base import dump

MAX_SAFE = 2**53 - 1
_DIGITS = len(str(MAX_SAFE))
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
# What is passed over is bounded, so that a thread which works on a long text lets go of the GIL.
_UP_TO_LONG_INTEGER = re.compile(
    r'((?:"(?:[^"\\]++|\\.)*+"|[^"0-9-]++|(?!-?[0-9]{16,}+(?![.eE]))[0-9-][0-9.eE+-]*+){0,1000}+)'
    r"(-?[0-9]{16,}+(?![.eE]))?"
)
_INTEGER = re.compile(r"-?[1-9][0-9]{15,999}")


def exact(value: Any) -> Any:
    written = dump(value)
    return json.loads(_quoted(written.decode())) if _has_long_number(written) else value


def exact_json(text: str) -> str:
    """For a text that a page may parse. One that is no JSON stays as it is."""
    if not _has_long_number(written := text.encode(errors="replace")):
        return text
    try:
        msgspec.json.decode(written, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return text
    return _quoted(text)


def restored(given: Any, original: Any) -> Any:
    """A page's copy of `original`, with such text as an integer again where that had one."""
    match given, original:
        case dict(), dict():
            return {key: restored(item, original.get(key)) for key, item in given.items()}
        case list(), [*_, last]:
            padded = [*original, *[last] * len(given)]
            return list(map(restored, given, padded))
        case str(), int() if _INTEGER.fullmatch(given):
            return int(given)
    return given


def _has_long_number(written: bytes) -> bool:
    return b"0" * _DIGITS in written.translate(_AS_ZEROS)


def _quoted(text: str) -> str:
    def quote(found: re.Match[str]) -> str:
        before, number = found.groups("")
        digits = number.lstrip("-")
        is_safe = (len(digits), digits) <= (_DIGITS, str(MAX_SAFE))
        return found[0] if is_safe else f'{before}"{number}"'

    return _UP_TO_LONG_INTEGER.sub(quote, text)
