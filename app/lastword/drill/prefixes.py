"""Reads a conversation as a server does that goes on from an unfinished last message."""

from typing import Any, NamedTuple

from lastword.drill.dialects.base import Json, parse

HISTORIES = ("messages", "input", "contents")
MODEL_ROLES = ("assistant", "model")


class Prompt(NamedTuple):
    words: int  # each a token, so that a prefix of one word adds exactly one
    prefix_words: int


def read_prompt(body: bytes) -> Prompt:
    request = parse(body, Json)
    turns = _listed(next(filter(None, map(request.get, HISTORIES)), ""))
    sizes = [_words_in(turn) for turn in turns]
    has_prefix = isinstance(turns[-1], dict) and turns[-1].get("role") in MODEL_ROLES
    return Prompt(sum(sizes), sizes[-1] if has_prefix else 0)


def _words_in(turn: Any) -> int:
    content = turn.get("content") or turn.get("parts") if isinstance(turn, dict) else turn
    texts = (part.get("text") if isinstance(part, dict) else part for part in _listed(content))
    return sum(len(text.split()) for text in texts if isinstance(text, str))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
