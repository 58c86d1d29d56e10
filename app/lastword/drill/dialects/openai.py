"""What OpenAI's dialects share. Ollama and Cohere take chat's messages and tools too."""

from typing import Any

from msgspec import Struct

from lastword.drill.answers import OfferedTool
from lastword.drill.dialects.base import DrillDialect, Json, requests_left

ERRORS = {
    429: ("rate_limit_error", "rate_limit_exceeded"),
    500: ("server_error", "server_error"),
    503: ("service_unavailable_error", "server_is_overloaded"),
}


class DrillOpenAI(DrillDialect):
    @staticmethod
    def headers(request_id: str, status: int) -> dict[str, str]:
        return {
            "x-request-id": request_id,
            "x-ratelimit-limit-requests": "10000",
            "x-ratelimit-remaining-requests": requests_left(status),
            "x-ratelimit-reset-requests": "1s",
        }

    @staticmethod
    def error(status: int, message: str) -> Json:
        kind, code = ERRORS.get(status, ("invalid_request_error", None))
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class _Function(Struct):
    name: str
    parameters: Any = None


class ChatTool(Struct):
    function: _Function | None = None


def tool_to_call(tools: list[ChatTool] | None, messages: list[Json]) -> OfferedTool | None:
    function = next((tool.function for tool in tools or () if tool.function), None)
    answered = bool(messages) and messages[-1].get("role") == "tool"
    return OfferedTool(function.name, function.parameters) if function and not answered else None


def chat_example(model: str, tool: OfferedTool | None) -> Json:
    body: Json = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
    if tool:
        function = {"name": tool.name, "parameters": tool.schema}
        body["tools"] = [{"type": "function", "function": function}]
    return body
