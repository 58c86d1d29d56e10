"""A turn as a UI message stream. An unknown chunk, or a result without its call, fails the chat."""

from collections.abc import Iterable
from typing import Any

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.frontends.ai_sdk.history import EARLIER, REPLY, has_browser_call
from lastword_harness.frontends.ai_sdk.parts import output_part, source_part, tool_files
from lastword_harness.frontends.base import WITHDRAWN, SessionView, dump
from lastword_harness.frontends.exchange_encoder import Chunks, ExchangeEncoder
from lastword_harness.frontends.exchanges import (
    WAITS_FOR_OTHERS,
    due_in_browser,
    exchanges,
    kept_sources,
    structured,
    verdict,
    waits_for_others,
)
from lastword_harness.messages import calls_of, parts_of, text_of
from lastword_harness.session import awaits_approval, is_reserved, waiting_calls

_DISCARDED = {"providerMetadata": {"lastword": {"discarded": True}}}
_FINISH_REASONS: dict[Outcome | None, str] = {
    Outcome.COMPLETED: "stop",
    Outcome.TOOL_USE: "tool-calls",
    Outcome.INCOMPLETE: "length",
    Outcome.REFUSAL: "content-filter",
}


class AiSdkEncoder(ExchangeEncoder):
    """Every call is first shown as the server's, and is handed to the page only as the turn ends.

    So `onToolCall` never runs a call that the server then refuses, or that lacks its approval.
    assistant-ui never runs a call that it has once seen as the server's, so it is shown a page's
    call only when it is clear whose that is.
    """

    def __init__(
        self,
        view: SessionView,
        unanswered: Iterable[str] = (),
        replays: bool = False,
        is_assistant_ui: bool = False,
    ) -> None:
        super().__init__(view, unanswered)
        self._replays = replays
        self._shown_late = view.runs_in_browser if is_assistant_ui else frozenset()
        self._unshown: dict[str, dict[str, Any]] = {}  # calls, by id
        self._in_step = self._is_drafting = False
        self._open_parts: list[str] = []  # "reasoning" and "text", each also its part's id
        self._to_hand_over: set[str] = set()
        self._sources = 0  # in this exchange so far
        self._step_has_browser_call = False

    def encode(self, id: int, event: events.Event) -> bytes:
        is_last = isinstance(event, events.Done | events.Error)
        return super().encode(id, event) + (b"data: [DONE]\n\n" if is_last else b"")

    def begin(self, branches_off: bool = False) -> Chunks:
        self.unanswered.clear()  # a stream can reach only the parts of its own message
        yield {"type": "start", "messageId": self.key + REPLY}

    def go_on(self) -> Chunks:
        rounds = exchanges(self.session)[-1].rounds
        self._step_has_browser_call = any(has_browser_call(r.calls, self.view) for r in rounds[-1:])
        if not self._replays:
            self._sources = sum(len(round.sources) for round in rounds)
            self.unanswered.update(self._waiting_for_others())
            yield {"type": "start"}
            return
        # A client that resumes builds the message anew, so it needs the earlier steps too.
        yield from self.begin()
        for round in rounds:
            said, thinking = parts_of(round.message), round.message.get("thinking", "")
            yield from self.translate(
                events.Round(said, Outcome.TOOL_USE, thinking, sources=round.sources)
            )
            for call in round.calls:
                id, name = call["id"], call["name"]
                yield from self.translate(events.use_of(call))
                if result := round.results.get(id):
                    yield from self.translate(events.result_of(result))
                elif awaits_approval(self.session, id):
                    yield from self.translate(events.ApprovalRequest(id, name, call["input"]))

    def translate(self, event: events.Event) -> Chunks:
        if isinstance(event, events.ToolResult | events.ApprovalRequest):
            yield from self._show_call(event.id)
        match event:
            case events.Text(text) if text:
                yield from self._say("text", text)
            case events.Thinking(text) if text:
                yield from self._say("reasoning", text)
            case events.Round():
                yield from self._keep(event)
            case events.Discard():
                yield from self._withdraw()
            case events.ToolUse(id, name, input):
                self.unanswered.add(id)
                self._to_hand_over.add(id)
                marks = {"providerMetadata": EARLIER} if id in self.earlier else {}
                self._unshown[id] = _call(id, name, input, is_servers=True) | marks
                if name not in self._shown_late:
                    yield from self._show_call(id)
            case events.ApprovalRequest(id) if not is_reserved(self.session, id):
                yield from self._ask(event)
            case events.Approval(id, approved=True):
                self._to_hand_over.add(id)
                for call in waiting_calls(self.session):
                    if call["id"] == id:
                        yield _call(id, call["name"], call["input"], is_servers=True)
            case events.ToolResult(id) if id in self.unanswered:
                yield self._output(event)
                yield from tool_files(id, event.files)
            case events.Surface(surface_id, line):
                yield {"type": "data-surface", "data": {"surfaceId": surface_id, "line": line}}
            case events.Step(workflow, step, data):
                step_data = {"workflow": workflow, "step": step, "data": data}
                yield {"type": "data-step", "data": step_data}
            case events.Done():
                yield from self._finish(event)
            case events.Error(message):
                yield from self._withdraw()
                yield {"type": "message-metadata", "messageMetadata": verdict(event)}
                yield {"type": "error", "errorText": message}

    def _show_call(self, id: str) -> Chunks:
        if id in self._unshown:
            yield self._unshown.pop(id)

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

    def _ask(self, request: events.ApprovalRequest) -> Chunks:
        call = {"toolCallId": request.id}
        if self._step_has_browser_call:
            # The one way to clear `providerExecuted` that does not fire `onToolCall`.
            named = {**call, "toolName": request.name}
            yield {"type": "tool-input-start", **named, "providerExecuted": False}
            input = dump(request.input).decode()
            yield {"type": "tool-input-delta", **call, "inputTextDelta": input}
        yield {"type": "tool-approval-request", "approvalId": request.id, **call}

    def _output(self, result: events.ToolResult) -> dict[str, Any]:
        call: dict[str, Any] = {"toolCallId": result.id}
        if result.status == "denied":
            return {"type": "tool-output-denied", **call}
        call["providerExecuted"] = True  # or the page would take it for a result to send
        if result.is_error:
            return {"type": "tool-output-error", **call, "errorText": result.output}
        return {"type": "tool-output-available", **call, "output": structured(result.output)}

    def _waiting_for_others(self) -> list[str]:
        return [
            c["id"] for c in waiting_calls(self.session) if waits_for_others(self.session, c["id"])
        ]

    def _finish(self, done: events.Done) -> Chunks:
        # `useChat` sends a decision only once every other call of the step has a final output.
        for id in self._waiting_for_others():
            yield from self.translate(events.ToolResult(id, "", WAITS_FOR_OTHERS))
        if done.output is not None:
            yield output_part(done.output)
        for call in due_in_browser(self.session, self.view.runs_in_browser):
            if call["id"] in self._to_hand_over:
                yield _call(call["id"], call["name"], call["input"], is_servers=False)
        if self._step_has_browser_call and "pending" not in self.session:
            yield from self._start_step()  # a page resends a last step that has its own results
        yield from self._finish_step()
        reason = _FINISH_REASONS.get(done.outcome, "other")
        yield {"type": "finish", "finishReason": reason, "messageMetadata": verdict(done)}


def _call(id: str, name: str, input: Any, is_servers: bool) -> dict[str, Any]:
    call = {"toolCallId": id, "toolName": name, "input": input}
    return {"type": "tool-input-available", **call, "providerExecuted": is_servers}
