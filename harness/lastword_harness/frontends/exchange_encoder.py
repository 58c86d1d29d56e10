"""What the encoders have in common whose clients keep messages, and not events."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import ToolUsePart, calls_of, parts_of, text_part
from lastword_harness.frontends.base import Encoder, StreamStart, sse
from lastword_harness.frontends.exchanges import (
    ChatExchange,
    ShownRound,
    Waits,
    exchanges,
    round_of,
    waits_in,
)
from lastword_harness.sessions.branches import exchange_key
from lastword_harness.sessions.reducer import Fold, is_kept, reduce
from lastword_harness.sessions.session import Session

Chunks: TypeAlias = Iterator[dict[str, Any]]


class Place(NamedTuple):
    call: ToolUsePart
    key: str  # of its exchange
    round: int | None  # None if it ran on another branch


class ExchangeEncoder(Encoder):
    """A turn either begins an exchange or goes on with the last, for a call that waited.

    Both may open with tool results: a new message first closes the calls that it leaves behind. So
    those are held until the next event tells which it is.
    """

    def __init__(self, view: StreamStart, replays: bool, is_assistant_ui: bool) -> None:
        self.view = view
        self.replays = replays
        self.is_assistant_ui = is_assistant_ui
        self.key = ""  # of its exchange
        self.round = 0  # the number of the next one
        self.before: list[ChatExchange] = []  # as the turn opened
        self.earlier: ShownRound | None = None  # what its exchange shows of other branches
        self.places: dict[str, Place] = {}  # by call id
        self._fold = Fold(view.session)
        self._held: list[events.Event] | None = []
        self._stored_lines: dict[str | None, set[str]] = {}  # of surfaces, by call id

    @property
    def session(self) -> Session:
        """In step with the events, but for drafts."""
        return self._fold.session

    def waits(self) -> Waits:
        return waits_in(self.session, self.view.runs_in_browser)

    def encode(self, id: int, event: events.Event) -> bytes:
        if self._held is None:
            return sse(self._take(event))
        if isinstance(event, events.ToolUse | events.ToolResult | events.Rewind | events.Switch):
            self._held.append(event)
            return b""
        held, self._held = self._held, None
        return sse(self._open(held, id, event))

    @abstractmethod
    def begin(self, branches_off: bool = False) -> Chunks:
        """A new exchange. The session has its message, and the calls before it are closed."""

    @abstractmethod
    def go_on(self) -> Chunks:
        """The session's last exchange. The call that waited may be in any."""

    @abstractmethod
    def translate(self, event: events.Event) -> Chunks: ...

    def retell(self, round: ShownRound) -> Chunks:
        said, thinking = parts_of(round.message), round.message.get("thinking", "")
        told: list[events.Event] = [
            events.Round(said, Outcome.TOOL_USE, thinking, sources=round.sources),
            *map(events.use_of, round.calls),
            *(events.Surface(each["surfaceId"], each["line"]) for each in round.surfaces),
            *map(events.result_of, round.results.values()),
        ]
        for event in told:
            yield from self.translate(event)

    def read_session(self) -> None:
        self.before = exchanges(self.session, in_brief=True)
        for exchange in self.before:
            for number, round in exchange.numbered_rounds():
                self.places |= {c["id"]: Place(c, exchange.key, number) for c in round.calls}

    def _open(self, held: list[events.Event], id: int, event: events.Event) -> Chunks:
        if isinstance(event, events.Message) and event.id is not None:  # or it is for the model
            self.key = exchange_key(event.id, event.version)
            # On a replay the session has this message already.
            for each in (*held, events.Rewind(event.id), event):
                self._fold.add(each)
            self.read_session()
            self.before[-1].earlier = None  # an event brings those
            yield from self.begin(any(isinstance(e, events.Rewind | events.Switch) for e in held))
            return
        self.read_session()
        if self.before and (held or isinstance(event, events.Approval)):
            last = self.before[-1]
            self.key, self.round, self.earlier = last.key, len(last.rounds), last.earlier
            self._note_stored_lines()
            yield from self.go_on()
        else:  # a turn that failed before it began
            self.key, held = f"turn-{id}", []
            yield from self.begin()
        for each in (*held, event):
            yield from self._take(each)

    def _note_stored_lines(self) -> None:
        """A deferred round changes in place, so a replay begins with some of what it then tells."""
        for message in self.session["messages"] if self.replays else ():
            if lines := {each["line"] for each in message.get("surfaces", ())}:
                self._stored_lines |= {call["id"]: lines for call in calls_of(parts_of(message))}

    def _take(self, event: events.Event) -> Chunks:
        match event:
            case events.Switch():
                return  # the session goes back to an earlier answer, but a page keeps the failure
            case events.Surface() if event.line in self._stored_lines.get(event.call_id, ()):
                return
            case events.EarlierCalls(calls):
                self.earlier = round_of(event)
                self.places |= {call["id"]: Place(call, self.key, None) for call in calls}
                yield from self.retell(self.earlier)
                return
            case events.Done(text) if self._adds_answer(event):
                yield from self._take(events.Round([text_part(text)], Outcome.COMPLETED))
            case events.Round(parts):
                self.places |= {c["id"]: Place(c, self.key, self.round) for c in calls_of(parts)}
            case events.ToolUse(id, via=str(via)):
                self.places[id] = self.places[via]._replace(call=events.call_part(event))
            case events.Approval(id, input=dict(corrected)):
                place = self.places[id]
                self.places[id] = place._replace(call={**place.call, "input": corrected})
        self._fold.add(event)
        if not (isinstance(event, events.ToolResult) and event.status == "waiting"):
            yield from self.translate(event)
        self.round += isinstance(event, events.Round) and is_kept(event)

    def _adds_answer(self, done: events.Done) -> bool:
        """A typed result that came as a call is also the session's answer, as JSON text."""
        return len(reduce(self.session, done)["messages"]) > len(self.session["messages"])
