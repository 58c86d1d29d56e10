"""How many tokens a message will take, before any model has counted them."""

import json
from typing import assert_never

from lastword_harness.content.files import PDF
from lastword_harness.content.messages import Part, SessionMessage, parts_of

BYTES_PER_TOKEN = 3  # cautious for English, and about right for code and other scripts
IMAGE_TOKENS = 1500
# A PDF's size says little of its pages. Too low a guess is mended by the provider's refusal.
PDF_BYTES_PER_TOKEN, LEAST_PDF_TOKENS, MOST_PDF_TOKENS = 50, 2000, 30_000
MESSAGE_TOKENS = 8


def estimate(message: SessionMessage) -> int:
    """Tokens, roughly."""
    thinking = _tokens(message.get("thinking", "")) if "native" in message else 0
    return MESSAGE_TOKENS + thinking + sum(map(part_tokens, parts_of(message)))


def part_tokens(part: Part) -> int:
    if part["type"] == "text":
        return _tokens(part["text"]) + 1
    if part["type"] == "image":
        return IMAGE_TOKENS
    if part["type"] == "file":
        size = part.get("size", 0)
        if part["mediaType"] != PDF:
            return MESSAGE_TOKENS + size // BYTES_PER_TOKEN
        return min(max(size // PDF_BYTES_PER_TOKEN, LEAST_PDF_TOKENS), MOST_PDF_TOKENS)
    if part["type"] == "tool_use":
        return MESSAGE_TOKENS + _tokens(json.dumps(part["input"], ensure_ascii=False))
    if part["type"] == "tool_result":
        return _tokens(part["content"]) + 1 + sum(map(part_tokens, part.get("files", ())))
    assert_never(part)


def _tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN
