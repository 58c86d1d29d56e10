"""OpenAI's Responses."""

from msgspec import Struct

from lastword.drill.answers import Answer, OfferedTool
from lastword.drill.dialects.base import (
    CREATED,
    FAILED,
    OVERLOADED,
    DrillRequest,
    Json,
    first_function,
    named_frame,
    parse,
)
from lastword.drill.dialects.openai import DrillOpenAI


class _Body(Struct):
    model: str
    input: str | list[Json] = ""
    stream: bool | None = None
    tools: list[Json] | None = None


class DrillOpenAIResponses(DrillOpenAI):
    path_endings = ("/responses",)
    audited_as = "openai-responses"

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        body = parse(request.body, _Body)
        self.model, self.streamed = body.model, bool(body.stream)
        self._tools = body.tools or []
        items = [] if isinstance(body.input, str) else body.input
        answered = any(item.get("type") == "function_call_output" for item in items[-1:])
        self.tool = None if answered else first_function(body.tools)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        body: Json = {"model": model, "input": "Hello", "stream": streamed}
        if tool:
            function = {"name": tool.name, "parameters": tool.schema, "strict": False}
            body["tools"] = [{"type": "function", **function}]
        return "/v1/responses", body

    def whole(self, answer: Answer) -> Json:
        status = _status(answer)
        response = self._response(status) | {
            "output": [self._item(answer, status)],
            "usage": {
                "input_tokens": self.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": len(answer.pieces),
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self.input_tokens + len(answer.pieces),
            },
        }
        if status == "incomplete":
            return response | {"incomplete_details": {"reason": "max_output_tokens"}}
        return response | {"completed_at": CREATED}

    def opening(self, answer: Answer) -> list[Json]:
        response, item = self._response("in_progress"), self._item(answer, "in_progress")
        events: list[Json] = [
            {"type": "response.created", "response": response},
            {"type": "response.in_progress", "response": response},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
        ]
        if not answer.tool:
            events.append(self._inner(answer, "content_part.added", part=_part(answer, "")))
        return events

    def delta(self, answer: Answer, piece: str) -> Json:
        if answer.tool:
            return self._inner(answer, "function_call_arguments.delta", delta=piece)
        if answer.ending == "refusal":
            return self._inner(answer, "refusal.delta", delta=piece)
        return self._inner(answer, "output_text.delta", delta=piece, logprobs=[])

    def closing(self, answer: Answer) -> list[Json]:
        status, text = _status(answer), answer.text
        if answer.tool:
            kind = "function_call_arguments.done"
            events = [self._inner(answer, kind, name=answer.tool, arguments=text)]
        else:
            events = [
                self._inner(answer, "refusal.done", refusal=text)
                if answer.ending == "refusal"
                else self._inner(answer, "output_text.done", text=text, logprobs=[]),
                self._inner(answer, "content_part.done", part=_part(answer, text)),
            ]
        item = self._item(answer, status)
        return [
            *events,
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": f"response.{status}", "response": self.whole(answer)},
        ]

    def frame(self, event: Json, index: int) -> bytes:
        return named_frame(event | {"sequence_number": index})

    def overload(self, index: int) -> bytes:
        # The SDK's type has the flat fields. The service nests them, and the SDK raises on that.
        error = self.error(self.overload_status, OVERLOADED)["error"]
        event = error | {"type": "error", "error": error}
        return self.frame(event, index) + self.quiet_error(index + 1)

    def quiet_error(self, index: int) -> bytes:
        return self.frame({"type": "response.failed", "response": self.whole_quiet_error()}, index)

    def whole_quiet_error(self) -> Json:
        return self._response("failed") | {"error": {"code": "server_error", "message": FAILED}}

    def _inner(self, answer: Answer, kind: str, **fields: object) -> Json:
        """An event inside the one output item."""
        event = {"type": f"response.{kind}", "item_id": self._item_id(answer), "output_index": 0}
        return event | fields if answer.tool else event | {"content_index": 0} | fields

    def _item_id(self, answer: Answer) -> str:
        return f"fc_{self.id}" if answer.tool else f"msg_{self.id}"

    def _item(self, answer: Answer, status: str) -> Json:
        item: Json = {"id": self._item_id(answer), "status": status}
        just_begun = status == "in_progress"
        if answer.tool:
            return item | {
                "type": "function_call",
                "call_id": f"call_{self.id}",
                "name": answer.tool,
                "arguments": "" if just_begun else answer.text,
            }
        content = [] if just_begun else [_part(answer, answer.text)]
        return item | {"type": "message", "role": "assistant", "content": content}

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": CREATED,
            "status": status,
            "background": False,
            "completed_at": None,
            "error": None,
            "incomplete_details": None,
            "instructions": None,
            "max_output_tokens": None,
            "max_tool_calls": None,
            "model": self.model,
            "output": [],
            "parallel_tool_calls": True,
            "previous_response_id": None,
            "reasoning": {"effort": None, "summary": None},
            "service_tier": "default",
            "store": False,
            "temperature": 1.0,
            "text": {"format": {"type": "text"}, "verbosity": "medium"},
            "tool_choice": "auto",
            "tools": self._tools,
            "top_logprobs": 0,
            "top_p": 1.0,
            "truncation": "disabled",
            "usage": None,
            "user": None,
            "metadata": {},
        }


def _status(answer: Answer) -> str:
    return "incomplete" if answer.ending == "length" else "completed"


def _part(answer: Answer, text: str) -> Json:
    if answer.ending == "refusal":
        return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
