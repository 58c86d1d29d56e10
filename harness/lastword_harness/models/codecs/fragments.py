"""What every dialect needs: text that comes in pieces, and JSON that can be anything."""

import json
import re
from typing import Any, TypeAlias

import msgspec

from lastword_harness.content.messages import well_formed
from lastword_harness.support.large_json import MAX_DEPTH

Json: TypeAlias = dict[str, Any]


class Unreadable(Exception):
    """Taking this reply would lose or double some of it. The message holds no content."""


class OverLimit(Unreadable):
    """It is not asked for again, which would cost as much once more."""


class TooManyValues(OverLimit):
    def __init__(self, most: float) -> None:
        super().__init__(f"the reply has more than max_reply_values ({most} JSON values)")


class TooDeep(OverLimit):
    def __init__(self) -> None:
        super().__init__(f"the reply is nested more than {MAX_DEPTH} deep")


class OddNumber(str):
    """A number in its own spelling, since it may be a token of text: 4.50 is not 4.5."""


def _float(literal: str) -> float | OddNumber:
    return number if repr(number := float(literal)) == literal else OddNumber(literal)


_QUICK = msgspec.json.Decoder(float_hook=_float)
_MINUS_ZERO = re.compile(rb"-0[\s,\]}]")  # which that would read as 0
_LENIENT = json.JSONDecoder(
    parse_float=_float,
    parse_int=lambda literal: OddNumber(literal) if literal == "-0" else int(literal),
)


def decode(data: bytes) -> Json | None:
    """An event, unless it is no object. Servers send lone surrogates, NaN and bad UTF-8."""
    try:
        event = _QUICK.decode(data) if _MINUS_ZERO.search(data) is None else None
    except ValueError:
        event = None
    if event is None and data.lstrip().startswith(b"{"):
        try:
            event = _LENIENT.decode(data.decode(errors="replace"))
        except ValueError:
            raise Unreadable("an event is not JSON") from None
    return event if isinstance(event, dict) else None


def token(value: object) -> str:
    """A piece of text. Some servers send one that looks like a JSON value as that value."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return json.dumps(value)
    if value:
        raise Unreadable("the reply has an object or a list in place of text")
    return ""


class TextBuffer:
    """Joined once, at the end. A piece can stop between the halves of a surrogate pair."""

    def __init__(self, start: object = "") -> None:
        self._pieces: list[str] = []
        self._half = ""
        self.add(start)

    def add(self, piece: object) -> str:
        """Gives the whole characters that are new."""
        text, self._half = self._half + token(piece), ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        if text := well_formed(text):
            self._pieces.append(text)
        return text

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def __str__(self) -> str:
        return "".join(self._pieces)


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def given(**fields: Any) -> Json:
    """The fields that are set. Zero and False are values."""
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}


def settled(value: Any) -> Any:
    """The value as plain JSON data, with each `TextBuffer` in it joined."""
    if isinstance(value, dict):
        return {key: settled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [settled(item) for item in value]
    if isinstance(value, OddNumber):
        return float(value)
    return str(value) if isinstance(value, TextBuffer) else value
