"""Protocols grow. What we don't know can't prove that a reply is broken."""

from collections.abc import Collection
from itertools import count
from typing import Any

import msgspec

from lastword_auditor.units import Key

# Where blocks, items, parts, steps and calls stand in an event.
_HOLDERS = frozenset(
    {
        *("message", "response", "interaction", "choices", "delta", "content", "tool_calls"),
        *("content_block", "item", "part", "step", "output", "outputs", "steps"),
    }
)
_IDENTITY = {"type": str, "id": str, "call_id": str, "execution": str, "index": int}
MAX_STEPS = 20_000  # through one event, which holds the event loop meanwhile


def is_unknown(named: object, known: Collection[str]) -> bool:
    return isinstance(named, str) and named != "" and named not in known


def convert(event: Any, shape: Any, known: Collection[str]) -> Any:
    """A decoded event in a tracker's shape. It raises only if something known does not fit."""
    try:
        return msgspec.convert(event, shape, strict=False)
    except ValueError:
        return msgspec.convert(_without_unknown(event, known), shape, strict=False)


def _without_unknown(event: Any, known: Collection[str]) -> Any:
    """An event in which whatever has an unknown type is bare: it may use a field in a new way."""
    steps = count()

    def inside(value: Any) -> Any:
        if next(steps) > MAX_STEPS:
            raise ValueError("it has a field of the wrong type")
        if isinstance(value, list):
            return list(map(bare, value))
        if isinstance(value, dict):
            return value | {key: bare(value[key]) for key in _HOLDERS if key in value}
        return value

    def bare(value: Any) -> Any:
        if isinstance(value, dict) and is_unknown(value.get("type"), known):
            value = {k: value[k] for k, kind in _IDENTITY.items() if type(value.get(k)) is kind}
        return inside(value)

    return inside(event)


class UnknownUnits:
    """The latest units whose rules we don't know. That goes for their parts too."""

    def __init__(self, limit: int) -> None:
        self.keys: dict[Key, None] = {}
        self._limit = limit

    def __contains__(self, key: Key) -> bool:
        return key in self.keys or key[:2] in self.keys

    def add(self, key: Key) -> None:
        self.keys[key] = None
        if len(self.keys) > self._limit:
            del self.keys[next(iter(self.keys))]

    def discard(self, key: Key) -> bool:
        """Whether it was there."""
        return self.keys.pop(key, False) is None
