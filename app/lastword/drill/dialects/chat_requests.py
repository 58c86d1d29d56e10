"""Messages and tools in the form of OpenAI's chat, which Ollama and Cohere take too."""

from typing import Any

from msgspec import Struct

from lastword.drill.answers import OfferedTool
from lastword.drill.dialects.base import Json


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
