"""What the encoders have in common whose clients keep messages, and not events."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.branches import exchange_key
from lastword_harness.frontends.base import Encoder, SessionView, sse
from lastword_harness.frontends.exchanges import exchanges
from lastword_harness.messages import TextPart
from lastword_harness.reducer import Fold, reduce
from lastword_harness.session import Session, open_rounds

Chunks: TypeAlias = Iterator[dict[str, Any]]


class ExchangeEncoder(Encoder):
    """A turn either begins an exchange or goes on with one that waited.

    Both may open with tool results: a new message first closes the calls that it leaves behind. So
    those are held until the next event tells which it is.
    """

    def __init__(self, view: SessionView, unanswered: Iterable[str]) -> None:
        self.view = view
        self._fold = Fold(view.session)
        self.key = ""  # of its exchange
        self.earlier: set[str] = set()  # calls that ran on another branch
        self.unanswered = set(unanswered)  # calls that the client has, without a result
        self._held: list[events.Event] | None = []

    @property
    def session(self) -> Session:
        """In step with the events, but for drafts."""
        return self._fold.session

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
        """A new exchange. The session has its message, and results for all calls before it."""

    @abstractmethod
    def go_on(self) -> Chunks:
        """The session's last exchange, which waited for the client."""

    @abstractmethod
    def translate(self, event: events.Event) -> Chunks: ...

    def _open(self, held: list[events.Event], id: int, event: events.Event) -> Chunks:
        if isinstance(event, events.Message):
            asked = event.id or f"turn-{id}"
            self.key = exchange_key(asked, event.version)
            # On a replay the session has this message already.
            for each in (*held, events.Rewind(asked), event):
                self._fold.add(each)
            yield from self.begin(any(isinstance(e, events.Rewind | events.Switch) for e in held))
        elif open_rounds(self.session) and (held or isinstance(event, events.Approval)):
            last = exchanges(self.session)[-1]
            self.key = last.key
            self.earlier = {c["id"] for r in last.rounds if r.is_earlier for c in r.calls}
            yield from self.go_on()
            for each in (*held, event):
                yield from self._take(each)
        else:  # a workflow, or a turn that failed before it began
            self.key = f"turn-{id}"
            yield from self.begin()
            yield from self._take(event)

    def _take(self, event: events.Event) -> Chunks:
        if isinstance(event, events.Switch):
            return  # the session goes back to an earlier answer, but a page keeps the failed one
        if isinstance(event, events.EarlierCalls):
            yield from self._show_earlier(event)
            return
        if isinstance(event, events.Done) and self._adds_answer(event):
            said = TextPart(type="text", text=event.text)
            yield from self._take(events.Round([said], Outcome.COMPLETED))
        self._fold.add(event)
        if not (isinstance(event, events.ToolResult) and event.status == "waiting"):
            yield from self.translate(event)

    def _show_earlier(self, event: events.EarlierCalls) -> Chunks:
        self.earlier |= {call["id"] for call in event.calls}
        yield from self.translate(events.Round(event.calls, Outcome.TOOL_USE))
        for call in event.calls:
            yield from self.translate(events.use_of(call))
        for surface in event.surfaces:
            yield from self.translate(events.Surface(surface["surfaceId"], surface["line"]))
        for result in event.results:
            yield from self.translate(events.result_of(result))

    def _adds_answer(self, done: events.Done) -> bool:
        """A typed result that came as a call is also the session's answer, as JSON text."""
        return len(reduce(self.session, done)["messages"]) > len(self.session["messages"])
