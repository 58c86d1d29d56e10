"""OpenAI's Chat Completions."""

from msgspec import Struct

from lastword.drill.answers import NOTHING, Answer, OfferedTool
from lastword.drill.dialects.base import CREATED, DONE, DrillRequest, Json, parse
from lastword.drill.dialects.openai import ChatTool, DrillOpenAI, chat_example, tool_to_call

FINISH_REASONS = {"stop": "stop", "tool": "tool_calls", "length": "length", "refusal": "stop"}


class _Body(Struct):
    model: str
    messages: list[Json]
    stream: bool | None = None
    stream_options: Json | None = None
    tools: list[ChatTool] | None = None


class DrillOpenAIChat(DrillOpenAI):
    path_endings = ("/chat/completions",)
    audited_as = "openai-chat"
    has_leading_blocks = True

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        body = parse(request.body, _Body)
        self.model, self.streamed = body.model, bool(body.stream)
        self._streams_usage = bool((body.stream_options or {}).get("include_usage"))
        self.tool = tool_to_call(body.tools, body.messages)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        body = chat_example(model, tool)
        if streamed:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return "/v1/chat/completions", body

    def whole(self, answer: Answer) -> Json:
        message: Json = self._message(answer, answer.text) | {"annotations": []}
        message |= {_text_field(block): block.text for block in answer.before}
        return self._completion(answer, message, FINISH_REASONS[answer.ending])

    def opening(self, answer: Answer) -> list[Json]:
        start = self._message(answer, "", index=0)
        if not answer.before:
            return [self._chunk(start)]
        call = [self._chunk({"tool_calls": start.pop("tool_calls")})] if answer.tool else []
        leading = [event for block in answer.before for event in self.deltas(block)]
        return [self._chunk(start), *leading, *call]

    def delta(self, answer: Answer, piece: str) -> Json:
        if answer.tool:
            return self._chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
        return self._chunk({_text_field(answer): piece})

    def closing(self, answer: Answer) -> list[Json]:
        return [self._chunk({}, FINISH_REASONS[answer.ending])]

    def trailer(self, answer: Answer) -> bytes:
        if not self._streams_usage:
            return DONE
        return self.frame(self._chunk({}) | {"choices": [], "usage": self._usage(answer)}, 0) + DONE

    def quiet_error(self, index: int) -> bytes:
        return self.frame(self._chunk({}, "error"), index) + DONE

    def whole_quiet_error(self) -> Json:
        return self._completion(NOTHING, self._message(NOTHING, ""), "error")

    def _message(self, answer: Answer, text: str, **call_fields: int) -> Json:
        message: Json = {"role": "assistant", "content": None, "refusal": None}
        if not answer.tool:
            return message | {_text_field(answer): text}
        function = {"name": answer.tool, "arguments": text}
        call = {**call_fields, "id": f"call_{self.id}", "type": "function", "function": function}
        return message | {"tool_calls": [call]}

    def _completion(self, answer: Answer, message: Json, finish_reason: str) -> Json:
        envelope = self._envelope("chat.completion", {"message": message}, finish_reason)
        return envelope | {"usage": self._usage(answer)}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        envelope = self._envelope("chat.completion.chunk", {"delta": delta}, finish_reason)
        return envelope | {"usage": None} if self._streams_usage else envelope

    def _envelope(self, kind: str, choice: Json, finish_reason: str | None) -> Json:
        return {
            "id": f"chatcmpl-{self.id}",
            "object": kind,
            "created": CREATED,
            "model": self.model,
            "service_tier": "default",
            "system_fingerprint": "fp_drill",
            "choices": [{"index": 0, **choice, "logprobs": None, "finish_reason": finish_reason}],
        }

    def _usage(self, answer: Answer) -> Json:
        return {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": answer.tokens,
            "total_tokens": self.input_tokens + answer.tokens,
            "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
            "completion_tokens_details": {
                "reasoning_tokens": 0,
                "audio_tokens": 0,
                "accepted_prediction_tokens": 0,
                "rejected_prediction_tokens": 0,
            },
        }


def _text_field(answer: Answer) -> str:
    if answer.is_thought:
        return "reasoning_content"
    return "refusal" if answer.ending == "refusal" else "content"
