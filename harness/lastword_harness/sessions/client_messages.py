"""What happened in a page, put as a user's turn.

Every value from the page is written as JSON, so it can't pass for our own words.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from lastword_harness.errors import HarnessError
from lastword_harness.support.large_json import pieces


class _Kind(NamedTuple):
    strings: tuple[str, ...]  # required
    values: tuple[str, ...] = ()  # any JSON; null when absent
    wording: str | None = None  # None: it runs no turn


_KINDS = {
    "surfaceAction": _Kind(
        ("surfaceId", "action"),
        ("context",),
        "On surface {surfaceId}, I chose {action}. Its data: {context}",
    ),
    "functionResult": _Kind(("call",), ("value",), "The page ran {call}. Its result: {value}"),
    "validationRejection": _Kind(
        ("code", "message"),
        (),
        "The page could not show your last surface. Error {code}: {message}\n"
        "Fix that, and send the surface again.",
    ),
    "dataModelUpdate": _Kind(("surfaceId",)),
    "ack": _Kind(("actionId",)),
}


def should_run_turn(message: Mapping[str, Any]) -> bool:
    return _kind_of(message).wording is not None


def frame_client_message(message: Mapping[str, Any]) -> str:
    kind = _kind_of(message)
    if kind.wording is None:
        raise HarnessError(f"kind {message['kind']} runs no turn: ask should_run_turn first")
    return kind.wording.format_map(
        {name: _as_json(name, message.get(name)) for name in (*kind.strings, *kind.values)}
    )


def _kind_of(message: Mapping[str, Any]) -> _Kind:
    if not isinstance(message, Mapping):
        raise HarnessError("a client message must be an object with a kind")
    name = message.get("kind")
    if not (isinstance(name, str) and name in _KINDS):
        raise HarnessError(f"a client message's kind must be one of {', '.join(_KINDS)}")
    for field in _KINDS[name].strings:
        if not isinstance(message.get(field), str):
            raise HarnessError(f"client message {name}: {field} must be a string")
    return _KINDS[name]


def _as_json(field: str, value: Any) -> str:
    try:
        steps = pieces(value, json.JSONEncoder(ensure_ascii=False, allow_nan=False))
        # Half of a surrogate pair is escaped.
        return "".join(step.encode(errors="backslashreplace").decode() for step in steps)
    except (TypeError, ValueError, RecursionError):
        raise HarnessError(f"a client message's {field} must be JSON data") from None
