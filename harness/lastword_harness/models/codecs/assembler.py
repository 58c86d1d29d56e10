"""From the pieces that the auditor tells of, to a reply's text, reasoning and calls.

That much is the same in every dialect. A dialect's assembler adds its native data and sources.
"""

import json
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from lastword_auditor.wire import Piece, PieceKind, parses
from lastword_harness.content.messages import (
    Citation,
    Part,
    ToolUsePart,
    text_part,
    with_texts_joined,
)
from lastword_harness.models.base import DeltaKind
from lastword_harness.models.codecs.fragments import (
    Json,
    TextBuffer,
    TooManyValues,
    Unreadable,
    settled,
    string,
)
from lastword_harness.support.large_json import values_in

SHOWN: dict[PieceKind, DeltaKind] = {"text": "text", "reasoning": "thinking", "call": "call"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Assembled:
    parts: list[Part]  # text, and the calls that the client must run, in order
    thinking: str
    # The whole reply in the provider's form, if any of it must go back verbatim.
    native: list[Any] | None
    has_cut_call: bool  # it is not among the parts
    sources: Iterable[Citation]  # as they came, repeats too


@dataclass(slots=True, eq=False)
class Segment:
    """One text, thought or call of a reply, or something that only its provider can read."""

    kind: PieceKind
    native: Json = field(default_factory=dict)
    streamed: TextBuffer = field(default_factory=TextBuffer)
    call_id: str = ""
    name: str = ""
    given: Any = None  # a call's arguments, where none were streamed

    def said(self) -> str:
        return str(self.streamed)


class Assembler(ABC):
    """Builds one reply. It is given whatever came, so it must not assume a sound stream.

    Where it can't take all that the reply says, it raises `Unreadable`.

    Where one choice was asked for, its index means nothing: servers count chunks with it, or give
    the text and each call a choice of their own. So all are read as one, unless they turn out to
    be rivals. Otherwise only the first is read.
    """

    between_thoughts: ClassVar[str] = ""

    def __init__(self, only_one_asked: bool, max_values: float) -> None:
        self.max_values = max_values  # in the arguments of its calls
        self.deltas: list[tuple[DeltaKind, str]] = []  # to be shown, until its reader takes them
        self._only_one_asked = only_one_asked
        self._event: Json = {}
        self._segments: list[Segment] = []
        self._by_unit: dict[object, Segment] = {}  # and by kind: deltas can be misfiled
        self._call_ids: set[str] = set()
        self._gave: defaultdict[int, set[str | None]] = defaultdict(set)  # tools; None for text
        self._finished: set[int] = set()

    def take(self, event: Json, pieces: list[Piece]) -> None:
        """One event, or a whole unstreamed reply."""
        self._event = event
        for piece in pieces:
            if piece.kind == "unreadable":
                raise Unreadable("an event has a shape that the harness can't read")
            if piece.stage == "end":
                self._finished.add(piece.choice)
            elif self._only_one_asked or piece.choice == 0:
                if piece.kind == "text" and piece.stage == "delta" and piece.value != "":
                    self._gave[piece.choice].add(None)
                self._take(piece)

    def finish(self) -> Assembled:
        """A call whose arguments are not whole JSON is left out. They are never repaired."""
        jobs = Counter(job for index in self._finished for job in self._gave[index])
        if any(count > 1 for count in jobs.values()):  # joined, they would say or run it twice
            raise Unreadable("the reply has several answers, where one was asked for")
        parts: list[Part] = []
        calls, kept = ToolCalls(self.max_values), []
        for segment in self._settled():
            if segment.kind == "call":
                arguments = segment.said().strip() or settled(segment.given)
                if not (admitted := calls.admit(segment.call_id, segment.name, arguments)):
                    continue
                parts += admitted
            elif segment.kind == "text" and (text := segment.said()):
                parts.append(text_part(text))
            kept.append(segment)
        thoughts = (segment.said() for segment in kept if segment.kind == "reasoning")
        return Assembled(
            parts=with_texts_joined(parts),
            thinking=self.between_thoughts.join(filter(None, thoughts)),
            native=self._native(kept),
            has_cut_call=calls.has_cut,
            sources=self._sources(kept),
        )

    @abstractmethod
    def _take(self, piece: Piece) -> None: ...

    def _settled(self) -> list[Segment]:
        """The reply's segments in order, now that nothing more will come."""
        return self._segments

    @abstractmethod
    def _native(self, kept: list[Segment]) -> list[Any] | None:
        """`kept` lacks the calls that were cut or repeated."""

    @abstractmethod
    def _sources(self, kept: list[Segment]) -> Iterable[Citation]: ...

    def _begin(self, piece: Piece, native: Json) -> Segment:
        call_id, name = string(piece.call_id), string(piece.name)
        segment = Segment(piece.kind, native, call_id=call_id, name=name)
        self._by_unit[piece.unit, piece.kind] = segment
        self._segments.append(segment)
        if piece.kind == "call" and not (call_id and call_id in self._call_ids):
            self._call_ids.add(call_id)
            self._gave[piece.choice].add(name)
        return segment

    def _show(self, segment: Segment, value: object) -> None:
        if text := segment.streamed.add(value):
            self.deltas.append((SHOWN[segment.kind], text))

    def _segment_of(self, piece: Piece) -> Segment:
        return self._by_unit.get((piece.unit, piece.kind)) or self._begin(piece, {})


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
