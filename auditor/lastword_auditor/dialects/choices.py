"""What chat and Gemini share: no start and no terminal, only choices that each give a reason.

A reason may be repeated, and content after one reopens its choice. So the last word of such a
stream is provisional, and faults that a later event could mend are reported only at the end.
"""

from dataclasses import dataclass, field
from typing import TypeVar

from lastword_auditor.dialects.base import Kind, Tracker
from lastword_auditor.dialects.enveloped import PINGS
from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.report import Outcome, worst
from lastword_auditor.values import name_of

E = TypeVar("E")


@dataclass(slots=True)
class Choice:
    index: int
    said: Outcome | None = None  # what its stop reason means; None while it is open
    reason: str | None = None
    calls_a_tool: bool = False
    refused: bool = False
    spoke: bool = False  # in audio
    faults: dict[str, str] = field(default_factory=dict)  # details by code, as things stand

    def outcome(self, said: Outcome) -> Outcome:
        return worst(
            said,
            Outcome.REFUSAL if self.refused else said,
            Outcome.INVALID if self.faults else said,
            Outcome.TOOL_USE if self.calls_a_tool else said,
        )


class ChoicesTracker(Tracker[E]):
    def __init__(self, findings: Findings, options: Options) -> None:
        super().__init__(findings, options)
        self.choices: dict[int, Choice] = {}
        self._units = 0
        self._unfinished = 0

    def find_faults(self, choice: Choice) -> dict[str, str]:
        """What is wrong with a choice's tool calls, now that it claims to be finished."""
        return {}

    def take_other(self, event_type: object) -> Kind:
        """An event with no choices in it. These dialects have none, but gateways add some."""
        self.findings.count(event_type if isinstance(event_type, str) else "other")
        if self.findings.event_type in PINGS:
            return Kind.PING
        self.findings.unknown_event()
        return Kind.PREAMBLE

    def admit_unit(self) -> bool:
        limit = self.options.max_open_units
        if self._units >= limit:
            self.findings.limit("max_open_units", f"more than {limit} choices and tool calls")
            return False
        self._units += 1
        return True

    def open_choice(self, index: int) -> Choice | None:
        if not self.admit_unit():
            return None
        choice = self.choices[index] = Choice(index)
        self._unfinished += 1
        self.ending = None
        return choice

    def reopen(self, choice: Choice) -> None:
        choice.said = self.ending = None
        self._unfinished += 1

    def finish_choice(self, choice: Choice, reason: str | None, said: Outcome) -> Kind:
        before = choice.said and choice.outcome(choice.said), choice.reason
        if choice.said is None:
            self._unfinished -= 1
            choice.faults = self.find_faults(choice)
        if choice.said is None or worst(said, choice.said) is said:
            choice.said, choice.reason = said, name_of(reason)
        if said is Outcome.TOOL_USE and not choice.calls_a_tool:
            details = f"choice {choice.index} stopped for a tool, and calls none"
            choice.faults["missing_tool_call"] = details
        if self._unfinished:
            self.stop_reason = choice.reason
        elif before != (choice.outcome(choice.said), choice.reason):
            self._sum_up()
        if said is Outcome.ERROR:
            return Kind.ERROR
        return Kind.CONTENT if self.ending is None else Kind.LAST_WORD

    def take_done_as_last_word(self) -> None:
        for choice in self.choices.values():
            if choice.said is None:
                self.finish_choice(choice, None, Outcome.COMPLETED)

    def knows(self, event_type: str) -> bool:
        return event_type in ("", "message")

    def conclude(self) -> None:
        for choice in self.choices.values():
            if choice.said is not None:
                for code, details in choice.faults.items():
                    self.findings.error(code, details)
            elif self._unfinished < len(self.choices) and not self.failed:
                details = f"choice {choice.index} was left open"
                self.findings.error("open_unit_at_terminal", details)

    def _sum_up(self) -> None:
        reasons = {c.outcome(c.said): c.reason for c in self.choices.values() if c.said}
        self.ending = worst(*reasons)
        self.stop_reason = reasons[self.ending]
        self.terminal_event = self.findings.event_type
