"""OpenAI's Completions, which fill-in-the-middle uses too: chat's rules, with bare text.

Mistral answers `/fim/completions` in chat's own shape, which is read as well.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from lastword_auditor.dialects.base import Kind, Wire
from lastword_auditor.dialects.openai_chat import ChatChunk, ChatDelta, ChatTracker, WireChoice
from lastword_auditor.dialects.openai_common import OpenAIDialect
from lastword_auditor.requests import RequestInfo, request_fields
from lastword_auditor.values import dig

_ONE_PROMPT = re.compile(rb'\s*(?:"|\[\s*\d)')  # text, or its tokens


class TextChoice(WireChoice):
    text: Any = None


class TextChunk(ChatChunk):
    choices: list[TextChoice] | None = None  # type: ignore[assignment]


class CompletionsTracker(ChatTracker):
    decoder = msgspec.json.Decoder(TextChunk)
    chunk_event = "text_completion"

    def take(self, event: ChatChunk, name: str) -> Kind:
        for choice in event.choices or ():
            if isinstance(choice, TextChoice) and choice.text is not None:
                # Together sends the text twice. An empty one still begins its choice.
                choice.delta = ChatDelta(role="assistant", content=choice.text)
                self.is_whole_reply = None
        return super().take(event, name)


class _CompletionsRequest(Wire):
    prompt: msgspec.Raw = msgspec.Raw()


def _prompt_of(body: bytes) -> msgspec.Raw:
    return (request_fields(body, _CompletionsRequest) or _CompletionsRequest()).prompt


class OpenAICompletions(OpenAIDialect):
    name = "openai-completions"
    operation = "text_completion"
    tracker = CompletionsTracker
    routing_keys = (*OpenAIDialect.routing_keys, "agent_id")  # Mistral's

    def read_request(self, body: bytes) -> RequestInfo:
        """Each prompt of a batch has choices of its own."""
        info, prompt = super().read_request(body), _prompt_of(body)
        if info.choices is None or _ONE_PROMPT.match(prompt):
            return info
        try:
            prompts = msgspec.json.decode(prompt, type=list[str] | None) or ()
        except ValueError:
            prompts = ()
        return replace(info, choices=info.choices * len(prompts) or None)

    def fits(self, body: bytes, model: str | None) -> bool:
        return bool(model or _prompt_of(body))

    def recognises(self, event: Mapping[str, Any]) -> bool:
        choices = event.get("choices")
        first = choices[0] if isinstance(choices, list) and choices else None
        is_bare = dig(first, "text") is not None and not (
            dig(first, "delta") or dig(first, "message")
        )
        return is_bare or event.get("object") in ("text_completion", "text.completion")
