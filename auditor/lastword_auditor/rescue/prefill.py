"""Requests that ask a server to go on from a prefix, and the probe of whether it does."""

from copy import deepcopy
from typing import Any, NamedTuple

from lastword_auditor.requests import RequestInfo
from lastword_auditor.rescue.seams.base import Json, Seam, places_at

PROBE_QUESTION, PROBE_PREFIX = "Count to three.", "one"  # which is one token, to any model


class Prefill(NamedTuple):
    """One way of telling a server that the last message is to be continued."""

    on_request: Json
    on_message: Json
    may_echo: bool = False
    root: bytes = b""  # in place of the API's version, in the path


# In the order in which `continuation = true` tries them.
PREFILLS = {
    "plain": Prefill({}, {}),
    "continue_final_message": Prefill(
        {"continue_final_message": True, "add_generation_prompt": False}, {}
    ),
    "prefix": Prefill({}, {"prefix": True}, may_echo=True),
    "partial": Prefill({}, {"partial": True}),
    "beta_prefix": Prefill({}, {"prefix": True}, root=b"/beta"),
}
# A grammar starts anew with each request, and the others describe the whole answer.
_CONSTRAINTS = ("grammar", "schema", "guided_", "structured", "regex", "ebnf", "suffix", "echo")
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")


def may_continue(seam: Seam, info: RequestInfo, request: Json) -> bool:
    """Whether it asks for plain text, after a turn that is not the model's."""
    if info.offers_tools or info.asks_for_json or info.asks_for_audio or info.choices != 1:
        return False
    if any(value and sign in key for key, value in request.items() for sign in _CONSTRAINTS):
        return False
    history = request.get(seam.history)
    is_cited = any(
        places_at(history, ("content", "citations"), ("content", "document", "citations"))
    )
    return not is_cited and seam.with_prefix(history, PROBE_PREFIX, {}) is not None


def continued(seam: Seam, request: Json, prefill: Prefill, text: str, tokens: int) -> Json | None:
    """The request for what follows `text`, which took about so many tokens."""
    history = seam.with_prefix(request.get(seam.history), text, prefill.on_message)
    if history is None:
        return None
    request = _with_own_limits(seam, request)
    for holder, key in places_at(request, *seam.limits):
        if type(holder[key]) is int and holder[key] > 0:
            holder[key] = max(1, holder[key] - tokens)
    return request | prefill.on_request | {seam.history: history}


def probe(seam: Seam, request: Json, prefill: Prefill | None) -> Json | None:
    """For one token, with the request's own settings: they can choose the template."""
    asked = _with_own_limits(seam, {k: v for k, v in request.items() if k not in _SYSTEM})
    asked[seam.history] = seam.question(PROBE_QUESTION)
    if asked.pop("stream_options", None) or "stream" in asked:
        asked["stream"] = False  # or it may have no usage
    places = list(places_at(asked, *seam.limits))
    if not places:
        *way, last = seam.limits[0]
        holder = asked
        for key in way:
            holder[key] = holder[key] if isinstance(holder.get(key), dict) else {}
            holder = holder[key]
        places = [(holder, last)]
    for holder, key in places:
        holder[key] = 1
    return asked if prefill is None else continued(seam, asked, prefill, PROBE_PREFIX, 0)


def _with_own_limits(seam: Seam, request: Json) -> dict[str, Any]:
    """A copy whose limits can be changed."""
    return request | {key: deepcopy(request[key]) for key, *_ in seam.limits if key in request}
