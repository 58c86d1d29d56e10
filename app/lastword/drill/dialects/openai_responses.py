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
    background: bool | None = None
    tools: list[Json] | None = None


class DrillOpenAIResponses(DrillOpenAI):
    path_endings = ("/responses",)
    audited_as = "openai-responses"
    has_leading_blocks = True
    cursor = "starting_after"

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        body = parse(request.body, _Body)
        self.model, self.streamed = body.model, bool(body.stream)
        self.in_background = bool(body.background)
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
            "output": [self._item(block, _status(block)) for block in (*answer.before, answer)],
            "usage": {
                "input_tokens": self.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": answer.tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self.input_tokens + answer.tokens,
            },
        }
        if status == "incomplete":
            return response | {"incomplete_details": {"reason": "max_output_tokens"}}
        return response | {"completed_at": CREATED}

    def opening(self, answer: Answer) -> list[Json]:
        response = self._response("in_progress")
        events: list[Json] = [
            {"type": "response.created", "response": response},
            {"type": "response.in_progress", "response": response},
        ]
        for block in answer.before:
            events += [*self._start(block), *self.deltas(block), *self._end(block)]
        return events + self._start(answer)

    def delta(self, answer: Answer, piece: str) -> Json:
        if answer.tool:
            return self._inner(answer, "function_call_arguments.delta", delta=piece)
        if answer.is_thought:
            return self._inner(answer, "reasoning_summary_text.delta", delta=piece)
        if answer.ending == "refusal":
            return self._inner(answer, "refusal.delta", delta=piece)
        return self._inner(answer, "output_text.delta", delta=piece, logprobs=[])

    def closing(self, answer: Answer) -> list[Json]:
        last_word = {"type": f"response.{_status(answer)}", "response": self.whole(answer)}
        return [*self._end(answer), last_word]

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

    def _start(self, block: Answer) -> list[Json]:
        added = self._item_event(block, "added", "in_progress")
        return [added] if block.tool else [added, self._part_event(block, "added", "")]

    def _end(self, block: Answer) -> list[Json]:
        text, done = block.text, self._item_event(block, "done", _status(block))
        if block.tool:
            kind = "function_call_arguments.done"
            return [self._inner(block, kind, name=block.tool, arguments=text), done]
        if block.is_thought:
            said = self._inner(block, "reasoning_summary_text.done", text=text)
        elif block.ending == "refusal":
            said = self._inner(block, "refusal.done", refusal=text)
        else:
            said = self._inner(block, "output_text.done", text=text, logprobs=[])
        return [said, self._part_event(block, "done", text), done]

    def _item_event(self, block: Answer, phase: str, status: str) -> Json:
        item = self._item(block, status)
        return {"type": f"response.output_item.{phase}", "output_index": block.index, "item": item}

    def _part_event(self, block: Answer, phase: str, text: str) -> Json:
        kind = "reasoning_summary_part" if block.is_thought else "content_part"
        return self._inner(block, f"{kind}.{phase}", part=_part(block, text))

    def _inner(self, block: Answer, kind: str, **fields: object) -> Json:
        """An event inside an output item."""
        place: Json = {"item_id": self._item_id(block), "output_index": block.index}
        if not block.tool:
            place["summary_index" if block.is_thought else "content_index"] = 0
        return {"type": f"response.{kind}", **place, **fields}

    def _item_id(self, answer: Answer) -> str:
        if answer.is_thought:
            return f"rs_{self.id}"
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
        if answer.is_thought:
            secret = None if just_begun else self.signature()
            return item | {"type": "reasoning", "summary": content, "encrypted_content": secret}
        return item | {"type": "message", "role": "assistant", "content": content}

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": CREATED,
            "status": status,
            "background": self.in_background,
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
            "store": self.in_background,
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
    if answer.is_thought:
        return {"type": "summary_text", "text": text}
    if answer.ending == "refusal":
        return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
