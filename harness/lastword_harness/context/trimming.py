"""What of a session the model is sent. The session itself keeps everything."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from lastword_harness.content.messages import Part, SessionMessage, calls_of, parts_of, results_of
from lastword_harness.content.sizes import estimate, part_tokens

SHORTEST_RESULT = 200  # bytes
NOTE_BYTES = 60  # room for the note that says what was cut


def trim_oldest(messages: Sequence[SessionMessage], budget: int) -> list[SessionMessage]:
    """Drop the oldest turns, then the latest turn's oldest rounds, then shorten its results."""
    before = [0, *accumulate(map(estimate, messages))]
    if (excess := before[-1] - budget) <= 0:
        return list(messages)
    # In strides, so that the view's start stays put for a while, and the provider's cache holds.
    stride = max(1, budget // 4)
    wanted = math.ceil(excess / stride) * stride
    starts = [at for at, message in enumerate(messages) if message["role"] == "user"] or [0]
    start = next((at for at in starts if before[at] >= wanted), starts[-1])
    if before[start] >= excess:
        return list(messages[start:])

    rounds = [at for at in range(start + 1, len(messages)) if messages[at]["role"] == "assistant"]
    if not rounds:
        return list(messages[start:])
    asked = estimate(messages[start])
    first = next((at for at in rounds if before[at] - asked >= excess), rounds[-1])
    view = [messages[start], *messages[first:]]
    return _shortened(view, sum(map(estimate, view)) - budget)


def acceptable(
    view: Sequence[SessionMessage], history: Sequence[SessionMessage]
) -> list[SessionMessage]:
    """A trimmed view, mended. One that has lost every question gets the latest back."""
    if all(message["role"] != "user" for message in view):
        view = [*[message for message in history if message["role"] == "user"][-1:], *view]
    return paired(view)


def paired(messages: Sequence[SessionMessage]) -> list[SessionMessage]:
    """Without a call that has lost its result, or the reverse: no provider accepts either."""
    view = list(messages)
    edge = SessionMessage(role="user", content="")
    for at, (first, second) in enumerate(pairwise([edge, *messages, edge])):
        calls = {call["id"] for call in calls_of(parts_of(first))}
        results = {result["toolUseId"] for result in results_of(parts_of(second))}
        if calls - results:
            view[at - 1] = _keeping(view[at - 1], results)
        if results - calls:
            view[at] = _keeping(view[at], calls)
    return [message for message in view if message["content"] or "native" in message]


def _keeping(message: SessionMessage, ids: set[str]) -> SessionMessage:
    kept = {None, *ids}
    parts = [p for p in parts_of(message) if p.get("toolUseId", p.get("id")) in kept]
    return SessionMessage(role=message["role"], content=parts)


def _shortened(view: list[SessionMessage], excess: int) -> list[SessionMessage]:
    results = results_of(parts_of(view[-1]))
    if excess <= 0 or not results:
        return view
    share = max(0, 1 - excess / sum(map(part_tokens, results)))
    shorter: list[Part] = []
    for result in results:
        text, room = result["content"], part_tokens(result) * share
        data = text.encode(errors="replace")
        if (keep := max(SHORTEST_RESULT, int(len(data) * share) - NOTE_BYTES)) < len(data):
            kept = data[:keep].decode(errors="ignore")
            text = f"{kept}\n[Cut to fit: {len(text) - len(kept)} more characters.]"
        if (files := result.get("files")) and sum(map(part_tokens, files)) > room:
            result, text = {**result, "files": []}, f"{text}\n[Its files were left out, to fit.]"
        shorter.append({**result, "content": text})
    return [*view[:-1], {**view[-1], "content": shorter}]
