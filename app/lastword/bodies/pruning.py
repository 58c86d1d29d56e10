"""An outline that is still too much to parse in one step, cut down to a request's settings."""

import json
from itertools import islice

from lastword.bodies.long_json import JsonSpan, TooLongStringError, TooManyKeysError
from lastword.http.errors import LimitError

MAX_FIELDS = 5000  # of a request, and of whatever in it is cut down
ROOM_BYTES = 512 << 10
DEPTH = 3  # the deepest settings are the fields of a tool


def fields_in(body: bytes) -> dict[str, JsonSpan] | None:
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


def pruned(outline: bytes) -> bytes:
    if (fields := fields_in(outline)) is None:
        return b"null"
    items = [(_label(key), value) for key, value in fields.items()]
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
    items = [(b"" if is_list else _label(key), item) for key, item in members]
    kept = _fitted(items, room, depth)
    if is_list and (len(kept) < len(items) or len(items) == most):
        kept.append(b"null")  # so that nobody counts its items
    return value.first + b",".join(kept) + value.view[-1:]


def _label(key: str) -> bytes:
    return json.dumps(key).encode() + b":"
