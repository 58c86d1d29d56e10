"""The tool loop. It acts only on a reply that the auditor has passed."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lastword_auditor.wire import Outcome
from lastword_harness import events, output
from lastword_harness.branches import every_message
from lastword_harness.delegation import Delegations
from lastword_harness.events import Event, ToolResult, ToolUse
from lastword_harness.messages import Part, calls_of, parts_of, text_of
from lastword_harness.models.base import ModelOptions, ModelRequest, PromptBlock, Reply
from lastword_harness.output import Output
from lastword_harness.retelling import for_model
from lastword_harness.rounds import Rounds
from lastword_harness.session import (
    DENIED,
    DENIED_BY_APPROVER,
    INTERRUPTED,
    Session,
    awaits_approval,
    is_delegated,
    waiting_calls,
)
from lastword_harness.tools.running import Toolbox
from lastword_harness.transcript import Transcript

# Below this, what is left of a turn's cap is also the next reply's. Above, a model could refuse it.
SAFE_MAX_TOKENS = 4096
LEAST_MAX_TOKENS = 16  # OpenAI refuses fewer


@dataclass(frozen=True, slots=True)
class Answers:
    """What the caller brings to calls that waited for it."""

    approvals: Sequence[events.Approval] = ()
    results: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class Loop:
    transcript: Transcript
    rounds: Rounds
    toolbox: Toolbox
    delegations: Delegations
    system: Sequence[PromptBlock]
    options: ModelOptions
    output: Output | None

    async def run(self, answers: Answers) -> Event:
        """Gives the event that ends the turn."""
        if isinstance(ending := await self._run_rounds(answers), events.Done):
            return replace(ending, left_out=self.rounds.left_out or None)
        return ending

    async def _run_rounds(self, answers: Answers) -> Event:
        limits, emit = self.rounds.limits, self.transcript.emit
        tool_rounds = _tool_rounds_so_far(self.transcript.session)
        pauses = corrections = 0
        await self._take(answers)
        reply = Reply(outcome=Outcome.TOOL_USE, stop_reason="tool_use")
        while True:
            if waiting := waiting_calls(self.transcript.session):
                asks = any(awaits_approval(self.transcript.session, c["id"]) for c in waiting)
                return self._done(reply, "approval_required" if asks else None)
            if self.output and self.output.accepted:
                return self._done_with(self.output, reply)
            if corrections > limits.max_corrections:
                problem = f"the model gave no valid result in {corrections} tries"
                return events.Error(problem, Outcome.INVALID)
            if limit := self._limit_reached(tool_rounds, pauses):
                return events.Done("", self.rounds.spending.usage, limit, Outcome.INCOMPLETE)

            reply = await self.rounds.ask(self._request(is_first=tool_rounds + corrections == 0))
            if reply.failure:
                return events.Error(reply.failure.message, reply.outcome)
            uses = await self._keep(reply)
            if uses:
                await self._run(uses, approved=False)
                tool_rounds += not all(map(self._is_result, uses))
                corrections += any(map(self._is_result, uses))
            elif reply.outcome is Outcome.PAUSED:
                pauses += 1
            elif self.output is None or reply.outcome is not Outcome.COMPLETED:
                return self._done(reply)
            elif correction := await self.output.take_text(
                text_of(reply.parts), self.toolbox, limits.max_reply_values
            ):
                corrections += 1
                if corrections <= limits.max_corrections:
                    await emit(events.Message(correction))

    def _is_result(self, use: ToolUse) -> bool:
        return self.output is not None and use.name == output.NAME

    def _limit_reached(self, tool_rounds: int, pauses: int) -> str | None:
        limits = self.rounds.limits
        if tool_rounds >= limits.max_tool_rounds:
            return "max_tool_rounds"
        if (left := self.rounds.spending.tokens_left) is not None and left <= 0:
            return "max_turn_tokens"
        return "max_pauses" if pauses > limits.max_pauses else None

    def _request(self, is_first: bool) -> ModelRequest:
        options, left = self.options, self.rounds.spending.tokens_left
        if left is not None and not options.thinking:  # thinking needs room that we can't know
            left = max(left, LEAST_MAX_TOKENS)
            if left < (options.max_tokens or SAFE_MAX_TOKENS):
                options = replace(options, max_tokens=left)
        if not is_first and options.tool_choice not in ("auto", "none"):
            options = replace(options, tool_choice=None)  # or the model could never answer
        return ModelRequest(
            system=[*self.system, output.INSTRUCTION] if self.output else self.system,
            messages=for_model(self.transcript.session),
            tools=[tool.spec for tool in self.toolbox.tools.values()],
            options=options,
            max_reply_values=self.rounds.limits.max_reply_values,
        )

    async def _keep(self, reply: Reply) -> list[ToolUse]:
        """Put a reply into the session, and give the calls that are to be run."""
        parts, native = list(reply.parts), reply.native
        if reply.outcome is Outcome.TOOL_USE:
            parts = self._with_unique_ids(parts)
        elif reply.outcome is not Outcome.PAUSED or calls_of(parts):
            whole = reply.outcome is Outcome.COMPLETED and not calls_of(parts)
            parts = [part for part in parts if part["type"] == "text"]
            native = native if whole else None
        await self.transcript.emit(
            events.Round(parts, reply.outcome, reply.thinking, native, reply.sources)
        )
        for source in reply.sources:
            await self.transcript.emit(events.Source(**source))
        uses = [events.use_of(call) for call in calls_of(parts)]
        for use in uses:
            await self.transcript.emit(use)
        return uses

    def _with_unique_ids(self, parts: list[Part]) -> list[Part]:
        """Some servers give no id, or the same in every round. An approval names a call by it."""
        messages = every_message(self.transcript.session)
        taken = {"", *(call["id"] for m in messages for call in calls_of(parts_of(m)))}
        unique: list[Part] = []
        for part in parts:
            if part["type"] == "tool_use":
                if part["id"] in taken:
                    part = {**part, "id": f"call_{secrets.token_hex(12)}"}
                taken.add(part["id"])
            unique.append(part)
        return unique

    async def _run(self, uses: Sequence[ToolUse], approved: bool) -> None:
        toolbox, emit, finished = self.toolbox, self.transcript.emit, self.transcript.finished
        due: list[ToolUse] = []
        for use in uses:
            box = replace(toolbox, gate=None) if self._is_result(use) else toolbox
            match await box.screen(use, approved):
                case events.ApprovalRequest() as request:
                    await emit(request)
                case ToolResult() as refusal:
                    finished[use.id] = refusal
                    due.append(use)
                case None if toolbox.tools[use.name].execute is not None:
                    due.append(use)
        for _ in due:
            await emit(events.Progress("tool"))
        await toolbox.run_all(due, finished, emit)
        for result in list(self.delegations.results()):
            await emit(result)

    async def _take(self, answers: Answers) -> None:
        session, emit = self.transcript.session, self.transcript.emit
        decisions = {approval.id: approval for approval in answers.approvals}
        approved: list[ToolUse] = []
        self.delegations.take(decisions)
        for call in waiting_calls(session):
            use = events.use_of(call)
            tool = self.toolbox.tools.get(use.name)
            is_callers = tool is None or tool.execute is None
            if "via" in call:  # its delegate runs it, and gives its result
                if decision := decisions.get(use.id):
                    await emit(decision)
            elif self.delegations.is_waiting(use.id):
                if self.delegations.goes_on(use.id):
                    approved.append(use)
            elif decision := decisions.get(use.id):
                await emit(decision)
                if decision.approved:
                    approved.append(use)
                else:
                    denied = DENIED_BY_APPROVER if decision.by else DENIED
                    words = f"{denied} {decision.reason}".strip()
                    await emit(self.toolbox.result(use, words, is_error=True))
            elif awaits_approval(session, use.id):
                continue
            elif not is_callers or is_delegated(session, use.id):
                # A turn that died was running it, and it must not run twice.
                await emit(self.toolbox.result(use, INTERRUPTED, is_error=True))
            elif use.id in answers.results:
                given = answers.results[use.id]
                failed = isinstance(given, Exception)
                await emit(self.toolbox.result(use, str(given) if failed else given, failed))
        await self._run(approved, approved=True)

    def _done(self, reply: Reply, stop_reason: str | None = None) -> events.Done:
        stop_reason = stop_reason or reply.stop_reason or reply.outcome.value
        return events.Done(
            text_of(reply.parts), self.rounds.spending.usage, stop_reason, reply.outcome
        )

    def _done_with(self, result: Output, reply: Reply) -> events.Done:
        done = self._done(reply)
        if reply.outcome is Outcome.TOOL_USE:
            done = replace(done, text=json.dumps(result.as_json, ensure_ascii=False))
        return replace(done, outcome=Outcome.COMPLETED, output=result.as_json)


def _tool_rounds_so_far(session: Session) -> int:
    """A turn that resumes has had some."""
    count = int("pending" in session)
    for message in reversed(session["messages"]):
        if message["role"] == "user":
            break
        count += (message["role"] == "tool") - ("earlier" in message)
    return count
