"""Cohere's `/v2/chat`."""

from msgspec import Struct

from lastword.drill.answers import NOTHING, Answer, OfferedTool
from lastword.drill.dialects.base import (
    DONE,
    FAILED,
    OVERLOADED,
    DrillDialect,
    DrillRequest,
    Json,
    named_frame,
    parse,
)
from lastword.drill.dialects.openai import ChatTool, chat_example, tool_to_call
from lastword.drill.faults import OUTCOMES, Fault

FINISH_REASONS = {
    "stop": "COMPLETE",
    "tool": "TOOL_CALL",
    "length": "MAX_TOKENS",
    "refusal": "COMPLETE",
}


class _Body(Struct):
    model: str
    messages: list[Json]
    stream: bool | None = None
    tools: list[ChatTool] | None = None


class DrillCohereChat(DrillDialect):
    path_endings = ("/v2/chat",)
    audited_as = "cohere-chat"
    # It has no finish reason for a refusal.
    outcomes = OUTCOMES | {Fault.REFUSAL: "completed"}

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        body = parse(request.body, _Body)
        self.model, self.streamed = body.model, bool(body.stream)
        self.tool = tool_to_call(body.tools, body.messages)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        return "/v2/chat", chat_example(model, tool) | {"stream": streamed}

    @staticmethod
    def error(status: int, message: str) -> Json:
        return {"message": message}

    def whole(self, answer: Answer) -> Json:
        field, unit = self._unit(answer, answer.text)
        message = {"role": "assistant", field: [unit] if answer.pieces else []}
        return {"id": self.id, "message": message} | self._ending(answer)

    def opening(self, answer: Answer) -> list[Json]:
        message = {"role": "assistant", "content": [], "tool_plan": "", "tool_calls": []}
        start: Json = {"type": "message-start", "id": self.id, "delta": {"message": message}}
        if not answer.pieces:
            return [start]
        field, unit = self._unit(answer, "")
        return [start, _unit_event(answer, "start") | {"delta": {"message": {field: unit}}}]

    def delta(self, answer: Answer, piece: str) -> Json:
        call = {"tool_calls": {"function": {"arguments": piece}}}
        message = call if answer.tool else {"content": {"text": piece}}
        return _unit_event(answer, "delta") | {"delta": {"message": message}}

    def closing(self, answer: Answer) -> list[Json]:
        events = [_unit_event(answer, "end")] if answer.pieces else []
        return [*events, {"type": "message-end", "delta": self._ending(answer)}]

    def trailer(self, answer: Answer) -> bytes:
        return DONE

    def frame(self, event: Json, index: int) -> bytes:
        return named_frame(event)

    def overload(self, index: int) -> bytes:
        return _failure(OVERLOADED)

    def quiet_error(self, index: int) -> bytes:
        return _failure(FAILED)

    def whole_quiet_error(self) -> Json:
        return self.whole(NOTHING) | {"finish_reason": "ERROR"}

    def _unit(self, answer: Answer, text: str) -> tuple[str, Json]:
        """A call or a piece of content, and the field of the message that holds it."""
        if not answer.tool:
            return "content", {"type": "text", "text": text}
        function = {"name": answer.tool, "arguments": text}
        return "tool_calls", {"id": f"call_{self.id}", "type": "function", "function": function}

    def _ending(self, answer: Answer) -> Json:
        tokens = {"input_tokens": self.input_tokens, "output_tokens": len(answer.pieces)}
        usage = {"billed_units": tokens, "tokens": tokens}
        return {"finish_reason": FINISH_REASONS[answer.ending], "usage": usage}


def _unit_event(answer: Answer, phase: str) -> Json:
    return {"type": f"{'tool-call' if answer.tool else 'content'}-{phase}", "index": 0}


def _failure(message: str) -> bytes:
    """Cohere has no error event: every failure is a finish reason."""
    delta = {"finish_reason": "ERROR", "error": message}
    return named_frame({"type": "message-end", "delta": delta}) + DONE
