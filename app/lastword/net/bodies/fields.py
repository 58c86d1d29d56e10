"""A request's fields: written anew, or cut down to its settings. Long values are only copied."""

import codecs
import io
import json
from collections.abc import Mapping
from itertools import islice
from typing import Any

import msgspec

from lastword.net.bodies.long_json import (
    STEP_BYTES,
    JsonSpan,
    TooLongStringError,
    TooManyKeysError,
    is_long,
)
from lastword.net.errors import LimitError
from lastword_auditor.wire import parse

MAX_FIELDS = 5000  # of a request, and of whatever in it is cut down
ROOM_BYTES = 512 << 10
DEPTH = 3  # the deepest settings are the fields of a tool


def read_fields(body: bytes) -> dict[str, Any] | None:
    """None if it is no JSON object. A long body's values are spans."""
    if is_long(body):
        return _spans_in(body)
    return fields if isinstance(fields := parse(body), dict) else None


def write_fields(fields: Mapping[str, Any]) -> bytes:
    """Its spans can't be split afterwards."""
    if not (
        span := next((value for value in fields.values() if isinstance(value, JsonSpan)), None)
    ):
        return _written(fields)
    span.mask.clear()  # which they share. The new body takes its place in memory
    whole = io.BytesIO()  # it gives its bytes away without a copy
    for at, (key, value) in enumerate(fields.items()):
        whole.write(b"%b%b:" % (b"," if at else b"{", _written(key)))
        text = value.view if isinstance(value, JsonSpan) else _written(value)
        steps = (
            bytes(text[start : start + STEP_BYTES]) for start in range(0, len(text), STEP_BYTES)
        )
        # Bad UTF-8 is mended, or a careless reader could take a quotation mark for a part of it.
        for piece in codecs.iterdecode(steps, "utf-8", "replace"):
            whole.write(piece.encode())
    whole.write(b"}")
    return whole.getvalue()


def _written(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # half of a surrogate pair
        return json.dumps(value).encode()


def pruned(outline: bytes) -> bytes:
    """For an outline that is still too much to parse in one step."""
    if (fields := _spans_in(outline)) is None:
        return b"null"
    items = [(_written(key) + b":", value) for key, value in fields.items()]
    try:
        return b"{%b}" % b",".join(_fitted(items, ROOM_BYTES, DEPTH))
    except RecursionError:  # it is split again, from deeper in the stack
        return b"null"


def _fitted(items: list[tuple[bytes, JsonSpan]], room: int, depth: int) -> list[bytes]:
    """The smallest stay whole. The others share the room that is left, or are left out."""
    kept: dict[int, bytes] = {}
    sizes = [len(label) + len(value.view) for label, value in items]
    for done, at in enumerate(sorted(range(len(items)), key=sizes.__getitem__)):
        label, value = items[at]
        share = room // (len(items) - done) - len(label)
        is_cut = value.first in b"{[" and len(value.view) > share and depth
        if len(item := label + (_cut(value, share, depth - 1) if is_cut else value.view)) < room:
            kept[at], room = item, room - len(item) - 1
    return [kept[at] for at in sorted(kept)]


def _cut(value: JsonSpan, room: int, depth: int) -> bytes:
    most = max(0, min(MAX_FIELDS, room // 4))  # so the work is bounded by the room, not by the body
    members, is_list = islice(value.members(most), most), value.first == b"["
    items = [(b"" if is_list else _written(key) + b":", item) for key, item in members]
    kept = _fitted(items, room, depth)
    if is_list and (len(kept) < len(items) or len(items) == most):
        kept.append(b"null")  # so that nobody counts its items
    return value.first + b",".join(kept) + value.view[-1:]


def _spans_in(body: bytes) -> dict[str, JsonSpan] | None:
    """None if it is no JSON object."""
    try:
        return (
            dict(whole.members(MAX_FIELDS)) if (whole := JsonSpan.of(body)).first == b"{" else None
        )
    except (ValueError, RecursionError, TooLongStringError):
        return None
    except TooManyKeysError:
        words = f"the request's body has more than {MAX_FIELDS} fields"
        raise LimitError(413, "request_too_large", words, "request_fields") from None
