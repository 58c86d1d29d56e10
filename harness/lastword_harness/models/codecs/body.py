"""What the dialects' request bodies have in common."""

import json
from collections.abc import Mapping
from typing import Any

from lastword_harness.content.messages import ToolResultPart, ToolUsePart
from lastword_harness.models.codecs.fragments import Json


def given(**fields: Any) -> Json:
    """The fields that are set. Zero and False are values."""
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}


def with_extra(body: Json, extra: Mapping[str, Any]) -> Json:
    """Objects are merged, `tools` are added to ours, and None takes a field out."""
    merged = dict(body)
    for key, value in extra.items():
        ours = merged.get(key)
        if value is None:
            merged.pop(key, None)
        elif isinstance(ours, dict) and isinstance(value, Mapping):
            merged[key] = with_extra(ours, value)
        else:
            merged[key] = [*ours, *value] if key == "tools" and ours else value
    return merged


def arguments_text(call: ToolUsePart) -> str:
    return json.dumps(call["input"], ensure_ascii=False, separators=(",", ":"))


def in_words(part: ToolUsePart | ToolResultPart) -> str:
    """For where a call or a result can't stand."""
    if part["type"] == "tool_use":
        return f"[Called {part['name']} with {arguments_text(part)}]"
    verb = "failed" if part.get("isError") else "returned"
    return f"[The tool {part['name']} {verb}: {part['content']}]"
