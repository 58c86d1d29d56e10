"""A turn's own copy of the session, kept in step with the events that it sends."""

from collections.abc import Awaitable, Callable

from lastword_harness import events
from lastword_harness.content import statuses
from lastword_harness.content.messages import calls_of
from lastword_harness.events import Event
from lastword_harness.sessions.open_rounds import closing_results
from lastword_harness.sessions.reducer import Fold
from lastword_harness.sessions.session import Session


class Transcript:
    def __init__(self, session: Session, send: Callable[[Event], Awaitable[None]]) -> None:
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
        ending = events.Error(error.message, error.outcome, error._cause, is_stop and not back)
        return [*self.closing_events(), *back, ending]


def going_back(session: Session) -> list[Event]:
    """To the answer that a failed turn was to replace."""
    return [events.Switch(session["replaced"]["branch"])] if "replaced" in session else []
