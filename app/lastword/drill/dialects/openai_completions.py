"""OpenAI's Completions, which fills in the middle given a `suffix`, and Mistral's form of that."""

from typing import Any, ClassVar

from msgspec import Struct

from lastword.drill.answers import Answer, OfferedTool
from lastword.drill.dialects.base import CREATED, DONE, DrillRequest, Json, parse
from lastword.drill.dialects.openai import DrillOpenAI

# There are no tools here, so a broken call is text that stops for a tool.
FINISH_REASONS = {
    "stop": "stop",
    "tool": "tool_calls",
    "length": "length",
    "refusal": "content_filter",
}
PROMPT = {"prompt": "Hello", "suffix": "Goodbye"}


class _Body(Struct):
    model: str
    prompt: str | list[Any] | None
    stream: bool | None = None
    stream_options: Json | None = None


class DrillOpenAICompletions(DrillOpenAI):
    path_endings: ClassVar[tuple[str, ...]] = ("/completions",)
    audited_as = "openai-completions"

    def __init__(self, request: DrillRequest) -> None:
        super().__init__(request)
        body = parse(request.body, _Body)
        self.model, self.streamed = body.model, bool(body.stream)
        self._streams_usage = bool((body.stream_options or {}).get("include_usage"))

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        stream = {"stream": True, "stream_options": {"include_usage": True}} if streamed else {}
        return "/v1/completions", {"model": model, **PROMPT, **stream}

    def whole(self, answer: Answer) -> Json:
        return self._completion(answer.text, FINISH_REASONS[answer.ending]) | self._usage(answer)

    def delta(self, answer: Answer, piece: str) -> Json:
        return self._completion(piece)

    def closing(self, answer: Answer) -> list[Json]:
        return [self._completion("", FINISH_REASONS[answer.ending])]

    def trailer(self, answer: Answer) -> bytes:
        if not self._streams_usage:
            return DONE
        return self.frame(self._completion("") | {"choices": []} | self._usage(answer), 0) + DONE

    def quiet_error(self, index: int) -> bytes:
        return self.frame(self.whole_quiet_error(), index) + DONE

    def whole_quiet_error(self) -> Json:
        return self._completion("", "error")

    def _form(self, text: str) -> tuple[str, Json]:
        """The kind of object, and a choice's content."""
        return "text_completion", {"text": text, "logprobs": None}

    def _completion(self, text: str, finish_reason: str | None = None) -> Json:
        kind, content = self._form(text)
        return {
            "id": f"cmpl-{self.id}",
            "object": kind,
            "created": CREATED,
            "model": self.model,
            "choices": [{"index": 0, **content, "finish_reason": finish_reason}],
        }

    def _usage(self, answer: Answer) -> Json:
        usage = {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": len(answer.pieces),
            "total_tokens": self.input_tokens + len(answer.pieces),
        }
        return {"usage": usage}


class DrillMistralFim(DrillOpenAICompletions):
    """Its replies are shaped as chat's, and usage comes unasked with the last word."""

    path_endings = ("/fim/completions",)

    @classmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        return "/v1/fim/completions", {"model": model, **PROMPT, "stream": streamed}

    def opening(self, answer: Answer) -> list[Json]:
        return [self._completion("")]

    def closing(self, answer: Answer) -> list[Json]:
        return [event | self._usage(answer) for event in super().closing(answer)]

    def _form(self, text: str) -> tuple[str, Json]:
        message = {"role": "assistant", "content": text}
        if self.streamed:
            return "chat.completion.chunk", {"delta": message}
        return "chat.completion", {"message": message}
