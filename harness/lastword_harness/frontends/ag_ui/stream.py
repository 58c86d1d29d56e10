"""A turn as one AG-UI run. It has exactly one ending, no empty delta, and no `[DONE]`."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.branches import asked_on_path, key_of
from lastword_harness.frontends.ag_ui import history
from lastword_harness.frontends.ag_ui.surfaces import PRESSED, SurfaceStream
from lastword_harness.frontends.base import WITHDRAWN, SessionView, dump, sse
from lastword_harness.frontends.exchange_encoder import Chunks, ExchangeEncoder
from lastword_harness.frontends.exchanges import (
    WAITS_FOR_OTHERS,
    ChatExchange,
    due_in_browser,
    exchanges,
    kept_sources,
    verdict,
)
from lastword_harness.messages import ToolResultPart, parts_of, results_of, text_of
from lastword_harness.open_rounds import result_part
from lastword_harness.reducer import WHOLE, is_kept
from lastword_harness.session import waiting_calls

_DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    """What the client has."""

    messages: Sequence[Any] | None = None  # None on a replay, which sends the server's
    calls: Set[str] = frozenset()
    unanswered: Set[str] = frozenset()  # of those calls
    stand_ins: Set[str] = frozenset()  # unanswered calls that have something else for a result
    # It reads no deltas of a surface, and takes back no draft. A snapshot of the messages would
    # cost it its surfaces and its other branches.
    is_assistant_ui: bool = False


class AgUiEncoder(ExchangeEncoder):
    def __init__(self, view: SessionView, run_id: str, page: Page) -> None:
        super().__init__(view, page.unanswered)
        self._run = {"threadId": view.session["id"], "runId": run_id}
        self._page = page
        self._closing: dict[str, dict[str, Any]] = {}  # results for earlier exchanges, by their id
        self._round = self._withdrawn = 0
        self._has_text = self._has_reasoned = self._is_reasoning = False
        self._surfaces: SurfaceStream | None = None

    def start(self) -> bytes:
        return sse([{"type": "RUN_STARTED", **self._run}])

    def nothing(self) -> bytes:
        """So an empty run restores a page: its messages, and what waits for it."""
        messages = list(history.thread_messages(self.session, self.view.notes))
        return sse([*([_snapshot(messages)] if messages else []), self._finished()])

    def begin(self, branches_off: bool = False) -> Chunks:
        """An earlier call may have been closed, or answered while the page was not listening."""
        # CopilotKit's runtime restores a page from its log of runs, which must show an edit too.
        needs_snapshot = self._page.messages is None or (branches_off and self._shows_all())
        for message in self.session["messages"] if self.unanswered else ():
            for result in results_of(parts_of(message)):
                if (id := result["toolUseId"]) not in self.unanswered or _waits(result):
                    continue
                said = self._closing[history.result_id(id)] = history.result_message(result)
                if self._must_replace({id}):
                    needs_snapshot = True
                else:
                    yield _result(said)
        if needs_snapshot:
            yield _snapshot(self._messages())

    def go_on(self) -> Chunks:
        self._round = len(exchanges(self.session)[-1].rounds)
        if self._page.messages is None:
            self.unanswered = {call["id"] for call in waiting_calls(self.session)}
        if self._page.messages is None or self._must_replace(self.unanswered):
            yield _snapshot(self._messages())

    def _shows_all(self) -> bool:
        """Then a snapshot of what it sent takes nothing from it."""
        first, known = asked_on_path(self.session)[0]["id"], self._page.messages or ()
        return not self._page.is_assistant_ui and any(message.id == first for message in known)

    def _must_replace(self, calls: Set[str]) -> bool:
        """CopilotKit shows the first result that a call got, and only a snapshot removes that."""
        return not (self._page.is_assistant_ui or self._page.stand_ins.isdisjoint(calls))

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
            case events.ToolUse(id, name, input) if not (
                id in self.earlier and id in self._page.calls
            ):
                self.unanswered.add(id)
                call, parent = {"toolCallId": id}, self._reply_id(self._round - 1)
                named = {"toolCallName": name, "parentMessageId": parent}
                yield {"type": "TOOL_CALL_START", **call, **named}
                yield {"type": "TOOL_CALL_ARGS", **call, "delta": dump(input).decode()}
                yield {"type": "TOOL_CALL_END", **call}
            case events.ToolResult(id) if id in self.unanswered:
                yield _result(history.result_message(result_part(event), id in self.earlier))
            case events.Surface():
                yield from self._show(event)
            case events.Step(step=step):
                yield {"type": "STEP_STARTED", "stepName": step}
                yield {"type": "STEP_FINISHED", "stepName": step}
            case events.Done(output=output):
                for id in history.left_waiting(self.session):
                    yield from self.translate(events.ToolResult(id, "", WAITS_FOR_OTHERS))
                result = {} if output is None else {"result": output}
                yield {**self._finished(), **result, "metadata": verdict(event)}
            case events.Error(message, outcome):
                yield from self._withdraw()
                marks = verdict(event)
                ending = {"type": "RUN_ERROR", "message": message, "code": marks["outcome"]}
                if outcome is Outcome.CANCELLED:
                    ending = {**self._finished(), "outcome": {"type": "cancelled"}}
                yield {**ending, "metadata": marks}

    def _reply_id(self, round: int) -> str:
        return history.reply_id(self.key, round) + self._retry()

    def _reasoning_id(self) -> str:
        return history.reasoning_id(self.key, self._round) + self._retry()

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
        message = {"messageId": self._reply_id(self._round)}
        if not self._has_text:
            self._has_text = True
            yield {"type": "TEXT_MESSAGE_START", **message, "role": "assistant"}
        if text:
            yield {"type": "TEXT_MESSAGE_CONTENT", **message, "delta": text}

    def _close_draft(self, **marks: Any) -> Chunks:
        yield from self._stop_thinking()
        if self._has_text:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._reply_id(self._round), **marks}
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
        self._round += is_kept(round)

    def _withdraw(self) -> Chunks:
        """The notice is for any client that keeps the draft."""
        if not (self._has_text or self._has_reasoned):
            return
        yield from self._say(WITHDRAWN) if self._has_text else self._think(WITHDRAWN)
        has_reasoned = self._has_reasoned
        yield from self._close_draft()
        if self._page.is_assistant_ui:
            self._withdrawn += 1
            return
        messages = self._messages()
        if has_reasoned and not any(m["role"] == "reasoning" for m in messages):
            # A snapshot without any reasoning leaves the client's as it is.
            messages.append({"id": self._reasoning_id(), "role": "reasoning", "content": ""})
        yield _snapshot(messages)

    def _messages(self) -> list[dict[str, Any]]:
        """What the client should now hold. It keeps all that came before this exchange."""
        last = next(reversed(exchanges(self.session)), None)
        if last is None or last.key != self.key or (kept := self._before_replies(last)) is None:
            thread, waiting = history.thread_messages(self.session), waiting_calls(self.session)
            open_calls = {call["id"] for call in waiting}
            return [message for message in thread if message.get("toolCallId") not in open_calls]
        earlier = [message.model_dump(by_alias=True, exclude_unset=True) for message in kept]
        closing = dict(self._closing)
        earlier = [closing.pop(message["id"], message) for message in earlier]
        return [*earlier, *closing.values(), *history.replies(last)]

    def _before_replies(self, exchange: ChatExchange) -> Sequence[Any] | None:
        known = self._page.messages or ()
        if exchange.id in (ids := [message.id for message in known]):
            return known[: ids.index(exchange.id) + 1]
        if known and exchange.id.startswith(PRESSED):  # a page shows no message for a button
            return list(takewhile(lambda message: not message.id.startswith(exchange.id), known))
        return None

    def _show(self, surface: events.Surface) -> Chunks:
        if self._surfaces is None:
            on_path = set(map(key_of, asked_on_path(self.session)))
            earlier = (e for e in exchanges(self.view.session, self.view.notes) if e.key in on_path)
            replays = self._page.messages is None
            self._surfaces = SurfaceStream(earlier, not self._page.is_assistant_ui, replays)
        yield from self._surfaces.show(self.key, surface.surface_id, surface.line)

    def _finished(self) -> dict[str, Any]:
        outcome: dict[str, Any] = {"type": "success"}
        if undecided := history.own_approvals(self.session):
            interrupts = [
                {
                    "id": call["id"],
                    "reason": "tool_call",
                    "message": f"Run {call['name']}?",
                    "toolCallId": call["id"],
                    "responseSchema": _DECISION,
                }
                for call in undecided
            ]
            outcome = {"type": "interrupt", "interrupts": interrupts}
        elif due := due_in_browser(self.session, self.view.runs_in_browser):
            outcome["pendingToolCallIds"] = [call["id"] for call in due]
        return {"type": "RUN_FINISHED", **self._run, "outcome": outcome}


def _waits(result: ToolResultPart) -> bool:
    return result.get("status") == "waiting"


def _snapshot(messages: list[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "MESSAGES_SNAPSHOT", "messages": messages}


def _result(message: dict[str, Any]) -> dict[str, Any]:
    """The event that gives the client a tool's message."""
    fields = {key: value for key, value in message.items() if key != "id"}
    return {"type": "TOOL_CALL_RESULT", "messageId": message["id"], **fields}
