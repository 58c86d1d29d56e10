"""What Responses adds on a WebSocket: lanes, commands, and events that belong to no response."""

import json
from enum import Enum, auto
from typing import Any, NamedTuple

import msgspec

from lastword_auditor.dialects.base import PINGS
from lastword_auditor.dialects.openai_responses import ResponsesTracker
from lastword_auditor.framing.messages import SEPARATOR, Messages
from lastword_auditor.requests import request_fields
from lastword_auditor.values import UNDECODABLE, dig, parse

CREATE = "response.create"
# None of these names a model.
COMMANDS = frozenset(
    {"response.steer", "response.inject"}
    | {f"content_part_buffer.{verb}" for verb in ("create", "append", "delete")}
)
_ANSWERS = ("response.steer.", "response.inject.", "content_part_buffer.")
_ENDS = {*ResponsesTracker.terminals, "response.done"}


class EventRole(Enum):
    """Of an event, in its lane."""

    START = auto()
    MIDDLE = auto()
    END = auto()
    ERROR = auto()  # an end too, unless it answers a command
    ANSWER = auto()  # to a command
    ASIDE = auto()  # such as Codex's rate limits


class Envelope(msgspec.Struct, gc=False):
    """What a message says of itself."""

    type: str = ""
    lane: str | None = msgspec.field(default=None, name="stream_id")
    error: Any = None
    sequence_number: Any = None


class Create(NamedTuple):
    lane: str | None
    has_parent: bool
    must_flow: bool  # its client answers calls while the response runs


class _Fields(msgspec.Struct):
    type: Any = None
    stream_id: Any = None
    error: Any = None
    previous_response_id: Any = None
    multi_agent: Any = None


def read_event(message: bytes) -> tuple[Envelope, EventRole]:
    try:
        event = _decode(message)
    except UNDECODABLE:
        event = _loosely(request_fields(message, _Fields) or _Fields())
    role = _KNOWN.get(event.type) or _role_of(event.type, event.sequence_number is not None)
    return event, EventRole.ERROR if event.error and role is not EventRole.ANSWER else role


def create_in(message: bytes) -> Create | None:
    fields = request_fields(message, _Fields)
    if fields is None or fields.type != CREATE:
        return None
    lane = _loosely(fields).lane
    return Create(lane, bool(fields.previous_response_id), bool(fields.multi_agent))


def head_of_error(message: bytes) -> tuple[int | None, list[tuple[bytes, bytes]]]:
    """The status and the headers that the same error would have had over HTTP."""
    event = parse(message)
    status = dig(event, "status") or dig(event, "status_code")
    headers = dig(event, "error", "headers") or dig(event, "headers")
    pairs = headers.items() if isinstance(headers, dict) else ()
    return status if type(status) is int and 400 <= status < 600 else None, [
        (name.lower().encode(errors="replace"), str(value).encode(errors="replace"))
        for name, value in pairs
    ]


def is_rejection(error: bytes) -> bool:
    """Of a message as it was written. It is never retried, and ends no response that has begun."""
    status, _ = head_of_error(error)
    return status in (None, 400, 404, 413, 422) and dig(parse(error), "sequence_number") is None


def is_about_buffer(event: Envelope) -> bool:
    said = dig(event.error, "code"), dig(event.error, "param")
    return "buffer_not_found" in said or "buffer_id" in said or bool(dig(event.error, "details"))


def own_event(lane: str | None, **fields: Any) -> bytes:
    """A lane's name may hold half of a surrogate pair, which msgspec refuses."""
    event = fields if lane is None else {**fields, "stream_id": lane}
    return json.dumps(event, separators=(",", ":")).encode()


def framing_in(lane: str | None) -> Messages:
    """Only an event keeps a socket's client waiting."""
    return Messages(padding=own_event(lane, type="keepalive") + SEPARATOR)


def _loosely(fields: _Fields) -> Envelope:
    named, lane = (v if isinstance(v, str) else None for v in (fields.type, fields.stream_id))
    return Envelope(named or "", lane, fields.error)


def _role_of(named: str, is_numbered: bool = False) -> EventRole:
    if named in ("error", "response.error"):
        return EventRole.ERROR
    if named.startswith(_ANSWERS):
        return EventRole.ANSWER
    if named in _ENDS:
        return EventRole.END
    if named == ResponsesTracker.start_event:
        return EventRole.START
    is_part = is_numbered or not named or named.startswith("response.") or named in PINGS
    return EventRole.MIDDLE if is_part else EventRole.ASIDE


_decode = msgspec.json.Decoder(Envelope).decode
_KNOWN = {named: _role_of(named) for named in ResponsesTracker.handlers}
