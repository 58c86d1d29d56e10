"""Takes a round's calls to their results, or as far as an approval or the caller lets them go."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lastword_harness import events
from lastword_harness.content import statuses
from lastword_harness.events import ToolResult, ToolUse, no_result
from lastword_harness.run import workflow_call
from lastword_harness.run.nest import Resumption
from lastword_harness.run.scope import Assignment
from lastword_harness.run.toolbox import Due, Toolbox
from lastword_harness.sessions.session import (
    Session,
    approvers_of,
    awaits_approval,
    open_rounds,
    waiting_calls,
)
from lastword_harness.sessions.transcript import Transcript
from lastword_harness.support.hosting import HOSTING
from lastword_harness.tools import output

_OUR_OWN = (output.NAME, workflow_call.NAME)  # the user's gate is for the user's tools


@dataclass(frozen=True, slots=True)
class Calls:
    transcript: Transcript
    toolbox: Toolbox

    async def run(self, due: Sequence[Due]) -> None:
        toolbox, transcript, screened = self.toolbox, self.transcript, list[Due]()
        for each in due:
            box = replace(toolbox, gate=None) if each.use.name in _OUR_OWN else toolbox
            match await box.screen(each.use, each.is_approved):
                case events.ApprovalRequest() as request:
                    if request.approvers:  # others would act on it
                        await HOSTING.get().attended()
                    await transcript.emit(request)
                case ToolResult() as refusal:
                    transcript.standing[refusal.id] = refusal
                    screened.append(replace(each, refusal=refusal))
                case None if toolbox.tools[each.use.name].execute is not None:
                    screened.append(each)
                case None:  # the caller may run it from now on
                    transcript.standing.pop(each.use.id, None)
        for _ in screened:
            await transcript.emit(events.Progress("tool"))
        await toolbox.run_all(screened, transcript)

    async def take(self, answers: Assignment) -> None:
        """What the caller brings to the calls that waited for it."""
        session, emit = self.transcript.session, self.transcript.emit
        decisions = {approval.id: approval for approval in answers.approvals}
        uses = list(map(events.use_of, waiting_calls(session)))
        states = {id: s for r in open_rounds(session) for id, s in r.get("delegated", {}).items()}
        made_via: defaultdict[str | None, list[ToolUse]] = defaultdict(list)
        for use in uses:
            made_via[use.via].append(use)
        due: list[Due] = []
        for use in uses:
            decision = decisions.get(use.id)
            if decision and (use.via is None or use.via in states):
                if use.via is None:
                    self.transcript.expect(use)
                await emit(decision)
            if use.id in states:
                if any(theirs.id in decisions for theirs in made_via[use.id]):
                    resumed = Resumption(states[use.id], made_via[use.id], decisions)
                    due.append(Due(use, is_approved=True, resumed=resumed))
            elif use.via in states:
                continue  # its delegate runs it, and gives its result
            elif decision and decision.approved and use.via is None:
                given = use.input if decision.input is None else decision.input
                if decision.by is None and self._was_reserved_since(use, session):
                    await emit(no_result(use, "not_run", statuses.RESERVED_SINCE))
                else:
                    due.append(Due(replace(use, input=given), is_approved=True))
            elif result := self._result(use, decision, answers, session):
                await emit(result)
        await self.run(due)

    def _was_reserved_since(self, use: ToolUse, session: Session) -> bool:
        tool = self.toolbox.tools.get(use.name)
        return bool(tool and tool.approvers and not approvers_of(session, use.id))

    def _result(
        self, use: ToolUse, decision: events.Approval | None, answers: Assignment, session: Session
    ) -> ToolResult | None:
        """Of a call that is not to run now. None if it goes on waiting."""
        tool = self.toolbox.tools.get(use.name)
        if awaits_approval(session, use.id):
            if use.via:  # a turn died, and its delegate with it
                return no_result(use, "not_run", statuses.NOT_STARTED)
            if decision is None:
                return None
            if decision.withdrawn:
                return no_result(use, "not_run", statuses.WITHDRAWN)
            denied = statuses.DENIED_BY_APPROVER if decision.by else statuses.DENIED
            return self.toolbox.result(use, f"{denied} {decision.reason}".strip(), "denied")
        if use.via or use.name == workflow_call.NAME or (tool and tool.execute):
            # A turn that died was running it, and it must not run twice.
            return no_result(use, "unknown", statuses.INTERRUPTED)
        if use.id not in answers.results:
            return None
        if isinstance(given := answers.results[use.id], Exception):
            return self.toolbox.result(use, str(given), "failed")
        return self.toolbox.result(use, given)
