"""OpenAI's Responses over a WebSocket, where a request is a message and so is each event."""

from typing import Annotated

from msgspec import Meta, Struct

from lastword.drill.answers import NOTHING
from lastword.drill.dialects.base import OVERLOADED, DrillRequest, Json, encode, parse
from lastword.drill.dialects.openai_responses import DrillOpenAIResponses
from lastword.drill.orders import BadRequest

Name = Annotated[str, Meta(max_length=256)]


class _Addressed(Struct):
    stream_id: Name | None = None


class _Create(_Addressed, kw_only=True):
    type: str
    generate: bool | None = None
    previous_response_id: Name | None = None


class DrillResponsesOnSocket(DrillOpenAIResponses):
    def __init__(self, request: DrillRequest) -> None:
        create = parse(request.body, _Create)
        if create.type != "response.create":
            raise BadRequest(f"the drill takes only response.create; got {create.type[:80]!r}")
        super().__init__(request)
        if self.in_background:
            raise BadRequest("background is not supported over a WebSocket")
        self.streamed, self.is_warm_up = True, create.generate is False
        self.lane, self.previous = create.stream_id, create.previous_response_id
        self.ping = _message({"type": "keepalive"}, self.lane)

    def frame(self, event: Json, index: int) -> bytes:
        return _message(event | {"sequence_number": index}, self.lane)

    def overload(self, index: int) -> bytes:
        # No `response.failed` follows: a client would take it for the next response's.
        error = self.error(self.overload_status, OVERLOADED)["error"]
        return self.frame({"type": "error", "status": self.overload_status, "error": error}, index)

    def warm_up(self) -> list[bytes]:
        events = [
            {"type": "response.created", "response": self._response("in_progress")},
            {"type": "response.completed", "response": self.whole(NOTHING) | {"output": []}},
        ]
        return [self.frame(event, index) for index, event in enumerate(events)]

    def _response(self, status: str) -> Json:
        return super()._response(status) | {"previous_response_id": self.previous}


def lane_of(message: bytes) -> str | None:
    """None is the default lane, where a message that can't be read gets its error too."""
    try:
        return parse(message, _Addressed).stream_id
    except BadRequest:
        return None


def error_message(status: int, error: Json, lane: str | None) -> bytes:
    return _message({"type": "error", "status": status, "error": error}, lane)


def _message(event: Json, lane: str | None) -> bytes:
    return encode(event if lane is None else event | {"stream_id": lane})
