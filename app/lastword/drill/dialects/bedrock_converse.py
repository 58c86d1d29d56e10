"""Bedrock's Converse and ConverseStream. An event is written here as `{its type: its payload}`."""

from msgspec import Struct, field

from lastword.drill.answers import NOTHING, Answer, OfferedTool
from lastword.drill.dialects.base import DrillRequest, Json, parse
from lastword.drill.dialects.bedrock import DrillBedrock, event_frame, model_in, model_path

STOP_REASONS = {
    "stop": "end_turn",
    "tool": "tool_use",
    "length": "max_tokens",
    "refusal": "content_filtered",
}
FAILURE = {"stopReason": "malformed_model_output"}
BLOCK = {"contentBlockIndex": 0}


class _Message(Struct):
    content: list[Json]


class _Specification(Struct, rename="camel"):
    name: str
    input_schema: Json = {}


class _Tool(Struct, rename="camel"):
    tool_spec: _Specification | None = None


class _Tools(Struct):
    tools: list[_Tool] = []


class _Body(Struct, rename="camel"):
    messages: list[_Message]
    tool_config: _Tools = field(default_factory=_Tools)


class DrillBedrockConverse(DrillBedrock):
    path_endings = ("/model/*/converse", "/model/*/converse-stream")
    audited_as = "bedrock-converse"

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        body = parse(request.body, _Body)
        self.model, self.streamed = model_in(request.path), request.path.endswith("-stream")
        tools = (
            OfferedTool(tool.tool_spec.name, tool.tool_spec.input_schema.get("json"))
            for tool in body.tool_config.tools
            if tool.tool_spec
        )
        answered = any("toolResult" in b for last in body.messages[-1:] for b in last.content)
        self.tool = None if answered else next(tools, None)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        body: Json = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
        if tool:
            specification = {"name": tool.name, "inputSchema": {"json": tool.schema}}
            body["toolConfig"] = {"tools": [{"toolSpec": specification}]}
        return model_path(model, "converse-stream" if streamed else "converse"), body

    def whole(self, answer: Answer) -> Json:
        # `input` is an object and can't be half written, so a broken call is one that is missing.
        content: list[Json]
        if answer.is_broken_call or not answer.pieces:
            content = []
        elif answer.tool:
            content = [{"toolUse": self._call(answer) | {"input": answer.arguments}}]
        else:
            content = [{"text": answer.text}]
        output = {"message": {"role": "assistant", "content": content}}
        return {"output": output, "stopReason": STOP_REASONS[answer.ending]} | self._usage(answer)

    def opening(self, answer: Answer) -> list[Json]:
        events: list[Json] = [{"messageStart": {"role": "assistant"}}]
        if answer.tool:  # text is not announced
            events.append({"contentBlockStart": BLOCK | {"start": {"toolUse": self._call(answer)}}})
        return events

    def delta(self, answer: Answer, piece: str) -> Json:
        delta = {"toolUse": {"input": piece}} if answer.tool else {"text": piece}
        return {"contentBlockDelta": BLOCK | {"delta": delta}}

    def closing(self, answer: Answer) -> list[Json]:
        events: list[Json] = [{"contentBlockStop": BLOCK}] if answer.pieces else []
        return [*events, {"messageStop": {"stopReason": STOP_REASONS[answer.ending]}}]

    def trailer(self, answer: Answer) -> bytes:
        return event_frame("metadata", self._usage(answer))

    def frame(self, event: Json, index: int) -> bytes:
        ((name, payload),) = event.items()
        return event_frame(name, payload)

    def quiet_error(self, index: int) -> bytes:
        return event_frame("messageStop", FAILURE) + self.trailer(NOTHING)

    def whole_quiet_error(self) -> Json:
        return self.whole(NOTHING) | FAILURE

    def _call(self, answer: Answer) -> Json:
        return {"toolUseId": f"tooluse_{self.id}", "name": answer.tool}

    def _usage(self, answer: Answer) -> Json:
        usage = {
            "inputTokens": self.input_tokens,
            "outputTokens": len(answer.pieces),
            "totalTokens": self.input_tokens + len(answer.pieces),
        }
        return {"usage": usage, "metrics": {"latencyMs": 1}}
