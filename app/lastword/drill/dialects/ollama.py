"""Ollama's own `/api/chat` and `/api/generate`. A stream is JSON lines, and is the default."""

from abc import abstractmethod

from msgspec import Struct

from lastword.drill.answers import Answer, OfferedTool
from lastword.drill.dialects.base import CREATED_AT, DrillDialect, DrillRequest, Json, encode, parse
from lastword.drill.dialects.openai import ChatTool, chat_example, tool_to_call
from lastword.drill.faults import OUTCOMES, Fault

BROKEN_CALL = {"error": "error parsing tool call: unexpected end of JSON input"}


class _Body(Struct):
    model: str
    stream: bool | None = None
    messages: list[Json] = []
    tools: list[ChatTool] | None = None


class _Ollama(DrillDialect):
    audited_as = "ollama"
    has_leading_blocks = True
    # It has no word for a refusal, reports broken arguments itself, and has one quiet failure:
    # an ending that says `done: false`.
    outcomes = OUTCOMES | {
        Fault.REFUSAL: "completed",
        Fault.BAD_ARGUMENTS: "error",
        Fault.QUIET_ERROR: "transport_closed",
    }
    stream_type = "application/x-ndjson"
    # Its SDK raises on a blank line.
    ping = b" "

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        self._body = parse(request.body, _Body)
        self.model, self.streamed = self._body.model, self._body.stream is not False

    @staticmethod
    def error(status: int, message: str) -> Json:
        return {"error": message}

    def whole(self, answer: Answer) -> Json:
        text = "".join(block.text for block in answer.before if not block.is_thought)
        thought = "".join(block.text for block in answer.before if block.is_thought)
        beside = self._calls(answer) | ({"thinking": thought} if thought else {})
        return self._last_line(answer, text + "".join(self.pieces(answer)), beside)

    def whole_status(self, answer: Answer) -> int:
        return 500 if _is_rejected(answer) else 200

    def opening(self, answer: Answer) -> list[Json]:
        calls = self._calls(answer)
        leading = [event for block in answer.before for event in self.deltas(block)]
        return [*leading, self._line("", calls)] if calls else leading

    def pieces(self, answer: Answer) -> list[str]:
        return [] if answer.tool else answer.pieces

    def delta(self, answer: Answer, piece: str) -> Json:
        return self._line("", {"thinking": piece}) if answer.is_thought else self._line(piece, {})

    def closing(self, answer: Answer) -> list[Json]:
        return [self._last_line(answer, "", {})]

    def frame(self, event: Json, index: int) -> bytes:
        return encode(event) + b"\n"

    def quiet_error(self, index: int) -> bytes:
        return self.frame(self.whole_quiet_error(), index)

    def whole_quiet_error(self) -> Json:
        return self._line("", {}) | {"model": "", "created_at": "0001-01-01T00:00:00Z"}

    @abstractmethod
    def _content(self, text: str, beside: Json) -> Json: ...

    def _calls(self, answer: Answer) -> Json:
        """A call comes whole, or not at all."""
        if not answer.tool or answer.is_broken_call:
            return {}
        function = {"index": 0, "name": answer.tool, "arguments": answer.arguments}
        return {"tool_calls": [{"id": f"call_{self.id}", "function": function}]}

    def _line(self, text: str, beside: Json) -> Json:
        content = self._content(text, beside)
        return {"model": self.model, "created_at": CREATED_AT, **content, "done": False}

    def _last_line(self, answer: Answer, text: str, beside: Json) -> Json:
        if _is_rejected(answer):
            return BROKEN_CALL
        return self._line(text, beside) | {
            "done": True,
            "done_reason": "length" if answer.ending == "length" else "stop",
            "total_duration": 1_000_000,
            "prompt_eval_count": self.input_tokens,
            "eval_count": answer.tokens,
        }


class DrillOllamaChat(_Ollama):
    path_endings = ("/api/chat",)

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        self.tool = tool_to_call(self._body.tools, self._body.messages)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        return "/api/chat", chat_example(model, tool) | {"stream": streamed}

    def _content(self, text: str, beside: Json) -> Json:
        return {"message": {"role": "assistant", "content": text, **beside}}


class DrillOllamaGenerate(_Ollama):
    path_endings = ("/api/generate",)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        return "/api/generate", {"model": model, "prompt": "Hello", "stream": streamed}

    def _content(self, text: str, beside: Json) -> Json:
        return {"response": text, **beside}


def _is_rejected(answer: Answer) -> bool:
    return answer.ending == "tool" and answer.is_broken_call
