"""What the drill needs from a dialect."""

import zlib
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec

from lastword.drill.answers import CHARACTERS_PER_TOKEN, Answer, OfferedTool
from lastword.drill.faults import OUTCOMES, Fault
from lastword.drill.orders import BadRequest

Json = dict[str, Any]
Shape = TypeVar("Shape")

# 2026-01-01. With no clock in a reply, the same request gets the same bytes.
CREATED = 1_767_225_600
CREATED_AT = "2026-01-01T00:00:00Z"
OVERLOADED = "The drill is overloaded. Try again later."
FAILED = "The drill failed while it was writing the answer."
DONE = b"data: [DONE]\n\n"

encode = msgspec.json.encode


class DrillRequest(NamedTuple):
    path: str
    query: str
    body: bytes


class DrillDialect(ABC):
    """Reads one request, and writes the reply to it.

    A stream is the `opening` events, a `delta` for each piece of the answer, the `closing`
    events, which end with the last word, and the `trailer`. Any blocks that come before the answer
    are part of the opening.
    """

    # What a path must end in. A `*` stands for any text.
    path_endings: ClassVar[tuple[str, ...]]
    # The auditor's name for the replies. Several of the drill's dialects may share one.
    audited_as: ClassVar[str]
    overload_status: ClassVar[int] = 503
    outcomes: ClassVar[Mapping[Fault, str]] = OUTCOMES
    has_leading_blocks: ClassVar[bool] = False  # it writes `Answer.before`
    # The parameter that names a client's last event, in a generation that is `in_background`.
    cursor: ClassVar[str] = ""

    model: str
    streamed: bool
    in_background = False
    # The tool to call: the first one declared, unless the last message is a tool's result.
    tool: OfferedTool | None = None
    stream_type = "text/event-stream; charset=utf-8"
    ping = b": keep-alive\n\n"

    def __init__(self, request: DrillRequest) -> None:
        self.request, self.id = request, reply_id(request, attempt=1)
        self.input_tokens = len(request.body) // CHARACTERS_PER_TOKEN + 1

    @classmethod
    @abstractmethod
    def example(
        cls, model: str, streamed: bool, tool: OfferedTool | None = None
    ) -> tuple[str, Json]:
        """The path and the body of a small request."""

    @staticmethod
    def headers(request_id: str, status: int) -> dict[str, str]:
        """The provider's own headers: a request id, and any rate limits."""
        return {"x-request-id": request_id}

    @staticmethod
    @abstractmethod
    def error(status: int, message: str) -> Json:
        """The body of an HTTP error."""

    @abstractmethod
    def whole(self, answer: Answer) -> Json:
        """The reply when it is not streamed."""

    def whole_status(self, answer: Answer) -> int:
        return 200

    def opening(self, answer: Answer) -> list[Json]:
        return []

    def pieces(self, answer: Answer) -> list[str]:
        return answer.pieces

    @abstractmethod
    def delta(self, answer: Answer, piece: str) -> Json: ...

    def deltas(self, block: Answer) -> list[Json]:
        return [self.delta(block, piece) for piece in block.pieces]

    def signature(self) -> str:
        return b64encode(f"signed in {self.id}".encode()).decode()

    @abstractmethod
    def closing(self, answer: Answer) -> list[Json]: ...

    def trailer(self, answer: Answer) -> bytes:
        return b""

    def frame(self, event: Json, index: int) -> bytes:
        """The bytes of the event that has `index` events before it."""
        return b"data: %s\n\n" % encode(event)

    def overload(self, index: int) -> bytes:
        """The end of a stream whose provider reports overload after `index` events."""
        return self.frame(self.error(self.overload_status, OVERLOADED), index)

    @abstractmethod
    def quiet_error(self, index: int) -> bytes:
        """The end of a stream that fails in a way on which the official SDK does not raise."""

    @abstractmethod
    def whole_quiet_error(self) -> Json:
        """The same for a reply that is not streamed: a failure with status 200."""


def reply_id(request: DrillRequest, attempt: int) -> str:
    return f"drill{zlib.crc32(request.body, attempt - 1):08x}"


def parse(body: bytes, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequest(f"the request body: {error}") from None


def first_function(tools: list[Json] | None) -> OfferedTool | None:
    """Among tools that have a `type`, with their name and parameters beside it."""
    found = next((tool for tool in tools or () if tool.get("type") == "function"), None)
    return OfferedTool(str(found.get("name")), found.get("parameters")) if found else None


def named_frame(event: Json, type_field: str = "type") -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event[type_field].encode(), encode(event))


def requests_left(status: int) -> str:
    return "0" if status == 429 else "9999"
