"""What Responses adds on a WebSocket: lanes, commands, and events that belong to no response."""

from enum import Enum, auto
from functools import lru_cache
from typing import Any

import msgspec

from lastword_auditor.dialects.base import PINGS
from lastword_auditor.dialects.openai_responses import ResponsesTracker
from lastword_auditor.framing.messages import SEPARATOR, Messages
from lastword_auditor.requests import request_fields
from lastword_auditor.values import MAX_NAME_LENGTH, dig, parse

CREATE = "response.create"
# None of these names a model.
COMMANDS = frozenset(
    {"response.steer", "response.inject"}
    | {f"content_part_buffer.{verb}" for verb in ("create", "append", "delete")}
)
_ANSWERS = ("response.steer.", "response.inject.", "content_part_buffer.")
_ENDS = {*ResponsesTracker.terminals, "response.done"}


class Place(Enum):
    """Of an event, in its lane."""

    START = auto()
    MIDDLE = auto()
    END = auto()
    ERROR = auto()  # an end too, unless it answers a command
    ANSWER = auto()  # to a command
    ASIDE = auto()  # such as Codex's rate limits


class Envelope(msgspec.Struct, gc=False):
    """What a message says of itself, from either side."""

    type: Any = None
    stream_id: Any = None
    error: Any = None

    @property
    def lane(self) -> str | None:
        return self.stream_id if type(self.stream_id) is str else None

    @property
    def place(self) -> Place:
        named = self.type
        if self.error and not (type(named) is str and named.startswith(_ANSWERS)):
            return Place.ERROR
        return _place_of(named[:MAX_NAME_LENGTH]) if type(named) is str else Place.MIDDLE


class CreateEnvelope(Envelope):
    previous_response_id: Any = None
    multi_agent: Any = None  # its client answers calls while the response runs


def envelope_of(message: bytes) -> Envelope:
    try:
        return _decode(message)
    except (ValueError, RecursionError):
        return request_fields(message, Envelope) or Envelope()


def create_in(message: bytes) -> CreateEnvelope | None:
    found = request_fields(message, CreateEnvelope)
    return found if found and found.type == CREATE else None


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


def may_answer_command(error: bytes) -> bool:
    """An error of a running response has a sequence number, or a server's status."""
    status, _ = head_of_error(error)
    return (status or 400) < 500 and dig(parse(error), "sequence_number") is None


def own_event(lane: str | None, **fields: Any) -> bytes:
    return msgspec.json.encode(fields if lane is None else {**fields, "stream_id": lane})


def framing_in(lane: str | None) -> Messages:
    """Only an event keeps a socket's client waiting."""
    return Messages(padding=own_event(lane, type="keepalive") + SEPARATOR)


@lru_cache(maxsize=256)
def _place_of(named: str) -> Place:
    if named in ("error", "response.error"):
        return Place.ERROR
    if named.startswith(_ANSWERS):
        return Place.ANSWER
    if named in _ENDS:
        return Place.END
    if named == ResponsesTracker.start_event:
        return Place.START
    return Place.MIDDLE if named.startswith("response.") or named in PINGS else Place.ASIDE


_decode = msgspec.json.Decoder(Envelope).decode
