"""What Responses and the dialects with blocks share: typed events, from a start to a terminal."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from itertools import islice
from typing import Any, ClassVar, Protocol, TypeVar

import msgspec

from lastword_auditor.dialects.base import FILLER, OUTPUT, PINGS, Kind, Tracker, kind_of
from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.report import Outcome
from lastword_auditor.requests import RequestInfo
from lastword_auditor.units import Key, Unit, Units
from lastword_auditor.unknowns import UnknownUnits, is_unknown
from lastword_auditor.values import keys_of, name_of

MAX_FIELDS = 32  # of the start, that are kept


class Typed(Protocol):
    @property
    def delta(self) -> Any: ...


E = TypeVar("E", bound=Typed)


class EnvelopedTracker(Tracker[E]):
    handlers: ClassVar[Mapping[str, Callable[[Any, Any], Kind]]]
    start_event: ClassVar[str]
    terminals: ClassVar[frozenset[str]]
    # The events that open a unit, and those that close one.
    openers: ClassVar[frozenset[str]] = frozenset()
    closers: ClassVar[frozenset[str]] = frozenset()
    unread_fields: ClassVar[frozenset[str]] = frozenset()  # that a closer is known to have

    def __init__(self, findings: Findings, options: Options, request: RequestInfo) -> None:
        super().__init__(findings, options, request)
        self.text = self.new_text()
        self.units = Units(findings, options)
        self.started = False
        self.excused = False  # from having a start
        self._unknown = UnknownUnits(options.max_open_units)
        self._start_missed = False
        self._start_id: object = None
        self._fields_of_start: frozenset[str] = frozenset()
        self._had_content = False

    @abstractmethod
    def terminate(self) -> Kind:
        """End as a terminal event that says nothing more would."""

    @abstractmethod
    def is_ended(self, key: Key, unit: Unit) -> bool:
        """Whether the stream shows that a unit is whole, though nothing closed it."""

    def type_in(self, event: E) -> object:
        """The type of the block, item, part or delta that an event carries, if any."""
        return None

    def unit_of(self, event: E, event_type: str) -> Key | None:
        """The unit that an event concerns, if any."""
        return None

    def dispatch(self, event: E, event_type: str) -> Kind:
        findings = self.findings
        findings.count(event_type)
        handler = self.handlers.get(event_type)
        if handler is None:
            if event_type in PINGS:
                return Kind.PING
            findings.unknown_event()
            if not event_type and event.delta is not None:
                self.tell("unreadable", "delta", (), None)
            return kind_of(event_type.endswith("delta") if event.delta is None else event.delta)
        is_new = is_unknown(self.type_in(event), self.known_types) or (
            event_type in self.closers and self._has_unknown_field()
        )
        if (is_new or self._unknown.keys) and (key := self.unit_of(event, event_type)):
            findings.lacks_proof = is_new or key in self._unknown
            self._note_unit(key, event_type, is_new)
        if self.ending is not None:
            self.after_terminal(event_type)
        elif not self.started:
            self.before_start(event, event_type)
        kind = handler(self, event)
        if kind in OUTPUT:
            self._had_content = True
        return kind

    def _note_unit(self, key: Key, event_type: str, is_new: bool) -> None:
        is_opened = event_type in self.openers
        if is_new and (is_opened or event_type in self.closers or self.units.is_new(key)):
            self._unknown.add(key)
        elif is_opened and self._unknown.discard(key) and key in self.units.open:
            self.units.close(key)  # a known unit takes its place, and is held to every rule

    def _has_unknown_field(self) -> bool:
        """One that the reply's start had too, as a gateway's own id, says nothing of a unit."""
        known, usual = self._known_fields(), self._fields_of_start
        return any(key not in known and key not in usual for key in keys_of(self.source))

    @classmethod
    @cache
    def _known_fields(cls) -> frozenset[str]:
        shape: Any = cls.decoder.type
        return cls.unread_fields.union(f.encode_name for f in msgspec.structs.fields(shape))

    def knows(self, event_type: str) -> bool:
        return event_type in self.handlers

    def before_start(self, event: E, event_type: str) -> None:
        self.recognised = True
        if event_type != self.start_event and not (self.excused or self._start_missed):
            self._start_missed = True
            self.findings.error("event_before_start", f"it came before {self.start_event}")

    def start(self, reply_id: object) -> Kind:
        if not self.started:
            self.started, self._start_id = True, reply_id
            self._fields_of_start = frozenset(
                filter(name_of, islice(keys_of(self.source), MAX_FIELDS))
            )
            return Kind.PREAMBLE
        is_echo = reply_id == self._start_id and not (self._had_content or self.ending)
        report = self.findings.loose if is_echo else self.findings.error
        report("duplicate_start", f"a second {self.start_event}")
        return FILLER

    def end(self, outcome: Outcome) -> Kind:
        # A provider that gives up owes nobody the closing of its units.
        if outcome not in (Outcome.ERROR, Outcome.CANCELLED):
            for key, unit in self.units.open.items():
                if key in self._unknown:
                    unit.must_close, unit.arguments = False, None
            for key, unit in self.units.close_all(self.is_ended).items():
                if unit.arguments is not None and not self.findings.faults:
                    self.arguments.check(key, unit.arguments)
        self.text.read()
        return super().end(outcome)

    def end_without_reason(self) -> None:
        self.terminate()

    def conclude(self) -> None:
        if self._start_missed and not self.started:
            self.findings.error("missing_start", f"there was no {self.start_event}")

    def after_terminal(self, event_type: str) -> None:
        if event_type in self.terminals:
            self.findings.error("duplicate_terminal", f"it came after {self.terminal_event}")
        else:
            self.findings.error("event_after_terminal", f"it came after {self.terminal_event}")
