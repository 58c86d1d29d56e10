"""Reading JSON values that came from a peer, and so can be anything."""

import json
import re
from collections.abc import Set as AbstractSet
from typing import Any

import msgspec

MAX_NAME_LENGTH = 200
_NAME = re.compile(r"[\w.:/@+\[\]-]{1,80}", re.ASCII)
UNDECODABLE = (ValueError, RecursionError)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def parse(data: bytes) -> Any:
    """Decode as leniently as the SDKs do, or give None.

    msgspec refuses lone surrogates, NaN and bad UTF-8, all of which real servers send.
    """
    try:
        return msgspec.json.decode(data)
    except UNDECODABLE:
        try:
            return json.loads(data.decode(errors="replace"))
        except UNDECODABLE:
            return None


def is_json(data: bytes | bytearray) -> bool:
    """Strictly so, but for surrogates: a delta can end between the two halves of a pair."""
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except UNDECODABLE:
        try:
            json.loads(data.decode(errors="replace"), parse_constant=int)  # int("NaN") raises
        except UNDECODABLE:
            return False
    return True


def keys_of(event: bytes | dict[str, Any]) -> AbstractSet[str]:
    """Of an object, decoded or not. Its values are not built."""
    try:
        return (_MEMBERS.decode(event) if isinstance(event, bytes) else event).keys()
    except UNDECODABLE:
        return frozenset()


def dig(value: Any, *path: str) -> Any:
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def object_at(value: Any, path: tuple[str | int, ...]) -> dict[str, Any]:
    """Empty where there is none."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return {}
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(value: object) -> str:
    """Some servers send a token of digits as a JSON number."""
    if isinstance(value, str):
        return value
    return str(value) if type(value) in (int, float) else ""


def size_of(text: str) -> int:
    """In UTF-8. Most text can say so without a copy."""
    return len(text if text.isascii() else text.encode(errors="replace"))


def whole_number(value: object) -> int | None:
    """Also where it is written as `3.0` or `"3"`."""
    try:
        return msgspec.convert(value, int, strict=False)
    except ValueError:
        return None


def name_of(value: object) -> str | None:
    """The value, if it looks like a provider's identifier. Prose is content, and is not kept."""
    return value if isinstance(value, str) and _NAME.fullmatch(value) else None


def model_name(value: object) -> str | None:
    """Models can be called anything, a file's path included."""
    if isinstance(value, str) and value:
        return value[:MAX_NAME_LENGTH].encode(errors="replace").decode()
    return None


def small_key(identifier: str) -> str | int:
    """A key of bounded size for an id of any size."""
    return name_of(identifier) or hash(identifier)
