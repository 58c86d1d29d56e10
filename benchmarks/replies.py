"""The requests that the load sends, and the replies that the provider gives, in each dialect."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lastword.drill.dialects.bedrock import event_frame

MODEL = "gpt-4o-mini"
WORD = "qzx"  # counted on arrival, since a gateway may write the events anew


def _sse(data: dict[str, Any]) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


@dataclass(frozen=True)
class Shape:
    path: str
    opening: bytes
    token: bytes
    closing: bytes
    last_word: bytes
    media_type: bytes = b"text/event-stream"
    frame: Callable[[bytes], bytes] = bytes  # for a token, once its text is final

    def request(self, prompt: str, model: str, **fields: object) -> bytes:
        body: dict[str, Any] = {"model": model, "stream": True}
        if "responses" in self.path:
            body["input"] = prompt
        elif "models" in self.path:
            body = {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}
        elif "converse" in self.path:
            body = {"messages": [{"role": "user", "content": [{"text": prompt}]}]}
        else:
            body["messages"] = [{"role": "user", "content": prompt}]
        return json.dumps(body | fields).encode()


def chat_chunk(delta: dict[str, Any], finish: str | None = None, **more: Any) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    about = {"id": "chatcmpl-" + "b" * 29, "object": "chat.completion.chunk", "created": 1767225600}
    return _sse(
        about | {"model": MODEL, "system_fingerprint": "fp_0b1", "choices": [choice]} | more
    )


def _gemini(text: str, **more: Any) -> bytes:
    candidate = {"content": {"parts": [{"text": text}], "role": "model"}, "index": 0, **more}
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 5, "totalTokenCount": 14}
    return _sse({"candidates": [candidate], "usageMetadata": usage, "modelVersion": MODEL})


def _ollama(text: str, **more: Any) -> bytes:
    message = {"role": "assistant", "content": text}
    line = {"model": MODEL, "created_at": "2026-01-01T00:00:00.000000Z", "message": message}
    return json.dumps(line | {"done": False} | more, separators=(",", ":")).encode() + b"\n"


_BLOCK = {"contentBlockIndex": 0}
_ITEM = {"id": "msg_" + "b" * 48, "type": "message", "role": "assistant", "content": []}
_PLACE = {"item_id": _ITEM["id"], "output_index": 0, "content_index": 0}
_PART = {"type": "output_text", "text": ""}
_USAGE = {"input_tokens": 9, "output_tokens": 5}
_RESPONSE = {"id": "resp_b", "object": "response", "model": MODEL, "output": []}

SHAPES = {
    "openai-chat": Shape(
        "/v1/chat/completions",
        b"",
        chat_chunk({"content": f" {WORD}"}),
        chat_chunk(
            {}, "stop", usage={"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14}
        )
        + b"data: [DONE]\n\n",
        b"[DONE]",
    ),
    "openai-responses": Shape(
        "/v1/responses",
        _sse({"type": "response.created", "response": _RESPONSE})
        + _sse({"type": "response.output_item.added", "output_index": 0, "item": _ITEM})
        + _sse({"type": "response.content_part.added", **_PLACE, "part": _PART}),
        _sse(
            {
                "type": "response.output_text.delta",
                **_PLACE,
                "delta": f" {WORD}",
                "sequence_number": -1,
            }
        ),
        _sse({"type": "response.content_part.done", **_PLACE, "part": _PART})
        + _sse({"type": "response.output_item.done", "output_index": 0, "item": _ITEM})
        + _sse({"type": "response.completed", "response": _RESPONSE | {"usage": _USAGE}}),
        b"response.completed",
    ),
    "anthropic-messages": Shape(
        "/v1/messages",
        _sse({"type": "message_start", "message": {"model": MODEL, "content": [], "usage": _USAGE}})
        + _sse({"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}),
        _sse(
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "text_delta", "text": f" {WORD}"},
            }
        ),
        _sse({"type": "content_block_stop", "index": 0})
        + _sse({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": _USAGE})
        + _sse({"type": "message_stop"}),
        b"message_stop",
    ),
    "gemini": Shape(
        f"/v1beta/models/{MODEL}:streamGenerateContent?alt=sse",
        b"",
        _gemini(f" {WORD}"),
        _gemini("", finishReason="STOP"),
        b"STOP",
    ),
    "ollama": Shape(
        "/api/chat",
        b"",
        _ollama(f" {WORD}"),
        _ollama("", done=True, done_reason="stop", prompt_eval_count=9, eval_count=5),
        b"done_reason",
        b"application/x-ndjson",
    ),
    "bedrock-converse": Shape(
        f"/model/{MODEL}/converse-stream",
        event_frame("messageStart", {"role": "assistant"}),
        json.dumps(_BLOCK | {"delta": {"text": f" {WORD}"}}).encode(),
        event_frame("contentBlockStop", _BLOCK)
        + event_frame("messageStop", {"stopReason": "end_turn"})
        + event_frame("metadata", {"usage": {"inputTokens": 9, "outputTokens": 5}}),
        b"messageStop",
        b"application/vnd.amazon.eventstream",
        lambda token: event_frame("contentBlockDelta", json.loads(token)),
    ),
}


def order(events: int, pause: float = 0, event_bytes: int = 0, prompt_bytes: int = 0) -> str:
    """What the provider is to send. It stands in the prompt, which every gateway passes on."""
    return f"order {events} {pause} {event_bytes};" + "so on " * (prompt_bytes // 6)
