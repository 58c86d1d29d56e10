"""A turn's own copy of the session, kept in step with its events, and how it opens and fails."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from lastword_harness import events
from lastword_harness.content import statuses
from lastword_harness.content.messages import calls_of
from lastword_harness.errors import HarnessError
from lastword_harness.events import Event
from lastword_harness.sessions import earlier_calls
from lastword_harness.sessions.branches import asked_after, forks, keys_by_id
from lastword_harness.sessions.open_rounds import closing_results
from lastword_harness.sessions.reducer import Fold
from lastword_harness.sessions.session import Session

Listener = Callable[[Event], Awaitable[None]]


class Transcript:
    def __init__(self, session: Session, send: Listener) -> None:
        self._fold = Fold(session)
        # What a call would get if the turn ended now, where that is better than "unknown".
        self.standing: dict[str, events.ToolResult] = {}
        self._unannounced: dict[str, events.ToolUse] = {}
        self.send = send

    @property
    def session(self) -> Session:
        return self._fold.session

    def emit(self, event: Event) -> Awaitable[None]:
        self._fold.add(event)
        if isinstance(event, events.Round):
            self._unannounced = {call["id"]: events.use_of(call) for call in calls_of(event.parts)}
        elif isinstance(event, events.ToolUse):
            self._unannounced.pop(event.id, None)
        return self.send(event)

    def expect(self, use: events.ToolUse) -> None:
        """Until this call begins, the end of the turn leaves it unrun."""
        self.standing[use.id] = events.no_result(use, "not_run", statuses.NOT_STARTED)

    def closing_results(self) -> list[events.ToolResult]:
        return [
            self.standing.get(result.id, result) if result.status == "unknown" else result
            for result in closing_results(self.session)
        ]

    def closing_events(self) -> list[Event]:
        """A frontend refuses the result of a call that it was never shown, so those come first."""
        return [*self._unannounced.values(), *self.closing_results()]

    def failing_events(self, error: events.Error, is_stop: bool) -> list[Event]:
        """The last of them is the error."""
        back = going_back(self.session)
        return [*self.closing_events(), *back, replace(error, stopped=is_stop and not back)]


def going_back(session: Session) -> list[Event]:
    """To the answer that a failed turn was to replace."""
    return [events.Switch(session["replaced"]["branch"])] if "replaced" in session else []


def way_to(session: Session, replaces: str | None, branch: str | None) -> list[Event]:
    """The events after which a new message stands in its place."""
    aside = session.get("branches", {})
    if branch is not None and branch not in aside:
        raise HarnessError(f"the session has no branch {branch!r}")
    if replaces is None:
        return [] if branch is None else [events.Switch(branch)]
    if branch is not None:
        raise HarnessError("give replaces or branch, but not both")
    if (key := keys_by_id(session).get(replaces)) in aside:
        if (after := aside[key]["after"]) in aside:
            return [events.Switch(after)]
        sibling = asked_after(session, after)
        return [] if sibling is None else [events.Rewind(sibling)]
    if not any(message.get("id") == replaces for message in session["messages"]):
        raise HarnessError(f"the session has no message with the id {replaces!r}")
    return [events.Rewind(replaces)]


async def open_exchange(transcript: Transcript, opening: Sequence[Event]) -> None:
    if not opening:
        return
    before = transcript.session
    for event in [*transcript.closing_events(), *opening]:
        await transcript.emit(event)
    session, first = transcript.session, opening[0]
    if isinstance(first, events.Rewind | events.Switch):
        start = len(session["messages"]) - 1
        if isinstance(first, events.Switch):
            start = forks(before)[first.branch]
        for event in earlier_calls.announced(session, start):
            await transcript.emit(event)
