"""A turn as one completion: the text of all its rounds, and the calls that its client is to run."""

import json
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import Citation, is_web_url, text_of
from lastword_harness.frontends.base import WITHDRAWN, Encoder, dump, sse

Delta: TypeAlias = dict[str, Any]
_FINISH_REASONS: dict[Outcome | None, str] = {
    Outcome.COMPLETED: "stop",
    Outcome.TOOL_USE: "tool_calls",
    Outcome.REFUSAL: "content_filter",
}
_TEXT, _THINKING = "content", "reasoning_content"


class OpenAiReply(Encoder):
    """`is_typed` means that the content is to be JSON, and so nothing else may come before it."""

    def __init__(self, model: str, created: int, is_typed: bool, has_usage: bool) -> None:
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": created, "model": model}
        self._is_typed = is_typed
        self._has_usage = has_usage
        self._lengths = {_TEXT: 0, _THINKING: 0}
        self._drafts: dict[str, int] = {}  # where each of this round's began
        self._calls: dict[str, events.ToolUse] = {}
        self._annotations: list[dict[str, Any]] = []

    def start(self) -> bytes:
        return sse([self._chunk({"role": "assistant", _TEXT: ""})])

    def encode(self, id: int, event: events.Event) -> bytes:
        if isinstance(event, events.Error):  # on this the SDKs raise
            return sse([error_body(event)])
        chunks = [self._chunk(delta) for delta in self._deltas(event)]
        if not isinstance(event, events.Done):
            return sse(chunks)
        chunks.append(self._chunk({}, _finish_reason(event)) | _left_out(event))
        if self._has_usage:
            chunks.append(self._chunk({}) | {"choices": [], "usage": _usage(event.usage)})
        return sse(chunks) + b"data: [DONE]\n\n"

    def whole(self, turn: Iterable[events.Event], done: events.Done) -> dict[str, Any]:
        """`turn` has no drafts, so none is withdrawn."""
        message: Delta = {"role": "assistant", _TEXT: "", "refusal": None}
        for delta in (delta for event in (*turn, done) for delta in self._deltas(event)):
            for key, value in delta.items():
                message[key] = message[key] + value if key in message else value
        for call in message.get("tool_calls", ()):
            del call["index"]
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(done)}
        choices = [choice | {"logprobs": None}]
        rest = {"usage": _usage(done.usage), **_left_out(done)}
        return {**self._head, "object": "chat.completion", "choices": choices, **rest}

    def _chunk(self, delta: Delta, finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}

    def _deltas(self, event: events.Event) -> Iterator[Delta]:
        match event:
            case events.Text(text):
                yield from self._say(_TEXT, text)
            case events.Thinking(text):
                yield from self._say(_THINKING, text)
            case events.Discard():
                if _THINKING in self._drafts:  # its text has not been withdrawn: see `one_answer`
                    yield from self._say(_THINKING, WITHDRAWN.rstrip())
                    del self._drafts[_THINKING]
            case events.Round():
                yield from self._keep(event)
            case events.ToolUse(id):
                self._calls[id] = event
            case events.ToolResult(id):
                self._calls.pop(id, None)
            case events.Done():
                yield from self._finish(event)

    def _say(self, key: str, text: str) -> Iterator[Delta]:
        if not text or (key == _TEXT and self._is_typed):
            return
        if key not in self._drafts:
            gap = "\n\n" if self._lengths[key] else ""
            self._drafts[key], text = self._lengths[key] + len(gap), gap + text
        self._lengths[key] += len(text)
        yield {key: text}

    def _keep(self, round: events.Round) -> Iterator[Delta]:
        for key, text in ((_THINKING, round.thinking), (_TEXT, text_of(round.parts))):
            if key not in self._drafts:  # it came in no deltas
                yield from self._say(key, text)
        if (start := self._drafts.get(_TEXT)) is not None:
            pages = (source for source in round.sources if is_web_url(source.get("url", "")))
            self._annotations += (_citation(page, start) for page in pages)
        self._drafts = {}

    def _finish(self, done: events.Done) -> Iterator[Delta]:
        if self._is_typed and done.outcome is not Outcome.TOOL_USE:
            is_whole = done.outcome is Outcome.COMPLETED
            yield {_TEXT: json.dumps(done.output, ensure_ascii=False) if is_whole else done.text}
        if self._annotations:
            yield {"annotations": self._annotations}
        if done.outcome is Outcome.TOOL_USE:
            yield {"tool_calls": [_call(*pair) for pair in enumerate(self._calls.values())]}


def error_body(error: events.Error) -> dict[str, Any]:
    code = str(error.outcome or Outcome.ERROR)
    return {"error": {"message": f"Lastword: {error.message}", "type": "api_error", "code": code}}


def _finish_reason(done: events.Done) -> str:
    return _FINISH_REASONS.get(done.outcome, "length")


def _left_out(done: events.Done) -> dict[str, Any]:
    return {"lastword_left_out": done.left_out} if done.left_out else {}


def _call(index: int, use: events.ToolUse) -> dict[str, Any]:
    function = {"name": use.name, "arguments": dump(use.input).decode()}
    return {"index": index, "id": use.id, "type": "function", "function": function}


def _citation(source: Citation, offset: int) -> dict[str, Any]:
    start, end = offset + source.get("start", 0), offset + source.get("end", 0)
    cited = {"url": source["url"], "title": source.get("title", "")}
    return {
        "type": "url_citation",
        "url_citation": {**cited, "start_index": start, "end_index": end},
    }


def _usage(tokens: events.Usage) -> dict[str, Any]:
    cached = {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write}
    return {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details": cached,
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
    }
