"""The dialects whose events open and close units: Messages, Converse, Cohere and Interactions."""

from typing import Any

from lastword_auditor.rescue.seams.base import END, SIGNED, Json, Part, Role, Seam, words
from lastword_auditor.values import dig


def _frame(edge: str, index: Any) -> list[Part]:
    return [Part(Role.FRAME, edge, index)]


class MessagesSeam(Seam):
    history = "messages"

    def parts(self, event: Json) -> list[Part]:
        index, inner = event.get("index"), event.get("content_block") or event.get("delta")
        match event.get("type"), dig(inner, "type"):
            case "message_start", _ if not dig(event, "message", "content"):
                return []
            case "content_block_start", "text":
                return _frame("start", index) + words(Role.TEXT, inner, "text", unit=index)
            case "content_block_delta", "text_delta":
                return words(Role.TEXT, inner, "text", unit=index)
            case _, "thinking" | "redacted_thinking" | "thinking_delta" | "signature_delta":
                return [SIGNED]
            case "content_block_stop", _ if not event.get("incomplete"):
                return _frame("stop", index)
            case "message_delta" | "message_stop", _:
                return [END]
        return super().parts(event)


class ConverseSeam(Seam):
    """An event's type is not in its JSON, but its fields tell."""

    history = "messages"
    limits = (("inferenceConfig", "maxTokens"),)

    def parts(self, event: Json) -> list[Part]:
        index, delta = event.get("contentBlockIndex"), event.get("delta")
        if dig(delta, "text") is not None:
            return words(Role.TEXT, delta, "text", unit=index)
        if dig(delta, "reasoningContent") is not None:
            return [SIGNED]
        if delta or event.get("start"):
            return [Part(Role.OTHER, (index, delta, event.get("start")))]
        if index is not None:
            return _frame("start" if "start" in event else "stop", index)
        return [] if "role" in event else [END]

    def turn(self, role: str, text: str) -> Json:
        return {"role": role, "content": [{"text": text}]}


class CohereSeam(Seam):
    def parts(self, event: Json) -> list[Part]:
        index, content = event.get("index"), dig(event, "delta", "message", "content")
        is_thinking = dig(content, "type") == "thinking" or dig(content, "thinking")
        match event.get("type"):
            case "message-start":
                return []
            case kind if is_thinking or kind == "tool-plan-delta":
                return [SIGNED]
            case "content-start":
                return _frame("start", index) + words(Role.TEXT, content, "text", unit=index)
            case "content-delta" if not event.get("logprobs"):
                return words(Role.TEXT, content, "text", unit=index)
            case "content-end":
                return _frame("stop", index)
            case "message-end":
                return [END]
        return super().parts(event)


class InteractionsSeam(Seam):
    reply_id = (("interaction", "id"),)
    cursor = "event_id", "last_event_id"
    is_stored = True

    def parts(self, event: Json) -> list[Part]:
        index = event.get("index")
        inner = event.get("step") or event.get("content") or event.get("delta")
        match str(event.get("event_type")).partition(".")[::2], dig(inner, "type"):
            case ("interaction", "completed" | "complete"), _:
                return [END]
            case ("interaction", _), _:
                return []
            case _, "thought" | "thought_summary" | "thought_signature":
                return [SIGNED]
            case ("step" | "content", "start"), "model_output" | "text" if not dig(
                inner, "content"
            ):
                return _frame("start", index) + words(Role.TEXT, inner, "text", unit=index)
            case ("step" | "content", "delta"), "text":
                return words(Role.TEXT, inner, "text", unit=index)
            case ("step" | "content", "stop"), _:
                return _frame("stop", index)
        return [Part(Role.OTHER, (index, inner))]
