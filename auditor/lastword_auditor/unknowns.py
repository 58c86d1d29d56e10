"""Protocols grow. What we don't know can't prove that a reply is broken."""

from collections.abc import Collection
from typing import Any

from lastword_auditor.units import Key

# Where blocks, items, parts, steps and calls stand in an event.
_HOLDERS = frozenset(
    {
        *("message", "response", "interaction", "choices", "delta", "content", "tool_calls"),
        *("content_block", "item", "part", "step", "output", "outputs", "steps"),
    }
)
_IDENTITY = ("type", "id", "call_id", "execution")


def is_unknown(named: object, known: Collection[str]) -> bool:
    return isinstance(named, str) and named != "" and named not in known


def without_unknown(value: Any, known: Collection[str]) -> Any:
    """An event in which whatever has an unknown type is bare: it may use a field in a new way."""
    if isinstance(value, list):
        return [_bare(item, known) for item in value]
    if isinstance(value, dict):
        return value | {key: _bare(value[key], known) for key in _HOLDERS if key in value}
    return value


def _bare(value: Any, known: Collection[str]) -> Any:
    if not (isinstance(value, dict) and is_unknown(value.get("type"), known)):
        return without_unknown(value, known)
    bare = {key: value[key] for key in _IDENTITY if isinstance(value.get(key), str)}
    return bare | ({"index": index} if type(index := value.get("index")) is int else {})


class UnknownUnits:
    """The latest units whose rules we don't know. That goes for their parts too."""

    def __init__(self, limit: int) -> None:
        self._keys: dict[Key, None] = {}
        self._limit = limit

    def __bool__(self) -> bool:
        return bool(self._keys)

    def __contains__(self, key: Key) -> bool:
        return key in self._keys or key[:2] in self._keys

    def add(self, key: Key) -> None:
        self._keys[key] = None
        if len(self._keys) > self._limit:
            del self._keys[next(iter(self._keys))]

    def discard(self, key: Key) -> bool:
        """Whether it was there."""
        return self._keys.pop(key, False) is None
