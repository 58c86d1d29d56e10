"""Gemini's Interactions."""

from msgspec import Struct

from lastword.drill.answers import Answer, OfferedTool
from lastword.drill.dialects.base import (
    CREATED_AT,
    DONE,
    OVERLOADED,
    DrillDialect,
    DrillRequest,
    Json,
    first_function,
    named_frame,
    parse,
)
from lastword.drill.faults import OUTCOMES, Fault

STATUSES = {
    "stop": "completed",
    "tool": "requires_action",
    "length": "incomplete",
    "refusal": "completed",
}
ERROR_CODES = {429: "too_many_requests", 500: "api_error", 503: "service_unavailable"}
END = b"event: done\n" + DONE


class _Body(Struct):
    input: str | list[Json] | Json
    model: str = ""
    agent: str = ""
    stream: bool | None = None
    background: bool | None = None
    tools: list[Json] | None = None


class DrillGeminiInteractions(DrillDialect):
    path_endings = ("/interactions",)
    audited_as = "gemini-interactions"
    cursor = "last_event_id"
    # It has no status for a refusal.
    outcomes = OUTCOMES | {Fault.REFUSAL: "completed"}

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        body = parse(request.body, _Body)
        self.model, self.streamed = body.model or body.agent, bool(body.stream)
        self.in_background = bool(body.background)
        last = body.input[-1] if isinstance(body.input, list) and body.input else body.input
        answered = isinstance(last, dict) and last.get("type") == "function_result"
        self.tool = None if answered else first_function(body.tools)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        body: Json = {"model": model, "input": "Hello", "stream": streamed}
        if tool:
            body["tools"] = [{"type": "function", "name": tool.name, "parameters": tool.schema}]
        return "/v1beta/interactions", body

    @staticmethod
    def error(status: int, message: str) -> Json:
        return {"error": {"message": message, "code": ERROR_CODES.get(status, "invalid_request")}}

    def whole(self, answer: Answer) -> Json:
        # `arguments` is an object and can't be half written, so a broken call is missing.
        steps: list[Json]
        if answer.is_broken_call or not answer.pieces:
            steps = []
        elif answer.tool:
            steps = [self._step(answer) | {"arguments": answer.arguments}]
        else:
            steps = [self._step(answer) | {"content": [{"type": "text", "text": answer.text}]}]
        return self._ended(STATUSES[answer.ending], len(answer.pieces)) | {"steps": steps}

    def opening(self, answer: Answer) -> list[Json]:
        status = {"interaction_id": f"v1_{self.id}", "status": "in_progress"}
        events: list[Json] = [
            {"event_type": "interaction.created", "interaction": self._interaction("in_progress")},
            {"event_type": "interaction.status_update", **status},
        ]
        if answer.pieces:
            events.append({"event_type": "step.start", "index": 0, "step": self._step(answer)})
        return events

    def delta(self, answer: Answer, piece: str) -> Json:
        kind, field = ("arguments_delta", "arguments") if answer.tool else ("text", "text")
        return {"event_type": "step.delta", "index": 0, "delta": {"type": kind, field: piece}}

    def closing(self, answer: Answer) -> list[Json]:
        events: list[Json] = [{"event_type": "step.stop", "index": 0}] if answer.pieces else []
        return [*events, self._last_word(STATUSES[answer.ending], len(answer.pieces))]

    def trailer(self, answer: Answer) -> bytes:
        return END

    def frame(self, event: Json, index: int) -> bytes:
        mark = {"event_id": str(index)} if self.in_background else {}
        return named_frame(event | mark, "event_type")

    def overload(self, index: int) -> bytes:
        error = self.error(self.overload_status, OVERLOADED)
        return self.frame({"event_type": "error"} | error, index)

    def quiet_error(self, index: int) -> bytes:
        return self.frame(self._last_word("failed", 0), index) + END

    def whole_quiet_error(self) -> Json:
        return self._ended("failed", 0) | {"steps": []}

    def _step(self, answer: Answer) -> Json:
        if not answer.tool:
            return {"type": "model_output"}
        call = {"id": f"fc_{self.id}", "name": answer.tool, "arguments": {}}
        return {"type": "function_call", **call}

    def _interaction(self, status: str) -> Json:
        return {
            "id": f"v1_{self.id}",
            "object": "interaction",
            "model": self.model,
            "status": status,
        }

    def _ended(self, status: str, tokens: int) -> Json:
        usage = {
            "total_input_tokens": self.input_tokens,
            "total_output_tokens": tokens,
            "total_tokens": self.input_tokens + tokens,
        }
        times = {"created": CREATED_AT, "updated": CREATED_AT}
        return self._interaction(status) | times | {"usage": usage}

    def _last_word(self, status: str, tokens: int) -> Json:
        return {"event_type": "interaction.completed", "interaction": self._ended(status, tokens)}
