"""What Messages, Converse, Cohere and Interactions share: numbered blocks, then a stop reason."""

from typing import Any, TypeVar

from lastword_auditor.dialects.base import CALL, CONTENT, PREAMBLE, Kind, kind_of
from lastword_auditor.dialects.enveloped import EnvelopedTracker, Typed
from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.pieces import PieceKind
from lastword_auditor.report import Outcome, worst
from lastword_auditor.requests import RequestInfo
from lastword_auditor.units import Key, Unit
from lastword_auditor.unknowns import is_unknown
from lastword_auditor.values import text_of

E = TypeVar("E", bound=Typed)


class BlocksTracker(EnvelopedTracker[E]):
    def __init__(self, findings: Findings, options: Options, request: RequestInfo) -> None:
        super().__init__(findings, options, request)
        self.said: Outcome | None = None  # what its stop reason means
        self.may_hide_a_call = False  # in a block of an unknown type, or before it was resumed
        self.calls = 0
        self._latest: Unit | None = None

    def is_ended(self, key: Key, unit: Unit) -> bool:
        return unit.followed

    def open_block(self, key: Key, holds: PieceKind | None, *, must_close: bool = True) -> None:
        """`holds` is None where that is not known."""
        unit = Unit(must_close, kind=holds, takes_text=holds in (None, "text"))
        if holds == "call":
            unit.is_call, unit.arguments = True, bytearray()
        if self.units.start(key, unit):
            if self._latest is not None:
                self._latest.followed = True
            self._latest = unit

    def add_to_block(
        self,
        key: Key,
        text: Any = None,
        arguments: Any = None,
        thought: Any = None,
        other: Any = None,
    ) -> Kind:
        """Take an event's `delta`. `other` is anything else that is progress."""
        if (unit := self.units.open.get(key) or self.units.extend(key)) is not None:
            unit.followed = False
            if text and not unit.takes_text:
                self.units.refuse(key, "text", text)
        if self.pieces is not None:
            self._tell_delta(key, text, arguments, thought, unit is not None and unit.is_call)
        if text is not None and text != "":
            return self.say(self.text, text if type(text) is str else text_of(text))
        if unit is not None and unit.arguments is not None:
            self.arguments.add(unit.arguments, text_of(arguments))
            return kind_of(arguments or thought or other, CALL)
        if arguments and unit is not None and unit.kind in ("text", "reasoning"):
            self.units.refuse(key, "a call's arguments", arguments)
        return self.think(arguments or thought or other)

    def _tell_delta(self, key: Key, text: Any, arguments: Any, thought: Any, is_call: bool) -> None:
        if text not in (None, ""):
            self.tell("text", "delta", key, text, "delta")
        elif thought not in (None, ""):
            self.tell("reasoning", "delta", key, thought, "delta")
        else:
            self.tell("call" if is_call else "native", "delta", key, arguments, "delta")

    def close_block(self, key: Key) -> Kind:
        unit = self.units.close(key)
        if unit is not None and unit.arguments is not None:
            self.arguments.check(key, unit.arguments)
        return PREAMBLE

    def take_text(self, text: Any) -> Kind:
        """Text that a block begins with, or has whole."""
        return CONTENT if self.say(self.text, text_of(text)) is CONTENT else PREAMBLE

    def take_act(self, *, is_call: bool, named: object = None) -> Kind:
        """A block that is neither text nor reasoning. `named` is its type."""
        self.answered = True
        self.calls += is_call
        self.may_hide_a_call = self.may_hide_a_call or is_unknown(named, self.known_types)
        self.calls_a_tool = self.calls_a_tool or is_call
        return CALL if is_call else CONTENT

    def take_reason(self, reason: str | None) -> None:
        if reason and self.is_reason(reason):
            said = self.meaning(reason)
            if worst(said, self.said or said) is said:
                self.said, self.stop_reason = said, self.name_of_reason(reason)

    def stop_whole(self) -> Kind:
        """Take the end of a reply that is one event."""
        if self.said:
            return self.stop()
        return CALL if self.calls_a_tool else CONTENT

    def stop(self) -> Kind:
        """Take the terminal event."""
        if self.said is None and not self.failed:
            self.findings.error("missing_stop_reason", "the message stopped without a reason")
        return self.terminate()

    def terminate(self) -> Kind:
        return self.end(self.with_calls(self.said or Outcome.COMPLETED, self.may_hide_a_call))
