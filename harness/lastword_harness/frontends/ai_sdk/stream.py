"""A turn as a UI message stream. An unknown chunk, or a result without its call, fails the chat."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import ToolUsePart, calls_of, text_of
from lastword_harness.frontends.ai_sdk.history import (
    REPLY,
    call_marks,
    has_browser_call,
    output_part,
    result_marks,
    source_part,
    surface_part,
    tool_files,
)
from lastword_harness.frontends.base import WITHDRAWN, StreamStart, dump
from lastword_harness.frontends.exchange_encoder import Chunks, ExchangeEncoder
from lastword_harness.frontends.exchanges import (
    WAITS_FOR_OTHERS,
    approval_of,
    call_behind,
    is_browsers,
    kept_sources,
    stand_in_id,
    structured,
    verdict,
)
from lastword_harness.frontends.integers import exact

_DISCARDED = {"providerMetadata": {"lastword": {"discarded": True}}}
_FINISH_REASONS: dict[Outcome | None, str] = {
    Outcome.COMPLETED: "stop",
    Outcome.TOOL_USE: "tool-calls",
    Outcome.INCOMPLETE: "length",
    Outcome.REFUSAL: "content-filter",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class AiSdkPage:
    """What the client has, by the ids of its tool parts."""

    states: Mapping[str, str] = field(default_factory=dict)  # in the message that goes on
    waiting: Set[str] = frozenset()  # in any message, with our words in place of a result
    ended: Set[str] = frozenset()  # in any message


class AiSdkEncoder(ExchangeEncoder):
    """Every call is first shown as the server's, and is handed to the page only as the turn ends.

    So `onToolCall` never runs a call that the server then refuses, or that lacks its approval.
    assistant-ui never runs a call that it has once seen as the server's, so it is shown a page's
    call only when it is clear whose that is.

    A stream reaches only its own message, and `useChat` sends only the answers in its last step. A
    call that waited further back is therefore shown again, under another id.
    """

    def __init__(self, view: StreamStart, page: AiSdkPage | None, is_assistant_ui: bool) -> None:
        super().__init__(view, replays=page is None, is_assistant_ui=is_assistant_ui)
        self._page = page or AiSdkPage()
        self._parts: dict[str, str] = {}  # by call id: that of its part in this message
        self._ended: set[str] = set()
        self._in_step = self._is_drafting = False
        self._open_parts: list[str] = []  # "reasoning" and "text", each also its part's id
        self._to_hand_over: set[str] = set()
        self._sources = 0  # in this exchange so far
        self._step_has_browser_call = False

    def encode(self, id: int, event: events.Event) -> bytes:
        is_last = isinstance(event, events.Done | events.Error)
        return super().encode(id, event) + (b"data: [DONE]\n\n" if is_last else b"")

    def begin(self, branches_off: bool = False) -> Chunks:
        yield {"type": "start", "messageId": self.key + REPLY}
        told = {call_behind(id, self.places) for id in self._page.ended}
        decided = (
            round
            for exchange in self.before
            for round in exchange.rounds
            if any("decidedBy" in result for result in round.results.values())
        )
        stale = self._page.waiting - told
        if late := [round.results[id] for round in decided for id in round.results if id in stale]:
            yield from self._keep(events.Round([], Outcome.TOOL_USE))
            for result in late:
                yield from self._end(events.result_of(result))

    def go_on(self) -> Chunks:
        last = self.before[-1]
        if self.replays:  # the client builds the message anew, so it needs the earlier steps too
            yield from self.begin()
            for _, round in last.numbered_rounds():
                yield from self.retell(round)
            return
        yield {"type": "start"}
        self._sources = sum(len(round.sources) for round in last.rounds)
        self._parts = {call_behind(id, self.places): id for id in self._page.states}
        self._ended = {id for id, part in self._parts.items() if part in self._page.ended}
        repeated = (id for id, part in self._parts.items() if id != part and id in self.places)
        calls = [self.places[id].call for id in repeated]
        calls += last.rounds[-1].calls if last.rounds else ()
        self._step_has_browser_call = has_browser_call(calls, self.view)

    def translate(self, event: events.Event) -> Chunks:
        match event:
            case events.Text(text) if text:
                yield from self._say("text", text)
            case events.Thinking(text) if text:
                yield from self._say("reasoning", text)
            case events.Round():
                yield from self._keep(event)
            case events.Discard():
                yield from self._withdraw()
            case events.ToolUse(id):
                self._to_hand_over.add(id)
                call, _, round = self.places[id]
                if round is None or not self._is_shown_late(call):
                    yield from self._show(id)
            case events.Approval(id, approved=True):
                yield from self._approve(id)
            case events.ToolResult():
                yield from self._end(event)
            case events.Surface(surface_id, line):
                yield surface_part(surface_id, line)
            case events.Step(workflow, step, data):
                step_data = {"workflow": workflow, "step": step, "data": exact(data)}
                yield {"type": "data-step", "data": step_data}
            case events.Done():
                yield from self._finish(event)
            case events.Error(message):
                yield from self._withdraw()
                yield from self._leave_waiting()
                yield {"type": "message-metadata", "messageMetadata": verdict(event)}
                yield {"type": "error", "errorText": message}

    def _is_shown_late(self, call: ToolUsePart) -> bool:
        return self.is_assistant_ui and is_browsers(call, self.view.runs_in_browser)

    def _show(self, id: str) -> Chunks:
        if id not in self._parts:
            yield self._call(self._as_part(id, is_repeated=self.places[id].key != self.key))

    def _as_part(self, id: str, is_repeated: bool) -> ToolUsePart:
        self._parts[id] = stand_in_id(id, self.key, self.round) if is_repeated else id
        return {**self.places[id].call, "id": self._parts[id]}

    def _call(self, call: ToolUsePart, is_servers: bool = True) -> dict[str, Any]:
        place = self.places.get(call["id"])
        marks = call_marks(call, place is not None and place.round is None)
        return {
            "type": "tool-input-available",
            "toolCallId": call["id"],
            "toolName": call["name"],
            "input": exact(call["input"]),
            "providerExecuted": is_servers,
            **({"providerMetadata": marks} if marks else {}),
        }

    def _approve(self, id: str) -> Chunks:
        """Its part must leave the state in which the page would send the decision again."""
        self._to_hand_over.add(id)
        call, part = self.places[id].call, self._parts.get(id)
        if part is None or id in self._ended:
            return
        if part != id and self._is_shown_late(call):
            yield _output(self._parts.pop(id), events.ToolResult(id, "", "Approved."))
        elif part != id or self.places[id].round == self.round - 1:  # or it is out of reach
            yield self._call({**call, "id": part})

    def _end(self, result: events.ToolResult) -> Chunks:
        if result.id not in self._ended:
            self._ended.add(result.id)
            yield from self._show(result.id)
            yield _output(self._parts[result.id], result)
            yield from tool_files(self._parts[result.id], result.files)

    def _leave_waiting(self) -> Chunks:
        """`useChat` sends a decision only once every other call of the step has a final output."""
        waits = self.waits()
        for id in (*waits.others, *(id for id in waits.asked | waits.due if id in waits.deferred)):
            if self.places[id].key == self.key or (id in self._parts and id in waits.others):
                yield from self._show(id)
                part = self._parts[id] if id in waits.others else id
                yield _output(part, events.ToolResult(id, "", WAITS_FOR_OTHERS, status="waiting"))

    def _start_step(self) -> Chunks:
        if not self._is_drafting:
            yield from self._finish_step()
            self._in_step = self._is_drafting = True
            self._step_has_browser_call = False
            yield {"type": "start-step"}

    def _finish_step(self) -> Chunks:
        if self._in_step:
            self._in_step = self._is_drafting = False
            yield {"type": "finish-step"}

    def _say(self, kind: str, text: str) -> Chunks:
        yield from self._start_step()
        if kind not in self._open_parts:
            self._open_parts.append(kind)
            yield {"type": f"{kind}-start", "id": kind}
        yield {"type": f"{kind}-delta", "id": kind, "delta": text}

    def _keep(self, round: events.Round) -> Chunks:
        yield from self._start_step()
        for kind, text in (("reasoning", round.thinking), ("text", text_of(round.parts))):
            if text and kind not in self._open_parts:  # it came in no deltas
                yield from self._say(kind, text)
        for kind in self._open_parts:
            yield {"type": f"{kind}-end", "id": kind}
        for source in kept_sources(round):
            yield source_part(source, self.key, self._sources)
            self._sources += 1
        self._open_parts, self._is_drafting = [], False
        self._step_has_browser_call = has_browser_call(calls_of(round.parts), self.view)

    def _withdraw(self) -> Chunks:
        kinds, self._open_parts = self._open_parts, []
        if kinds and self.view.reset_step:
            yield {"type": "reset-step"}
        elif kinds:
            for kind in kinds:
                yield {"type": f"{kind}-delta", "id": kind, "delta": WITHDRAWN}
                yield {"type": f"{kind}-end", "id": kind, **_DISCARDED}
            yield from self._finish_step()

    def _ask(self, id: str, is_repeated: bool) -> Chunks:
        call = self._as_part(id, is_repeated)
        if self._is_shown_late(call):
            call = approval_of(self.places[id].call, self.key, self.round)
        if self._page.states.get(call["id"]) == "approval-requested":
            return
        yield self._call(call)
        part = {"toolCallId": call["id"]}
        if self._step_has_browser_call:
            # The one way to clear `providerExecuted` that does not fire `onToolCall`.
            named = {**part, "toolName": call["name"]}
            yield {"type": "tool-input-start", **named, "providerExecuted": False}
            input = dump(exact(call["input"])).decode()
            yield {"type": "tool-input-delta", **part, "inputTextDelta": input}
        yield {"type": "tool-approval-request", "approvalId": call["id"], **part}

    def _finish(self, done: events.Done) -> Chunks:
        waits = self.waits()
        yield from self._leave_waiting()
        if done.output is not None:
            yield output_part(done.output)
        if self._step_has_browser_call and not (waits.asked or waits.due):
            yield from self._start_step()  # a page resends a last step that has its own results
        self._step_has_browser_call |= bool(waits.due)
        for id in waits.asked:
            yield from self._ask(id, id in waits.deferred)
        for id in waits.due:
            if id in self._to_hand_over:
                yield self._call(self._as_part(id, id in waits.deferred), is_servers=False)
        yield from self._finish_step()
        reason = _FINISH_REASONS.get(done.outcome, "other")
        yield {"type": "finish", "finishReason": reason, "messageMetadata": verdict(done)}


def _output(part_id: str, result: events.ToolResult) -> dict[str, Any]:
    part: dict[str, Any] = {"toolCallId": part_id}
    if result.status == "denied":
        return {"type": "tool-output-denied", **part}
    # As the server's, or the page would take it for a result to send.
    part |= {"providerExecuted": True, "providerMetadata": result_marks(result.status)}
    if result.is_error:
        return {"type": "tool-output-error", **part, "errorText": result.output}
    return {"type": "tool-output-available", **part, "output": structured(result.output)}
