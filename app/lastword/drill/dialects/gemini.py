"""Google's Gemini. A stream is SSE with `alt=sse`, and otherwise one JSON array."""

from typing import Any
from urllib.parse import parse_qs

from msgspec import Struct
from msgspec.json import format as indent

from lastword.drill.answers import Answer, OfferedTool
from lastword.drill.dialects.base import OVERLOADED, DrillDialect, DrillRequest, Json, encode, parse
from lastword.drill.faults import OUTCOMES, Fault

FINISH_REASONS = {"stop": "STOP", "tool": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
STATUSES = {429: "RESOURCE_EXHAUSTED", 500: "INTERNAL", 503: "UNAVAILABLE"}
NO_TEXT: Json = {"text": ""}


class _Content(Struct):
    parts: list[Json] | Json = []


class _Function(Struct):
    name: str
    parameters: Any = None
    parametersJsonSchema: Any = None
    parameters_json_schema: Any = None


class _Tool(Struct):
    # The API takes both spellings of every field, and its SDKs send both.
    functionDeclarations: list[_Function] = []
    function_declarations: list[_Function] = []


class _Body(Struct):
    contents: list[_Content] | _Content
    tools: list[_Tool] | None = None


class DrillGemini(DrillDialect):
    path_endings = (":streamGenerateContent", ":generateContent")
    audited_as = "gemini"
    has_leading_blocks = True
    # Gemini never sends broken arguments: it reports that the model wrote them.
    outcomes = OUTCOMES | {Fault.BAD_ARGUMENTS: "error"}
    # Google's Python SDK raises on an SSE comment.
    ping = b"\n"

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        body = parse(request.body, _Body)
        resource, _, method = request.path.rpartition(":")
        self.model, self.streamed = resource.rpartition("/")[2], method == "streamGenerateContent"
        self._array = parse_qs(request.query).get("alt") != ["sse"]
        if self._array:
            self.stream_type = "application/json"
        tools = (
            OfferedTool(f.name, f.parameters or f.parametersJsonSchema or f.parameters_json_schema)
            for tool in body.tools or ()
            for f in tool.functionDeclarations + tool.function_declarations
        )
        answered = any(
            "functionResponse" in part or "function_response" in part
            for content in _listed(body.contents)[-1:]
            for part in _listed(content.parts)
        )
        self.tool = None if answered else next(tools, None)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        body: Json = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
        if tool:
            function = {"name": tool.name, "parametersJsonSchema": tool.schema}
            body["tools"] = [{"functionDeclarations": [function]}]
        method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
        return f"/v1beta/models/{model}:{method}", body

    @staticmethod
    def error(status: int, message: str) -> Json:
        name = STATUSES.get(status, "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}

    def whole(self, answer: Answer) -> Json:
        part = (_call(answer) or NO_TEXT) if answer.tool else {"text": answer.text}
        parts = [*(_text(block, block.text) for block in answer.before), self._signed(answer, part)]
        return self._response(parts, _finish_reason(answer), answer.tokens)

    def opening(self, answer: Answer) -> list[Json]:
        call = _call(answer)
        leading = [event for block in answer.before for event in self.deltas(block)]
        return [*leading, self._response([self._signed(answer, call)])] if call else leading

    def pieces(self, answer: Answer) -> list[str]:
        return [] if answer.tool else answer.pieces

    def delta(self, answer: Answer, piece: str) -> Json:
        return self._response([_text(answer, piece)])

    def closing(self, answer: Answer) -> list[Json]:
        part = NO_TEXT if answer.tool else self._signed(answer, NO_TEXT)
        return [self._response([part], _finish_reason(answer), answer.tokens)]

    def trailer(self, answer: Answer) -> bytes:
        return self._end()

    def frame(self, event: Json, index: int) -> bytes:
        if self._array:
            return (b",\r\n" if index else b"[") + indent(encode(event))
        return b"data: %s\r\n\r\n" % encode(event)

    def overload(self, index: int) -> bytes:
        error = self.error(self.overload_status, OVERLOADED)
        if self._array:
            return self.frame(error, index) + self._end()
        # In the midst of SSE, Gemini sends an error as bare JSON.
        return indent(encode(error)) + b"\n"

    def quiet_error(self, index: int) -> bytes:
        return self.frame(self.whole_quiet_error(), index) + self._end()

    def whole_quiet_error(self) -> Json:
        return self._response([NO_TEXT], "MALFORMED_RESPONSE")

    def _end(self) -> bytes:
        return b"\n]" if self._array else b""

    def _signed(self, answer: Answer, part: Json) -> Json:
        """Gemini signs its thoughts on the call, or else on the last part."""
        has_thought = any(block.is_thought for block in answer.before)
        return part | {"thoughtSignature": self.signature()} if has_thought else part

    def _response(
        self, parts: list[Json], finish_reason: str | None = None, tokens: int = 0
    ) -> Json:
        candidate: Json = {"content": {"parts": parts, "role": "model"}, "index": 0}
        usage = {
            "promptTokenCount": self.input_tokens,
            "totalTokenCount": self.input_tokens + tokens,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": self.input_tokens}],
        }
        if finish_reason:
            candidate["finishReason"] = finish_reason
            usage["candidatesTokenCount"] = tokens
        return {
            "candidates": [candidate],
            "usageMetadata": usage,
            "modelVersion": self.model,
            "responseId": self.id,
        }


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(block: Answer, text: str) -> Json:
    return {"text": text, "thought": True} if block.is_thought else {"text": text}


def _call(answer: Answer) -> Json | None:
    """A function call comes whole, or not at all."""
    if not answer.tool or (arguments := answer.arguments) is None:
        return None
    return {"functionCall": {"name": answer.tool, "args": arguments}}


def _finish_reason(answer: Answer) -> str:
    if answer.ending == "tool" and answer.arguments is None:
        return "MALFORMED_FUNCTION_CALL"
    return FINISH_REASONS[answer.ending]
