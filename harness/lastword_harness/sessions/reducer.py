"""Folds a turn's events into its session. Nothing is changed in place."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, assert_never, cast

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import SessionMessage, calls_of, parts_of, text_of
from lastword_harness.events import Event
from lastword_harness.sessions import branches, open_rounds
from lastword_harness.sessions.open_rounds import RoundEvent, closing_results, withdraw_from
from lastword_harness.sessions.session import Draft, Pending, Session

WHOLE = (Outcome.COMPLETED, Outcome.TOOL_USE)  # any other outcome is stored with its message
CUT_SHORT = (Outcome.INCOMPLETE, Outcome.REFUSAL)
# A source came with its round, and earlier calls are in their branches.
_CHANGES_NOTHING = (
    events.Thinking | events.Progress | events.Step | events.Source | events.EarlierCalls
)


def reduce(session: Session, event: Event | Mapping[str, Any]) -> Session:
    """The session after an event, which may be given as JSON data."""
    known = events.from_json(event) if isinstance(event, Mapping) else event
    if known is None or isinstance(known, _CHANGES_NOTHING):
        return session
    if isinstance(known, RoundEvent):
        return _take_round_events(session, [known])
    match known:
        case events.Text(text):
            draft = session.get("draft", Draft(text="", parts=[]))
            return {**session, "draft": {**draft, "text": draft["text"] + text}}
        case events.Message():
            return _take_message(settle(session), known)
        case events.Round():
            return _take_round(_without(session, "draft"), known)
        case events.Discard():
            return _without(session, "draft")
        case events.Done(text):
            return _close(session, text)
        case events.Error(stopped=stopped):
            return _mark_stopped(settle(session)) if stopped else settle(session)
        case events.Rewind(message_id):
            return _rewind(session, message_id)
        case events.Switch(branch):
            settled = settle(session)
            at = branches.forks(settled).get(branch)
            return settled if at is None else branches.switch(withdraw_from(settled, at), branch)
        case events.Remember(memory):
            return {**session, "memory": memory}
        case events.Carry(tokens, sealed):
            if "pending" not in session:
                return session
            pending: Pending = {**session["pending"], "tokens": tokens, "sealed": sealed}
            return {**session, "pending": pending}
        case _:
            assert_never(known)


def reduce_all(session: Session, stream: Iterable[Event | Mapping[str, Any]]) -> Session:
    """As `reduce` for each event, in time that is linear in the text and in a round's calls."""
    known = (events.from_json(e) if isinstance(e, Mapping) else e for e in stream)
    changes: Iterable[Any] = (e for e in known if e and not isinstance(e, _CHANGES_NOTHING))
    for kind, run in groupby(
        changes, lambda e: RoundEvent if isinstance(e, RoundEvent) else type(e)
    ):
        if kind is RoundEvent:
            session = _take_round_events(session, list(run))
        elif kind is events.Text:
            session = reduce(session, events.Text("".join(event.text for event in run)))
        else:
            for event in run:
                session = reduce(session, event)
    return session


class Fold:
    """A session that follows events, and takes them in only when it is read.

    `reduce` copies a round's calls for each of their events, which is quadratic.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._events: list[Event] = []

    def add(self, event: Event) -> None:
        if not isinstance(event, events.Text) and not isinstance(event, _CHANGES_NOTHING):
            self._events.append(event)  # it keeps no draft

    @property
    def session(self) -> Session:
        if self._events:
            self._session, self._events = reduce_all(self._session, self._events), []
        return self._session


def is_kept(round: events.Round) -> bool:
    """A whole answer that is empty leaves no message."""
    return bool(text_of(round.parts) or calls_of(round.parts)) or round.outcome not in WHOLE


def settle(session: Session) -> Session:
    """With nothing under way."""
    return _without(open_rounds.take(session, closing_results(session)), "draft")


def _rewind(session: Session, message_id: str) -> Session:
    ids = [message.get("id") for message in session["messages"]]
    if message_id not in ids:
        return session
    at = ids.index(message_id)
    return branches.rewind(withdraw_from(settle(session), at), at)


def _take_message(session: Session, event: events.Message) -> Session:
    message = SessionMessage(role="user", content=event.text)
    if event.parts:
        message["content"] = [*parts_of(message), *event.parts]
    if event.id is not None:
        message["id"] = event.id
        if "replaced" in session and session["replaced"]["at"] != len(session["messages"]):
            session = _without(session, "replaced")  # the conversation has gone on
    if event.version != 1:
        message["version"] = event.version
    return _append(session, message)


def _take_round(session: Session, event: events.Round) -> Session:
    text, calls = text_of(event.parts), calls_of(event.parts)
    message = SessionMessage(role="assistant", content=text)
    if event.thinking:
        message["thinking"] = event.thinking
    if event.native:
        message["native"] = event.native
    if event.sources:
        message["sources"] = list(event.sources)
    if event.outcome not in WHOLE:
        message["outcome"] = str(event.outcome)
    if calls:
        message["content"] = [*parts_of(message), *calls]
        return {**session, "pending": Pending(message=message, results=[], approvals={})}
    return _append(session, message) if is_kept(event) else session


def _take_round_events(session: Session, run: Sequence[RoundEvent]) -> Session:
    """The npm package sends no `round` event, so a call with none before it opens its round."""
    start = 0
    for at, event in enumerate(run):
        if isinstance(event, events.ToolUse) and event.via is None:
            if at and isinstance(run[at - 1], events.ToolUse) and "pending" in session:
                continue
            session, start = open_rounds.take(session, run[start:at]), at
            said = SessionMessage(
                role="assistant", content=session.get("draft", {"text": ""})["text"]
            )
            session = _without(session, "draft")
            session.setdefault("pending", Pending(message=said, results=[], approvals={}))
    return open_rounds.take(session, run[start:])


def _mark_stopped(session: Session) -> Session:
    """But a request whose call goes on waiting still stands."""
    waiting_results = (round["at"] + 1 for round in session.get("deferred", ()))
    match session["messages"]:
        case [*before, last] if last["role"] != "assistant" and len(before) not in waiting_results:
            return {**session, "messages": [*before, {**last, "stopped": True}]}
    return session


def _close(session: Session, text: str) -> Session:
    """An answer that no `round` event has brought already."""
    said = text or (session["draft"]["text"] if "draft" in session else "")
    has_answer = any(message["role"] == "assistant" for message in session["messages"][-1:])
    if said and "pending" not in session and ("draft" in session or not has_answer):
        session = _append(session, SessionMessage(role="assistant", content=said))
    return _without(session, "draft", *(() if "pending" in session else ("replaced",)))


def _append(session: Session, message: SessionMessage) -> Session:
    return {**session, "messages": [*session["messages"], message]}


def _without(session: Session, *keys: str) -> Session:
    return cast(Session, {key: value for key, value in session.items() if key not in keys})
