"""What chat and Gemini share: no start and no terminal, only choices that each give a reason.

A reason may be repeated, and content after one reopens its choice. So the last word of such a
stream is provisional, and faults that a later event could mend are reported only at the end.
"""

from dataclasses import dataclass, field
from typing import TypeVar

from lastword_auditor.answer_text import AnswerText
from lastword_auditor.dialects.base import CALL, CONTENT, FILLER, OUTPUT, Kind, LastWord, Tracker
from lastword_auditor.findings import Findings
from lastword_auditor.options import Options
from lastword_auditor.report import SUCCESSES, Outcome, worst
from lastword_auditor.requests import RequestInfo

E = TypeVar("E")
# With more content than this after a finish reason, `[DONE]` may be a gateway's end to a cut.
MAX_SCRAP_EVENTS = 4
_END_ALL_CHOICES = (Outcome.REFUSAL, Outcome.CANCELLED, Outcome.ERROR)
ABOVE_CALL = (Kind.LAST_WORD, Kind.ERROR)  # no other kind, of a later choice, hides a call


@dataclass(slots=True)
class Choice:
    index: int
    text: AnswerText
    said: Outcome | None = None  # what its stop reason means; None while it is open
    once_said: Outcome | None = None  # the same, but it outlasts a reopening
    scraps: int = 0  # events with content since then
    outputs: int = 0  # events with content in all
    reason: str | None = None
    calls_a_tool: bool = False
    may_hide_a_call: bool = False  # in something of an unknown type
    refused: bool = False
    spoke: bool = False  # in audio
    is_at_work: bool = False  # its latest part was of a tool that the provider runs
    faults: dict[str, str] = field(default_factory=dict)  # details by code, as things stand

    @property
    def lacks_its_call(self) -> bool:
        return self.said is Outcome.TOOL_USE and not self.calls_a_tool


class ChoicesTracker(Tracker[E]):
    def __init__(self, findings: Findings, options: Options, request: RequestInfo) -> None:
        super().__init__(findings, options, request)
        self.choices: dict[int, Choice] = {}
        self._went_on = False  # after a finish reason, which shows that its reasons mean little
        self._finished_at_once = False  # on its first content, which is how such a server begins
        self._is_sealed = False
        self._units = 0
        self._unfinished = 0
        self._other_index: int | None = None  # the latest under which the only choice went on
        self._awaited = request.choices or 0  # until so many have begun, there is no last word

    def may_go_on(self, has_reader_left: bool = False) -> bool:
        if self._went_on or self.ending is None or self._is_sealed:
            return self._went_on
        is_at_work = self.ending is Outcome.COMPLETED and any(
            choice.is_at_work for choice in self.choices.values()
        )
        # A reader may well stop at a finish reason, which then says nothing about the server.
        is_settled = self._tokens or self.is_whole_reply or has_reader_left
        return is_at_work or (self._finished_at_once and not is_settled)

    def find_faults(self, choice: Choice) -> dict[str, str]:
        """What is wrong with a choice's tool calls, now that it claims to be finished."""
        return {}

    def admit_unit(self) -> bool:
        limit = self.options.max_open_units
        if self._units >= limit:
            self.findings.limit("max_open_units", f"more than {limit} choices and tool calls")
            return False
        self._units += 1
        return True

    def choice_for(self, index: int, is_alone: bool) -> Choice | None:
        """For a new index. Where one choice was asked for, some servers count chunks with it."""
        if is_alone and self.request.choices == len(self.choices) == 1:
            (only,) = self.choices.values()
            details = f"choice {only.index} goes on under another index"
            may_go_on = only.said is None or only.said in SUCCESSES
            # Text under one other index, both before and after the finish, is a second answer.
            is_rival = only.said and index == self._other_index and not only.calls_a_tool
            if (
                may_go_on
                and not is_rival
                and self.findings.excuses("open_unit_at_terminal", details)
            ):
                self._other_index = index if only.said is None else None
                return only
        if not self.admit_unit():
            return None
        choice = self.choices[index] = Choice(index, self.new_text())
        self._unfinished += 1
        self.reach(LastWord.NONE, None)
        return choice

    def go_on(self, choice: Choice) -> None:
        """Content has come for a choice that gave a reason before."""
        choice.scraps += 1
        if choice.said is not None:
            choice.said = None
            self.reach(LastWord.NONE, None)
            self._unfinished += 1
            self._went_on = True

    def take_reason(self, choice: Choice, reason: str, said: Outcome, beside: Kind | None) -> Kind:
        """`beside` is what else the event had for this choice."""
        self.tell("native", "end", ("choice", choice.index), None)
        self._finished_at_once = choice.outputs == (beside in OUTPUT)
        if said is Outcome.TOOL_USE and choice.may_hide_a_call:
            choice.calls_a_tool = self.calls_a_tool = True
        kind = self.finish_choice(choice, reason, said)
        return CALL if beside is CALL and kind is CONTENT else kind

    def finish_choice(self, choice: Choice, reason: str | None, said: Outcome) -> Kind:
        before = choice.said and self._outcome_of(choice, choice.said), choice.reason
        if choice.said is None:
            self._unfinished -= 1
            choice.faults = self.find_faults(choice)
            choice.text.read()
        if choice.said is None or worst(said, choice.said) is said:
            choice.said, choice.reason = said, self.name_of_reason(reason)
        choice.once_said, choice.scraps = choice.said, 0
        is_news = before != (self._outcome_of(choice, choice.said), choice.reason)
        if self._unfinished:
            self.stop_reason = choice.reason
        elif is_news:
            self._sum_up()
        if said is Outcome.ERROR:
            return Kind.ERROR
        if not is_news:
            return FILLER
        return Kind.CONTENT if self.ending is None else Kind.LAST_WORD

    def seal(self) -> None:
        self._is_sealed = True
        if self._went_on and self._unfinished:
            self._take_scraps()
        if 0 < len(self.choices) < self._awaited:  # many servers ignore the number
            details = f"{len(self.choices)} of the {self._awaited} choices asked for came"
            self.findings.loose("missing_choice", details)
            self._awaited = 0
            if not self._unfinished:
                self._sum_up()

    def end_without_reason(self) -> None:
        for choice in self.choices.values():
            if choice.said is None:
                said = Outcome.PAUSED if self.has_checkpoint else Outcome.COMPLETED
                self.finish_choice(choice, None, said)

    def conclude(self) -> None:
        findings = self.findings
        for choice in self.choices.values():
            if choice.said is not None:
                for code, details in choice.faults.items():
                    findings.error(code, details)
                if choice.lacks_its_call:
                    report = findings.loose if self.calls_a_tool else findings.error
                    details = f"choice {choice.index} stopped for a tool, and calls none"
                    report("missing_tool_call", details)
            elif self._unfinished < len(self.choices) and not self.failed:
                findings.fatal("open_unit_at_terminal", f"choice {choice.index} was left open")

    def _take_scraps(self) -> None:
        details = "a last scrap came after the finish reason"
        for choice in self.choices.values():
            is_scrap = choice.said is None and choice.scraps <= MAX_SCRAP_EVENTS
            if is_scrap and choice.once_said and self.findings.excuses("missing_terminal", details):
                self.finish_choice(choice, choice.reason, choice.once_said)

    def _outcome_of(self, choice: Choice, said: Outcome) -> Outcome:
        if not (choice.faults or choice.refused or choice.calls_a_tool or said is Outcome.TOOL_USE):
            return said
        findings = self.findings
        is_spoilt = not all(map(findings.tolerates, choice.faults))
        if choice.lacks_its_call:
            said, code = Outcome.COMPLETED, "missing_tool_call"
            # Copilot files the text under one choice, and the call under the next.
            is_spoilt |= (
                findings.rejects(code) if self.calls_a_tool else not findings.tolerates(code)
            )
        return worst(
            said,
            Outcome.REFUSAL if choice.refused else said,
            Outcome.INVALID if is_spoilt else said,
            Outcome.TOOL_USE if choice.calls_a_tool else said,
        )

    def _sum_up(self) -> None:
        reasons = {self._outcome_of(c, c.said): c.reason for c in self.choices.values() if c.said}
        ending = worst(*reasons)
        self.stop_reason = reasons[ending]
        if len(self.choices) >= self._awaited or ending in _END_ALL_CHOICES:
            self.reach(LastWord.PROVISIONAL, ending)
            self.terminal_event = self.findings.event_type
