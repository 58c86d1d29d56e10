"""The tool loop. It acts only on a reply that the auditor has passed."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import Part, ToolUsePart, calls_of, parts_of, text_of
from lastword_harness.context import retelling
from lastword_harness.events import Event, ToolUse
from lastword_harness.models.base import ModelOptions, ModelRequest, PromptBlock, Reply
from lastword_harness.run import workflow_call
from lastword_harness.run.calls import Calls
from lastword_harness.run.rounds import Rounds
from lastword_harness.run.scope import Assignment
from lastword_harness.run.toolbox import Due, Toolbox
from lastword_harness.run.workflow_call import WorkflowCall
from lastword_harness.sessions import obscured
from lastword_harness.sessions.branches import every_message
from lastword_harness.sessions.reducer import CUT_SHORT
from lastword_harness.sessions.session import Session, awaits_approval, unanswered, waiting_calls
from lastword_harness.sessions.transcript import Transcript
from lastword_harness.support.hosting import HOSTING
from lastword_harness.tools import output
from lastword_harness.tools.output import Output

# Below this, what is left of a turn's cap is also the next reply's. Above, a model could refuse it.
SAFE_MAX_TOKENS = 4096
LEAST_MAX_TOKENS = 16  # OpenAI refuses fewer
_NO_REPLY = Reply(outcome=Outcome.TOOL_USE, stop_reason="tool_use")


@dataclass(slots=True, kw_only=True)
class Loop:
    transcript: Transcript
    rounds: Rounds
    toolbox: Toolbox
    workflow: WorkflowCall
    system: Sequence[PromptBlock]
    options: ModelOptions
    output: Output | None

    async def run(self, asked: Assignment) -> Event:
        """Gives the event that ends the turn."""
        earlier = self.transcript.session.get("pending")  # a late decision leaves it as it is
        ending = await self._open(asked) or await self._run_rounds()
        if not isinstance(ending, events.Done):
            return ending
        session = self.transcript.session
        if "replaced" in session and ending.outcome in CUT_SHORT and not ending.text.strip():
            return events.Error(f"the new answer is empty ({ending.stop_reason})", ending.outcome)
        scope, is_capped = self.toolbox.scope, self.rounds.limits.max_turn_tokens is not None
        if session.get("pending", earlier) is not earlier and (is_capped or scope.secrets):
            sealed = obscured.seal(scope.secrets, HOSTING.get().keys)
            await self.transcript.emit(events.Carry(scope.spending.tokens, sealed))
        return replace(ending, left_out=scope.spending.omissions.for_caller() or None)

    async def _open(self, asked: Assignment) -> Event | None:
        """Does what comes before the model is asked. Gives an ending if that is all."""
        if asked.opening and asked.workflow is None:
            return None
        transcript = self.transcript
        tools = {**self.toolbox.tools, workflow_call.NAME: self.workflow.as_tool()}
        calls = Calls(transcript, replace(self.toolbox, tools=tools))  # no model gets that tool
        if asked.workflow is not None:
            call = ToolUsePart(
                type="tool_use", id="", name=workflow_call.NAME, input=asked.workflow
            )
            await self._keep(Reply(outcome=Outcome.TOOL_USE, parts=[call]))
        before = transcript.session
        if asked.workflow is None:
            await calls.take(asked)
        else:
            await calls.run([Due(events.use_of(call)) for call in unanswered(before["pending"])])
        left = {call["id"] for call in waiting_calls(transcript.session)}
        ended = [c for c in waiting_calls(before) if c["id"] not in left and "via" not in c]
        if "pending" in transcript.session:
            return self._waiting(_NO_REPLY)
        if any(call["name"] == workflow_call.NAME for call in ended):
            return self.workflow.ending_with(self.rounds.spending.usage)
        deferred = {call["id"] for r in before.get("deferred", ()) for call in unanswered(r)}
        if late := [call["id"] for call in ended if call["id"] in deferred]:
            await transcript.emit(retelling.decided(transcript.session, late))
        return None if ended else self._waiting(_NO_REPLY)

    async def _run_rounds(self) -> Event:
        limits, emit = self.rounds.limits, self.transcript.emit
        tool_rounds = _tool_rounds_so_far(self.transcript.session)
        pauses = corrections = 0
        reply = _NO_REPLY
        while True:
            if "pending" in self.transcript.session:
                return self._waiting(reply)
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
                await Calls(self.transcript, self.toolbox).run(list(map(Due, uses)))
                tool_rounds += not all(map(self._is_result, uses))
                corrections += any(map(self._is_result, uses))
            elif reply.outcome is Outcome.PAUSED:
                pauses += 1
            elif self.output is None or reply.outcome is not Outcome.COMPLETED:
                return self._done(reply)
            elif correction := await self.output.take_text(text_of(reply.parts), limits):
                corrections += 1
                if corrections <= limits.max_corrections:
                    await emit(events.Message(correction))

    def _is_result(self, use: ToolUse) -> bool:
        return self.output is not None and use.name == output.NAME

    def _limit_reached(self, tool_rounds: int, pauses: int) -> str | None:
        if tool_rounds >= self.rounds.limits.max_tool_rounds:
            return "max_tool_rounds"
        return self.rounds.limit_reached(pauses)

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
            messages=retelling.for_model(self.transcript.session),
            tools=[tool.spec for tool in self.toolbox.tools.values()],
            options=options,
            max_reply_values=self.rounds.limits.max_reply_values,
        )

    async def _keep(self, reply: Reply) -> list[ToolUse]:
        """Put a reply into the session, and give the calls that are to be run."""
        parts, native = list(reply.parts), reply.native
        if reply.outcome is Outcome.TOOL_USE:
            parts = self._as_stored(parts)
        elif reply.outcome is not Outcome.PAUSED or calls_of(parts):
            whole = reply.outcome is Outcome.COMPLETED and not calls_of(parts)
            parts = [part for part in parts if part["type"] == "text"]
            native = native if whole else None
        uses = [events.use_of(call) for call in calls_of(parts)]
        for use in uses:
            self.transcript.expect(use)
        await self.transcript.emit(
            events.Round(parts, reply.outcome, reply.thinking, native, reply.sources)
        )
        for source in reply.sources:
            await self.transcript.emit(events.Source(**source))
        for use in uses:
            await self.transcript.emit(use)
        return uses

    def _as_stored(self, parts: list[Part]) -> list[Part]:
        """Some servers give no id, or the same in every round. An approval names a call by it."""
        messages = every_message(self.transcript.session)
        taken = {"", *(call["id"] for m in messages for call in calls_of(parts_of(m)))}
        unique: list[Part] = []
        for part in parts:
            if part["type"] == "tool_use":
                if part["id"] in taken:
                    part = {**part, "id": f"call_{secrets.token_hex(12)}"}
                taken.add(part["id"])
                if (tool := self.toolbox.tools.get(part["name"])) and tool.read_only:
                    part = {**part, "readOnly": True}
            unique.append(part)
        return unique

    def _waiting(self, reply: Reply) -> events.Done:
        session = self.transcript.session
        calls = unanswered(session["pending"]) if "pending" in session else waiting_calls(session)
        asks = any(awaits_approval(session, call["id"]) for call in calls)
        return self._done(reply, "approval_required" if asks else None)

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
    count = 0
    for message in reversed(session["messages"]):
        if message["role"] == "user":
            break
        count += (message["role"] == "tool") - ("earlier" in message)
    return count
