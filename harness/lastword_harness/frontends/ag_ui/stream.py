"""A turn as one AG-UI run. It has exactly one ending, no empty delta, and no `[DONE]`."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import ToolUsePart, calls_of, parts_of, text_of
from lastword_harness.frontends.ag_ui import history
from lastword_harness.frontends.ag_ui.surfaces import PRESSED, SurfaceStream
from lastword_harness.frontends.base import WITHDRAWN, StreamStart, sse
from lastword_harness.frontends.exchange_encoder import Chunks, ExchangeEncoder
from lastword_harness.frontends.exchanges import (
    WAITS_FOR_OTHERS,
    ChatExchange,
    ShownRound,
    approval_of,
    call_behind,
    exchanges,
    is_browsers,
    kept_sources,
    verdict,
)
from lastword_harness.frontends.integers import exact
from lastword_harness.sessions.branches import asked_on_path, every_message
from lastword_harness.sessions.reducer import WHOLE

_UNBOUND = {"reason": "confirmation"}
_DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


@dataclass(frozen=True, slots=True, kw_only=True)
class AgUiPage:
    """What the client has."""

    messages: Sequence[Any] = ()  # none, if a snapshot must have the server's
    ids: Set[str] = frozenset()  # of its messages
    calls: Set[str] = frozenset()
    unanswered: Set[str] = frozenset()  # of those calls
    waiting: Set[str] = frozenset()  # unanswered calls that have our words for a result
    decided: Set[str] = frozenset()  # or the user's decision, which CopilotKit writes there


class AgUiEncoder(ExchangeEncoder):
    """A call of a page's tool is sent only as the run ends, and only if the page is to run it.

    assistant-ui reads no deltas of a surface, and takes back no draft. A snapshot of the messages
    would cost it its surfaces and its other branches.
    """

    def __init__(
        self, view: StreamStart, run_id: str, page: AgUiPage | None, is_assistant_ui: bool
    ) -> None:
        super().__init__(view, replays=page is None, is_assistant_ui=is_assistant_ui)
        self._run = {"threadId": view.session["id"], "runId": run_id}
        self._page = page = page or AgUiPage()
        # What the client has by now.
        self._ids, self._calls = set(page.ids), set(page.calls)
        self._unanswered, self._waiting = set(page.unanswered), set(page.waiting)
        self._unsent: dict[str, None] = {}  # calls that may be the page's
        self._sent: set[str] = set()  # calls, in this run
        self._first_round = self._withdrawn = 0
        self._has_text = self._has_reasoned = self._is_reasoning = self._is_corrected = False
        self._surfaces: SurfaceStream | None = None

    def start(self) -> bytes:
        return sse([{"type": "RUN_STARTED", **self._run}])

    def nothing(self) -> bytes:
        """So an empty run restores a page: its messages, and what waits for it."""
        self.read_session()
        self._waiting = set(history.left_waiting(self.waits()))
        messages = list(self._thread().messages(exchanges(self.session, self.view.notes)))
        return sse([*([self._snapshot(messages)] if messages else []), *self._finish()])

    def begin(self, branches_off: bool = False) -> Chunks:
        """An earlier call may have been closed, or answered while the page was not listening."""
        rounds = (round for exchange in self.before for round in exchange.rounds)
        ended = {id: r.results[id] for r in rounds for id in r.results if id in self._unanswered}
        if self.replays:
            self._waiting = set(self.waits().others)
        # CopilotKit's runtime restores a page from its log of runs, which must show an edit too.
        if self.replays or self._must_replace(ended.keys()) or (branches_off and self._shows_all()):
            yield self._snapshot(self._messages())
        for result in ended.values():
            yield from self._end(events.result_of(result))

    def go_on(self) -> Chunks:
        self._first_round = self.round
        if self.replays or self._must_replace(self._unanswered):
            self._waiting.clear()
            yield self._snapshot(self._messages())

    def retell(self, round: ShownRound) -> Chunks:
        """assistant-ui drops only the last reply, and may so have kept a call and its surfaces."""
        if not self.is_assistant_ui:
            return super().retell(round)
        has = self._page.calls
        kept = {
            each["line"]
            for message in every_message(self.session)
            if "surfaces" in message and any(c["id"] in has for c in calls_of(parts_of(message)))
            for each in message["surfaces"]
        }
        surfaces = [each for each in round.surfaces if each["line"] not in kept]
        return super().retell(ShownRound({**round.message, "surfaces": surfaces}, round.results))

    def _shows_all(self) -> bool:
        """Then a snapshot of what it sent takes nothing from it."""
        first = asked_on_path(self.session)[0]["id"]
        return not self.is_assistant_ui and any(m.id == first for m in self._page.messages)

    def _must_replace(self, calls: Set[str]) -> bool:
        """CopilotKit shows the first result that a call got, and only a snapshot removes that."""
        stand_ins = self._page.waiting | self._page.decided
        return not (self.is_assistant_ui or stand_ins.isdisjoint(calls))

    def translate(self, event: events.Event) -> Chunks:
        if self._surfaces and isinstance(event, events.ToolResult | events.Done | events.Error):
            yield from self._surfaces.catch_up()
        match event:
            case events.Text(text) if text:
                yield from self._say(text)
            case events.Thinking(text) if text:
                yield from self._think(text)
            case events.Round():
                yield from self._keep(event)
            case events.Discard():
                yield from self._withdraw()
            case events.ToolUse(id, via=via) if id not in self._calls:
                self._unsent[id] = None
                # A replay is not told which tools the page has declared.
                if via or not (self.replays or self._is_pages(id)):
                    yield from self._release(via, id)
            case events.Approval():
                yield from self._decide(event)
            case events.Progress() if self._is_corrected:  # after the last decision
                self._is_corrected = False
                yield self._snapshot(self._messages())
            case events.ToolResult():
                yield from self._end(event)
            case events.Surface(call_id=call_id):
                yield from self._release(call_id)
                yield from self._show(event)
            case events.Step(step=step):
                yield {"type": "STEP_STARTED", "stepName": step}
                yield {"type": "STEP_FINISHED", "stepName": step}
            case events.Done(output=output):
                result = {} if output is None else {"result": exact(output)}
                yield from self._finish(**result, metadata=verdict(event))
            case events.Error(message, outcome):
                yield from self._withdraw()
                yield from self._leave_waiting()
                marks = verdict(event)
                ending = {"type": "RUN_ERROR", "message": message, "code": marks["outcome"]}
                if outcome is Outcome.CANCELLED:
                    ending = {"type": "RUN_FINISHED", **self._run, "outcome": {"type": "cancelled"}}
                yield {**ending, "metadata": marks}

    def _is_pages(self, id: str) -> bool:
        return is_browsers(self.places[id].call, self.view.runs_in_browser)

    def _release(self, *ids: str | None) -> Chunks:
        for id in ids:
            if id in self._unsent:
                yield from self._send(self.places[id].call, self._parent(id))

    def _parent(self, id: str) -> str | None:
        """assistant-ui loses a run that adds to a message which it has already."""
        _, key, round = self.places[id]
        is_new = key == self.key and (round is None or round >= self._first_round)
        if self.is_assistant_ui and not is_new:
            return None
        return history.reply_id(key, round) + self._retry()

    def _send(self, call: ToolUsePart, parent: str | None) -> Chunks:
        self._unsent.pop(id := call["id"], None)
        for ids in (self._calls, self._unanswered, self._sent):
            ids.add(id)
        named = {"toolCallName": call["name"], **history.marks(via=call.get("via"))}
        if parent:
            self._ids.add(parent)
            named["parentMessageId"] = parent
        yield {"type": "TOOL_CALL_START", "toolCallId": id, **named}
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": history.arguments_of(call)}
        yield {"type": "TOOL_CALL_END", "toolCallId": id}

    def _hide(self, id: str) -> Chunks:
        """Its round needs a message, or the page's next run would ask for the answer again."""
        if not self.is_assistant_ui and (parent := self._parent(id)) and parent not in self._ids:
            self._ids.add(parent)
            yield {"type": "TEXT_MESSAGE_START", "messageId": parent, "role": "assistant"}
            yield {"type": "TEXT_MESSAGE_END", "messageId": parent}

    def _decide(self, decision: events.Approval) -> Chunks:
        self._is_corrected |= decision.input is not None and not self.is_assistant_ui
        if card := self._cards.get(decision.id):
            said = ("Approved.", "done") if decision.approved else ("Denied.", "denied")
            yield _result(history.plain_result(card, *said))

    @cached_property
    def _cards(self) -> dict[str, str]:
        """By call id: the open call by which assistant-ui approves it."""
        cards = (id for id in self._page.unanswered if id not in self.places)
        return {call_behind(id, ()): id for id in cards}

    def _end(self, result: events.ToolResult) -> Chunks:
        id = result.id
        if result.status in history.REFUSED and id in self._unsent and self._is_pages(id):
            del self._unsent[id]
            yield from self._hide(id)
        yield from self._release(id)
        if id in self._unanswered:
            self._unanswered.remove(id)
            is_earlier = id in self.places and self.places[id].round is None
            yield _result(history.result_message(events.result_part(result), is_earlier))

    def _leave_waiting(self) -> Chunks:
        for id in list(self._unsent):
            yield from () if self._is_pages(id) else self._release(id)
        for id in history.left_waiting(self.waits()):
            if id in self._unanswered and id not in self._waiting:
                yield _result(history.plain_result(id, WAITS_FOR_OTHERS, "waiting"))

    def _finish(self, **about: Any) -> Chunks:
        waits = self.waits()
        outcome: dict[str, Any] = {"type": "success"}
        yield from self._leave_waiting()
        for id in history.to_hand_over(waits):
            outcome.setdefault("pendingToolCallIds", []).append(id)
            if id not in self._calls:
                parent = self._parent(id)
                # CopilotKit runs only the calls in a message that is new to it.
                is_known = parent in self._page.ids
                yield from self._send(waits.due[id], f"{parent}:{id}" if is_known else parent)
        for id in list(self._unsent):
            yield from self._hide(id)
        for id, call in waits.asked.items():
            card = None if self._is_pages(id) else call
            if self.is_assistant_ui and id not in self._sent:  # it binds only this run's calls
                yield from self._send(card := approval_of(call, self.key, self.round), None)
            elif card and id not in self._calls:
                yield from self._send(card, self._parent(id))
            outcome["type"] = "interrupt"
            outcome.setdefault("interrupts", []).append(_interrupt(call, card))
        yield {"type": "RUN_FINISHED", **self._run, "outcome": outcome, **about}

    def _reply_id(self) -> str:
        return history.reply_id(self.key, self.round) + self._retry()

    def _reasoning_id(self) -> str:
        return history.reasoning_id(self.key, self.round) + self._retry()

    def _retry(self) -> str:
        """Sets what follows apart from a draft that the client keeps."""
        return f":{self._withdrawn}" if self._withdrawn else ""

    def _think(self, text: str) -> Chunks:
        message = {"messageId": self._reasoning_id()}
        if not self._is_reasoning:
            self._is_reasoning = self._has_reasoned = True
            yield {"type": "REASONING_START", **message}
            yield {"type": "REASONING_MESSAGE_START", **message, "role": "reasoning"}
        yield {"type": "REASONING_MESSAGE_CONTENT", **message, "delta": text}

    def _stop_thinking(self) -> Chunks:
        if self._is_reasoning:
            self._is_reasoning = False
            yield {"type": "REASONING_MESSAGE_END", "messageId": self._reasoning_id()}
            yield {"type": "REASONING_END", "messageId": self._reasoning_id()}

    def _say(self, text: str) -> Chunks:
        yield from self._stop_thinking()
        message = {"messageId": self._reply_id()}
        if not self._has_text:
            self._has_text = True
            self._ids.add(self._reply_id())
            yield {"type": "TEXT_MESSAGE_START", **message, "role": "assistant"}
        if text:
            yield {"type": "TEXT_MESSAGE_CONTENT", **message, "delta": text}

    def _close_draft(self, **marks: Any) -> Chunks:
        yield from self._stop_thinking()
        if self._has_text:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._reply_id(), **marks}
        self._has_text = self._has_reasoned = False

    def _keep(self, round: events.Round) -> Chunks:
        text, is_whole = text_of(round.parts), round.outcome in WHOLE
        sources = list(kept_sources(round)) or None
        if round.thinking and not self._has_reasoned:  # it came in no deltas
            yield from self._think(round.thinking)
        if (text or sources or not is_whole) and not self._has_text:
            yield from self._say(text)
        marks = history.marks(outcome=None if is_whole else round.outcome.value, sources=sources)
        yield from self._close_draft(**marks)

    def _withdraw(self) -> Chunks:
        """The notice is for any client that keeps the draft."""
        if not (self._has_text or self._has_reasoned):
            return
        yield from self._say(WITHDRAWN) if self._has_text else self._think(WITHDRAWN)
        has_reasoned = self._has_reasoned
        yield from self._close_draft()
        if self.is_assistant_ui:
            self._withdrawn += 1
            return
        messages = self._messages()
        if has_reasoned and not any(m["role"] == "reasoning" for m in messages):
            # A snapshot without any reasoning leaves the client's as it is.
            messages.append({"id": self._reasoning_id(), "role": "reasoning", "content": ""})
        yield self._snapshot(messages)

    def _thread(self) -> history.Thread:
        return history.Thread(self.view.runs_in_browser, self._calls, self._waiting)

    def _snapshot(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        self._ids = {message["id"] for message in messages}
        self._calls = {call["id"] for m in messages for call in m.get("toolCalls") or ()}
        ended = {m.get("toolCallId") for m in messages if m.get("content") != WAITS_FOR_OTHERS}
        self._unanswered = self._calls - ended
        return {"type": "MESSAGES_SNAPSHOT", "messages": messages}

    def _messages(self) -> list[dict[str, Any]]:
        """What the client should now hold.

        It keeps all that came before this exchange, but for the rounds in which it had calls open.
        """
        found, thread = exchanges(self.session, self.view.notes, in_brief=True), self._thread()
        if not found or found[-1].key != self.key:
            return list(thread.messages(found))
        last = found[-1] = replace(found[-1], earlier=self.earlier)
        if (kept := self._before_replies(last)) is None:
            return list(thread.messages(found))
        renewed: dict[str, dict[str, Any]] = {}
        calls: set[str] = set()
        for exchange in found:
            for number, round in exchange.numbered_rounds():
                ids = {call["id"] for call in round.calls}
                if exchange is last or not ids.isdisjoint(self._page.unanswered):
                    renewed |= {m["id"]: m for m in thread.replies(exchange.key, number, round)}
                    calls |= ids
        messages = [
            renewed.pop(m.id, None) or m.model_dump(by_alias=True, exclude_unset=True)
            for m in kept
            if m.id in renewed or calls.isdisjoint(m.call_ids)
        ]
        return [*messages, *renewed.values()]

    def _before_replies(self, exchange: ChatExchange) -> Sequence[Any] | None:
        known = self._page.messages
        if exchange.id in (ids := [message.id for message in known]):
            return known[: ids.index(exchange.id) + 1]
        if known and exchange.id.startswith(PRESSED):  # a page shows no message for a button
            return list(takewhile(lambda message: not message.id.startswith(exchange.id), known))
        return None

    def _show(self, surface: events.Surface) -> Chunks:
        if self._surfaces is None:
            self._surfaces = SurfaceStream(self.before, not self.is_assistant_ui, self.replays)
        place = self.places.get(surface.call_id or "")
        key = place.key if place else self.key
        yield from self._surfaces.show(key, surface.surface_id, surface.line)


def _interrupt(call: ToolUsePart, card: ToolUsePart | None) -> dict[str, Any]:
    """`card` is the call that the client shows for it."""
    return {
        "id": call["id"],
        **({"reason": "tool_call", "toolCallId": card["id"]} if card else _UNBOUND),
        "message": f"Run {call['name']}?",
        "responseSchema": _DECISION,
        "metadata": {"name": call["name"], "input": exact(call["input"])},
    }


def _result(message: dict[str, Any]) -> dict[str, Any]:
    """The event that gives the client a tool's message."""
    fields = {key: value for key, value in message.items() if key != "id"}
    return {"type": "TOOL_CALL_RESULT", "messageId": message["id"], **fields}
