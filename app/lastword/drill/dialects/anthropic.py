"""Anthropic's Messages."""

from typing import Any, ClassVar

from msgspec import Struct

from lastword.drill.answers import Answer, OfferedTool
from lastword.drill.dialects.base import (
    FAILED,
    DrillDialect,
    DrillRequest,
    Json,
    named_frame,
    parse,
    requests_left,
)

STOP_REASONS = {
    "stop": "end_turn",
    "tool": "tool_use",
    "length": "max_tokens",
    "refusal": "refusal",
}
ERROR_TYPES = {
    429: "rate_limit_error",
    500: "api_error",
    503: "api_error",
    529: "overloaded_error",
}


class _Message(Struct):
    content: str | list[Json]


class _Tool(Struct):
    name: str = ""
    # The provider's own tools have none.
    input_schema: Any = None


class _Model(Struct):
    model: str


class _Body(Struct):
    messages: list[_Message]
    stream: bool | None = None
    tools: list[_Tool] | None = None


class DrillAnthropicMessages(DrillDialect):
    path_endings: ClassVar[tuple[str, ...]] = ("/messages",)
    audited_as = "anthropic-messages"
    overload_status = 529
    has_leading_blocks = True
    ping = named_frame({"type": "ping"})

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        body = parse(request.body, _Body)
        self.model, self.streamed = self.model_of(request), bool(body.stream)
        tools = (
            OfferedTool(tool.name, tool.input_schema)
            for tool in body.tools or ()
            if tool.input_schema is not None
        )
        last = body.messages[-1].content if body.messages else ""
        answered = isinstance(last, list) and any(b.get("type") == "tool_result" for b in last)
        self.tool = None if answered else next(tools, None)

    def model_of(self, request: DrillRequest) -> str:
        return parse(request.body, _Model).model

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        messages = [{"role": "user", "content": "Hello"}]
        body: Json = {"model": model, "max_tokens": 1024, "messages": messages, "stream": streamed}
        if tool:
            body["tools"] = [{"name": tool.name, "input_schema": tool.schema}]
        return "/v1/messages", body

    @staticmethod
    def headers(request_id: str, status: int) -> dict[str, str]:
        return {
            "request-id": request_id,
            "anthropic-ratelimit-requests-limit": "10000",
            "anthropic-ratelimit-requests-remaining": requests_left(status),
        }

    @staticmethod
    def error(status: int, message: str) -> Json:
        kind = ERROR_TYPES.get(status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def whole(self, answer: Answer) -> Json:
        # `input` is an object and can't be half written, so a broken call is one that is missing.
        is_empty = answer.is_broken_call or not answer.pieces
        blocks = answer.before if is_empty else (*answer.before, answer)
        content = [self._block(block, filled=True) for block in blocks]
        return self._message(answer.tokens) | {"content": content} | _stop(answer)

    def opening(self, answer: Answer) -> list[Json]:
        events: list[Json] = [{"type": "message_start", "message": self._message(0)}]
        for block in answer.before:
            events += [self._start(block), *self.deltas(block), *self._end(block)]
        return [*events, self._start(answer), {"type": "ping"}] if answer.pieces else events

    def delta(self, answer: Answer, piece: str) -> Json:
        if answer.tool:
            return _block_event(
                answer, "delta", delta={"type": "input_json_delta", "partial_json": piece}
            )
        return _delta(answer, "thinking" if answer.is_thought else "text", piece)

    def closing(self, answer: Answer) -> list[Json]:
        events = self._end(answer) if answer.pieces else []
        usage = self._usage(answer.tokens)
        return [
            *events,
            {"type": "message_delta", "delta": _stop(answer), "usage": usage},
            {"type": "message_stop"},
        ]

    def frame(self, event: Json, index: int) -> bytes:
        return named_frame(event)

    def quiet_error(self, index: int) -> bytes:
        # With no `event:` line, as some gateways send it.
        return super().frame(self.whole_quiet_error(), index)

    def whole_quiet_error(self) -> Json:
        return self.error(500, FAILED)

    def _start(self, block: Answer) -> Json:
        return _block_event(block, "start", content_block=self._block(block, filled=False))

    def _end(self, block: Answer) -> list[Json]:
        stop = _block_event(block, "stop")
        return [_delta(block, "signature", self.signature()), stop] if block.is_thought else [stop]

    def _block(self, answer: Answer, filled: bool) -> Json:
        if answer.is_thought:
            text, signature = (answer.text, self.signature()) if filled else ("", "")
            return {"type": "thinking", "thinking": text, "signature": signature}
        if not answer.tool:
            return {"type": "text", "text": answer.text if filled else ""}
        return {
            "type": "tool_use",
            "id": f"toolu_{self.id}",
            "name": answer.tool,
            "input": answer.arguments if filled else {},
            "caller": {"type": "direct"},
        }

    def _message(self, output_tokens: int) -> Json:
        cache = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
        usage = self._usage(output_tokens) | {"cache_creation": cache, "service_tier": "standard"}
        return {
            "model": self.model,
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "stop_details": None,
            "usage": usage,
        }

    def _usage(self, output_tokens: int) -> Json:
        return {
            "input_tokens": self.input_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            "output_tokens": output_tokens,
        }


def _block_event(block: Answer, phase: str, **fields: Json) -> Json:
    return {"type": f"content_block_{phase}", "index": block.index, **fields}


def _delta(block: Answer, field: str, text: str) -> Json:
    return _block_event(block, "delta", delta={"type": f"{field}_delta", field: text})


def _stop(answer: Answer) -> Json:
    details = {"type": "refusal"} if answer.ending == "refusal" else None
    reason = STOP_REASONS[answer.ending]
    return {"stop_reason": reason, "stop_sequence": None, "stop_details": details}
