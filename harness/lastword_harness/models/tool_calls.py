"""The calls that a reply asks for: each whole, and each once."""

import json
import math

from lastword_auditor.wire import parses
from lastword_harness.json_size import values_in
from lastword_harness.messages import Part, ToolUsePart
from lastword_harness.models.fragments import Json, TooManyValues, Unreadable, string


class ToolCalls:
    """A call that comes again under its id is the same call.

    The id alone does not settle it, as some servers give one id to all their calls.
    """

    def __init__(self, max_values: float) -> None:
        self.has_cut = False
        self._most = self._room = max_values
        self._seen: set[str] = set()

    def admit(self, call_id: str, name: str, arguments: object) -> list[Part]:
        """The call, or nothing if it is a repeat or is not whole."""
        self._room -= values_in(string(arguments), self._room)
        if self._room < 0:
            raise TooManyValues(self._most)
        if not name or (given := _parsed(arguments)) is None:
            self.has_cut = True
            return []
        call = ToolUsePart(type="tool_use", id=call_id, name=name, input=given)
        if call["id"]:
            if (spelt := json.dumps(call, sort_keys=True)) in self._seen:
                return []
            # It may also come again as a bare announcement, with no arguments.
            self._seen |= {spelt, json.dumps({**call, "input": {}}, sort_keys=True)}
        return [call]


def input_of(arguments: object, max_values: float) -> Json | None:
    """They are counted first, because parsing holds the event loop."""
    if values_in(string(arguments), max_values) > max_values:
        raise TooManyValues(max_values)
    return _parsed(arguments)


def _parsed(arguments: object) -> Json | None:
    """None if they were cut. Whole ones that no tool can take raise: no call is dropped unseen."""
    if isinstance(arguments, str):
        if not parses(arguments.encode(errors="replace")):
            return None
        arguments = json.loads(arguments.strip() or "{}", parse_float=_finite)
    if not isinstance(arguments, dict | None):
        raise Unreadable("a tool's arguments are not an object")
    return arguments or {}


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError("a session's JSON can't hold this number")
    return number
