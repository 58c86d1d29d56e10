"""The dialects whose events are all alike: chat, Completions, Gemini and Ollama."""

import re
from types import MappingProxyType
from typing import Any

from lastword_auditor.rescue.seams.base import END, SIGNED, Json, Part, Role, Seam, words
from lastword_auditor.values import dig, objects_in

_THOUGHTS = ("reasoning_content", "reasoning")
# With labels that some servers put on every delta, and that no client adds up.
_PLAIN = frozenset({"role", "content", *_THOUGHTS, "channel", "token_id", "name", "index"})
_CALLS = frozenset({"tool_calls", "function_call"})
_SIGNATURE = re.compile("signature|encrypted|opaque|^data$|^id$|extra_content")
_SEALS = ("reasoning", "thinking", "signature", "encrypted", "extra_content")


def _filled(holder: Any, but: frozenset[str]) -> Json:
    items = holder.items() if isinstance(holder, dict) else ()
    return {key: value for key, value in items if value and key not in but}


class ChatSeam(Seam):
    reply_id = (("id",), ("created",))
    openings = (("choices", "delta", "role"),)
    usages = (("usage",), ("x_groq", "usage"))
    history = "messages"
    limits = (("max_tokens",), ("max_completion_tokens",))

    def parts(self, event: Json) -> list[Part]:
        parts = []
        for choice in objects_in(event.get("choices")):
            said = self._said_in(choice)
            beside = [choice.get(key) for key in ("index", "logprobs", "message")]
            if any(beside) and (said or beside[2]):  # it can be compared, but not cut in two
                is_sealed = any(part.role in (Role.SEALED, Role.THOUGHT) for part in said)
                role = Role.SEALED if is_sealed else Role.OTHER
                said = [SIGNED if SIGNED in said else Part(role, (beside, _values(said)))]
            parts += said
            if choice.get("finish_reason"):
                parts.append(END)
        return parts

    def _said_in(self, choice: Json) -> list[Part]:
        delta = choice.get("delta")
        thought, text = words(Role.THOUGHT, delta, *_THOUGHTS), words(Role.TEXT, delta, "content")
        if any(part.get("type") == "thinking" for part in objects_in(dig(delta, "content"))):
            return [_sealed(delta)]
        if not (rest := _filled(delta, but=_PLAIN)):
            return thought + text
        unknown = rest.keys() - _CALLS
        if (thought and unknown) or any(seal in key for key in unknown for seal in _SEALS):
            return [_sealed(delta), *text]
        return [*thought, *text, Part(Role.OTHER, rest)]


def _sealed(delta: Any) -> Part:
    """Reasoning in a form that can be signed. Many servers use one, and never sign."""
    said = _filled(delta, but=frozenset({"role"}))
    inner = [each for value in said.values() for each in objects_in(value)]
    keys = [key for each in (said, *inner) for key in _filled(each, but=frozenset())]
    return SIGNED if any(map(_SIGNATURE.search, keys)) else Part(Role.SEALED, said)


def _values(parts: list[Part]) -> list[Any]:
    return [part.value for part in parts]


class CompletionsSeam(ChatSeam):
    history = "prompt"

    def _said_in(self, choice: Json) -> list[Part]:
        own, as_chat = words(Role.TEXT, choice, "text"), super()._said_in(choice)
        if own and _values(own) == _values(as_chat):  # Together sends the text twice
            return [own[0]._replace(places=own[0].places + as_chat[0].places)]
        return own + as_chat

    def question(self, text: str) -> str:
        return text + "\n"

    def with_prefix(self, history: Any, text: str, marks: Json) -> str | None:
        return history + text if isinstance(history, str) and not marks else None


class GeminiSeam(Seam):
    """Its thoughts count as sealed: nothing says that a signature holds after another's."""

    reply_id = (("responseId",), ("createTime",))
    usages = (("usageMetadata",),)
    history, speaker = "contents", "model"
    limits = (
        ("generationConfig", "maxOutputTokens"),
        ("generationConfig", "max_output_tokens"),
        ("generation_config", "max_output_tokens"),
    )

    def parts(self, event: Json) -> list[Part]:
        parts = []
        for candidate in objects_in(event.get("candidates")):
            index = candidate.get("index") or 0
            for part in objects_in(dig(candidate, "content", "parts")):
                if part.get("thought") or part.get("thoughtSignature"):
                    parts.append(SIGNED)
                if not part.get("thought"):
                    rest = _filled(part, but=frozenset({"text", "thoughtSignature"}))
                    parts += words(Role.TEXT, part, "text", unit=index)
                    parts += [Part(Role.OTHER, rest)] if rest else []
            if cited := candidate.get("citationMetadata") or candidate.get("groundingMetadata"):
                parts.append(Part(Role.OTHER, cited))
            if candidate.get("finishReason"):
                parts.append(END)
        return parts

    def turn(self, role: str, text: str) -> Json:
        return {"role": role, "parts": [{"text": text}]}


class OllamaSeam(Seam):
    usages = ((),)
    usage_paths = MappingProxyType(
        {"input_tokens": (("prompt_eval_count",),), "output_tokens": (("eval_count",),)}
    )
    history = "messages"  # `/api/generate` has none, and its template closes the prompt
    limits = (("options", "num_predict"),)

    def parts(self, event: Json) -> list[Part]:
        said = message if isinstance(message := event.get("message"), dict) else event
        parts = words(Role.THOUGHT, said, "thinking")
        parts += words(Role.TEXT, said, "content", "response")
        rest = [said.get("images"), said.get("tool_calls"), event.get("image")]
        if any(rest) or event.get("logprobs"):
            parts = [Part(Role.OTHER, (rest, _values(parts)))]
        return [*parts, END] if event.get("done") else parts
