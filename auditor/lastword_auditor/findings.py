"""The tally of one audit: which events came, and what was wrong with them.

A finding is one of these, and only here do the settings decide its severity:

    fatal     no reply to vouch for                       always an error
    error     something is lost, doubled or unreadable    a warning with `tolerate`
    loose     a rule is broken, but nothing was lost      an error with `strict` or `fail_on`
    unproven  an error, in something that we don't know   likewise
    warning   an oddity, or a guess from content          an error with `fail_on`
"""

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
        # The verdict reads these codes, never the list, which may have been too short.
        self.faults: set[str] = set()  # the provider's
        self.limits_passed: set[str] = set()  # the auditor's
        self.excused: set[str] = set()  # looseness that was let through
        self.lacks_proof = False  # the event in hand concerns something that we don't know
        self._options = options
        self._max_events = options.max_events
        self._lowered: set[str] = set()
        self._unexcused: set[str] = set()  # looseness that a setting rejects, until it is reported

    @property
    def is_sound(self) -> bool:
        return not (self.faults or self.limits_passed)

    def count(self, event_type: str) -> None:
        counts = self.event_types
        if event_type in counts:
            counts[event_type] += 1
        else:
            event_type = (len(counts) < MAX_EVENT_TYPES and name_of(event_type)) or "other"
            counts[event_type] = counts.get(event_type, 0) + 1
        self.event_type, self.lacks_proof = event_type, False
        self.event_count = count = self.event_count + 1
        if count > self._max_events:
            self.limit("max_events", f"more than {self._max_events} events")

    def tolerates(self, code: str) -> bool:
        return code in self._options.tolerate

    def fails_on(self, code: str) -> bool:
        return code in self._options.fail_on

    def rejects(self, code: str) -> bool:
        """Whether looseness under this code is an error."""
        return self.fails_on(code) or (self._options.strict and not self.tolerates(code))

    def fatal(self, code: str, details: str) -> None:
        if code in self._unexcused:
            self._unexcused.remove(code)
            details += f" ({'fail_on' if self.fails_on(code) else 'strict'} makes this an error)"
        # Past a limit we have lost track of something, and would blame the provider for it.
        if not self.limits_passed:
            self.faults.add(code)
            self._add("error", code, details)

    def error(self, code: str, details: str) -> None:
        if self.tolerates(code):
            self._lower(code, details)
        elif self.lacks_proof:
            self.unproven(code, details)
        elif self.fails_on(code):
            self.fatal(code, details)
        else:
            self.fatal(code, f'{details} (tolerate = ["{code}"] would accept this)')

    def unproven(self, code: str, details: str) -> None:
        if self.rejects(code):
            self._unexcused.add(code)
            self.fatal(code, details)
        else:
            self._lower(code, f"{details}, which a type or field that is not known may explain")

    def loose(self, code: str, details: str) -> None:
        if not self.excuses(code, details):
            self.fatal(code, details)

    def excuses(self, code: str, details: str) -> bool:
        """Note looseness as a warning. If this gives False, the caller applies the rule."""
        if self.rejects(code):
            self._unexcused.add(code)
            return False
        self.excused.add(code)
        self._lower(code, details)
        return True

    def take_back(self, code: str, details: str) -> None:
        """A later event has shown that every fault under this code was only looseness."""
        if code in self.faults and not self.rejects(code):
            self.faults.remove(code)
            self.diagnostics = [found for found in self.diagnostics if found.code != code]
            self._lower(code, details)

    def warning(self, code: str, details: str) -> None:
        if self.fails_on(code):
            self.fatal(code, f"{details} (fail_on makes this an error)")
        else:
            self._add("warning", code, details)

    def unknown_event(self) -> None:
        if self.event_types.get(self.event_type or "") == 1:
            self.warning("unknown_event", "an event of a type that this dialect does not have")

    def limit(self, code: str, details: str) -> None:
        """The auditor, not the provider, fell short."""
        if code not in self.limits_passed:
            self.limits_passed.add(code)
            self._add("error", code, details)

    def _lower(self, code: str, details: str) -> None:
        """Once for each code: a server's habit shows in every event, and would fill the list."""
        if not (self.limits_passed or code in self._lowered):
            self._lowered.add(code)
            self._add("warning", code, details)

    def _add(self, severity: Literal["error", "warning"], code: str, details: str) -> None:
        if len(self.diagnostics) >= self._options.max_diagnostics:
            self.dropped += 1
            return
        index = None if self.event_type is None else self.event_count - 1
        self.diagnostics.append(Diagnostic(severity, code, index, self.event_type, details))
