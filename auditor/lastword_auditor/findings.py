"""The tally of one audit: which events came, and what was wrong with them."""

from typing import Literal

from lastword_auditor.options import Options
from lastword_auditor.report import Diagnostic
from lastword_auditor.values import name_of

MAX_EVENT_TYPES = 200


class Findings:
    def __init__(self, options: Options) -> None:
        self.event_count = 0
        self.event_type: str | None = None  # of the event in hand; None once the reply has ended
        self.event_types: dict[str, int] = {}
        self.diagnostics: list[Diagnostic] = []
        self.dropped = 0
        # The verdict reads these flags, never the list, which may have been too short.
        self.broken = False
        self.limited = False
        self._options = options
        self._limits_passed: set[str] = set()

    def count(self, event_type: str) -> None:
        counts = self.event_types
        if event_type in counts:
            counts[event_type] += 1
        else:
            event_type = (len(counts) < MAX_EVENT_TYPES and name_of(event_type)) or "other"
            counts[event_type] = counts.get(event_type, 0) + 1
        self.event_type = event_type
        self.event_count = count = self.event_count + 1
        if count > self._options.max_events:
            self.limit("max_events", f"more than {self._options.max_events} events")

    def error(self, code: str, details: str) -> None:
        # Past a limit we have lost track of something, and would blame the provider for it.
        if not self.limited:
            self.broken = True
            self._add("error", code, details)

    def warning(self, code: str, details: str) -> None:
        self._add("warning", code, details)

    def unknown_event(self) -> None:
        if self.event_types.get(self.event_type or "") == 1:
            self.warning("unknown_event", "an event of a type that this dialect does not have")

    def limit(self, code: str, details: str) -> None:
        """The auditor, not the provider, fell short."""
        self.limited = True
        if code not in self._limits_passed:
            self._limits_passed.add(code)
            self._add("error", code, details)

    def _add(self, severity: Literal["error", "warning"], code: str, details: str) -> None:
        if len(self.diagnostics) >= self._options.max_diagnostics:
            self.dropped += 1
            return
        index = None if self.event_type is None else self.event_count - 1
        self.diagnostics.append(Diagnostic(severity, code, index, self.event_type, details))
