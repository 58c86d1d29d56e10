"""OpenAI's Responses, whose items have ids, and whose closing events repeat the text."""

from typing import Any

from lastword_auditor.rescue.seams.base import END, SIGNED, Json, Part, Role, Seam, places_at, words
from lastword_auditor.values import dig

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_OF_ONE_ATTEMPT = ("sequence_number", "item_id", "obfuscation")


class ResponsesSeam(Seam):
    reply_id = (("response", "id"), ("response", "created_at"))
    unit_ids = (("item_id",), ("item", "id"), ("response", "output", "id"))
    whole_texts = (
        ("text",),
        ("part", "text"),
        ("item", "content", "text"),
        ("response", "output", "content", "text"),
    )
    usages = (("response", "usage"),)
    sequence = "sequence_number"
    cursor = sequence, "starting_after"
    is_stored = True
    history = "input"
    limits = (("max_output_tokens",),)

    def parts(self, event: Json) -> list[Part]:
        name, inner = str(event.get("type")), event.get("item") or event.get("part")
        unit = event.get("output_index"), event.get("content_index")
        if name in _OPENINGS:
            return []
        if "response" in event:
            return [END]
        if name == "response.output_text.delta" and not event.get("logprobs"):
            return words(Role.TEXT, event, "delta", unit=unit)
        if "reasoning" in name or "reasoning" in str(dig(inner, "type")):
            return [SIGNED]
        if name == "response.output_text.done" or dig(inner, "type") in ("message", "output_text"):
            texts = [holder[key] for holder, key in places_at(event, *self.whole_texts)]
            ids = tuple(places_at(event, *self.unit_ids))
            return [Part(Role.FRAME, (name, dig(inner, "phase"), texts), unit, ids)]
        return [Part(Role.OTHER, {k: v for k, v in event.items() if k not in _OF_ONE_ATTEMPT})]

    def turn(self, role: str, text: str) -> Json:
        kind = "output_text" if role == self.speaker else "input_text"
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    def with_prefix(self, history: Any, text: str, marks: Json) -> Any:
        turns = self.question(history) if isinstance(history, str) else history
        return super().with_prefix(turns, text, marks)
