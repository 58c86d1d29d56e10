"""One answer in several replies. Each but the last pauses, with a token to go on from.

The token is the last item of a reply's native data, so only the model that gave it is sent it. Any
other sees a paused reply, and is asked to go on.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lastword_auditor.wire import Outcome, dig
from lastword_harness.content.messages import (
    Citation,
    SessionMessage,
    calls_of,
    text_of,
    with_texts_joined,
)
from lastword_harness.models.base import ModelRequest, Reply

TOKEN = "continuationToken"


def token_in(native_items: Sequence[Any] | None) -> Any:
    return dig(native_items[-1], TOKEN) if native_items else None


def is_partial(reply: Reply) -> bool:
    items = reply.native["items"] if reply.native else None
    return reply.outcome is Outcome.PAUSED and bool(token_in(items))


def request_after(so_far: Reply, request: ModelRequest) -> ModelRequest:
    assert so_far.native is not None, "it has the token"
    message = SessionMessage(
        role="assistant", content=list(so_far.parts), outcome=so_far.outcome, native=so_far.native
    )
    may_be_empty = request.may_be_empty or bool(so_far.parts)
    return replace(request, messages=[*request.messages, message], may_be_empty=may_be_empty)


def joined(so_far: Reply, rest: Reply) -> Reply:
    first, native = so_far.native, None
    if first and rest.native and first["source"] == rest.native["source"]:
        native = rest.native.copy()
        native["items"] = [*first["items"][:-1], *native["items"]]
    offset = len(text_of(so_far.parts))
    has_calls = rest.outcome is Outcome.COMPLETED and calls_of(so_far.parts)
    return replace(
        rest,
        outcome=Outcome.TOOL_USE if has_calls else rest.outcome,
        parts=with_texts_joined([*so_far.parts, *rest.parts]),
        thinking=so_far.thinking + rest.thinking,
        native=native,
        sources=(*so_far.sources, *(_moved(source, offset) for source in rest.sources)),
    )


def _moved(source: Citation, offset: int) -> Citation:
    if "start" not in source or "end" not in source:
        return source
    return {**source, "start": source["start"] + offset, "end": source["end"] + offset}
