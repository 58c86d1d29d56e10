"""How a new message comes to stand in its place in a session."""

from collections.abc import Sequence

from lastword_harness import events
from lastword_harness.errors import HarnessError
from lastword_harness.events import Event
from lastword_harness.sessions import earlier_calls
from lastword_harness.sessions.branches import asked_after, forks, keys_by_id
from lastword_harness.sessions.session import Session
from lastword_harness.sessions.transcript import Transcript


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
