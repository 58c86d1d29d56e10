"""Turns inside a call: a delegate's, or those that a workflow's step or a tool begins.

Their calls are added to the outer round, marked with `via`, each before it runs. So they are stored
like any other, and every frontend can show and decide them. When one waits for an approval, so does
the outer call, and its state is kept in that round. It can then go on in any process.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Protocol

from lastword_harness import events
from lastword_harness.content import statuses
from lastword_harness.events import Event, ToolResult, ToolUse
from lastword_harness.run.scope import Assignment, Scope
from lastword_harness.run.turn import Turn
from lastword_harness.sessions.session import Session, approvers_of, awaits_approval, waiting_calls
from lastword_harness.sessions.transcript import Listener


class Nestable(Protocol):
    @property
    def output(self) -> Any: ...

    def own_turn(self, session: Session, asked: Assignment, above: Scope | None) -> Turn[Any]: ...


class SuspendedError(Exception):
    """A call stops with no result yet. Its events say what it waits for."""

    def __init__(self, reasons: Sequence[Event]) -> None:
        self.reasons = reasons


@dataclass(frozen=True, slots=True)
class Resumption:
    """With what a suspended call goes on."""

    state: Session
    calls: Sequence[ToolUse]  # made via it, and with no result
    decisions: Mapping[str, events.Approval]


class Nest:
    """One call's. A `tag` tells its turns apart, whose models may give the same ids."""

    def __init__(
        self, use: ToolUse, scope: Scope, post: Listener, resumed: Resumption | None
    ) -> None:
        self.use, self.scope, self.resumed = use, scope, resumed
        self.post = post  # it returns once the outer turn's listener has the event
        calls = resumed.calls if resumed else ()
        self._asked = {call.id for call in calls}
        # The result that each open call gets if it has none by the end.
        self.standing = {c.id: events.no_result(c, "not_run", statuses.NOT_STARTED) for c in calls}

    def decisions(self, tag: str, session: Session) -> list[events.Approval]:
        """On the calls that wait in this session, by its own ids. A step may show it to anyone."""
        given = self.resumed.decisions if self.resumed else {}
        ids = {_shown_id(tag, call["id"]): call["id"] for call in waiting_calls(session)}
        found = ((given[shown], id) for shown, id in ids.items() if shown in given)
        return [replace(each, id=id, by=each.by and "an approver") for each, id in found]

    async def follow(self, turn: Turn[Any], tag: str, listener: Listener) -> None:
        async def mirror(event: Event) -> None:
            await self._mirror(event, tag)
            await listener(event)

        try:
            for call in waiting_calls(turn.session):
                await self._mirror(events.use_of(call), tag)
            await turn.run(mirror)
        finally:
            for result in turn.closing_results():
                if (id := _shown_id(tag, result.id)) in self.standing:
                    self.standing[id] = _shown_result(result, id)

    def suspension(self, state: Session, waiting: Mapping[str, Session]) -> SuspendedError:
        """`waiting` has the turns' sessions, by tag."""
        asks = (ask for tag, session in waiting.items() for ask in self._asks(tag, session))
        return SuspendedError([events.Delegation(self.use.id, dict(state)), *asks])

    def _asks(self, tag: str, session: Session) -> Iterator[events.ApprovalRequest]:
        for use in map(events.use_of, waiting_calls(session)):
            id = _shown_id(tag, use.id)
            if awaits_approval(session, use.id) and id not in self._asked:
                yield events.ApprovalRequest(id, use.name, use.input, approvers_of(session, use.id))

    async def _mirror(self, event: Event, tag: str) -> None:
        match event:
            case ToolUse() if (id := _shown_id(tag, event.id)) not in self.standing:
                use = replace(event, id=id, via=self.use.id)
                self.standing[id] = events.no_result(use, "unknown", statuses.INTERRUPTED)
                await self.post(use)
            case events.Approval() if (id := _shown_id(tag, event.id)) in self.standing:
                may_run = replace(self.standing[id], output=statuses.INTERRUPTED, status="unknown")
                self.standing[id] = may_run
            case events.Progress("tool"):  # on this a host stores the calls
                await self.post(event)
            case ToolResult() if (id := _shown_id(tag, event.id)) in self.standing:
                self.standing[id] = result = _shown_result(event, id)
                await self.post(result)
                del self.standing[id]


NEST: ContextVar[Nest] = ContextVar("nest")  # of the call that is running


def _shown_result(result: ToolResult, id: str) -> ToolResult:
    if result.status == "waiting":  # but its turn has ended, and no other follows it
        return ToolResult(id, result.name, statuses.NOT_STARTED, True, (), "not_run")
    return replace(result, id=id)


def _shown_id(tag: str, id: str) -> str:
    return f"call_{hashlib.sha256(f'{tag} {id}'.encode(errors='replace')).hexdigest()[:24]}"
