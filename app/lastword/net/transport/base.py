"""What a transport is given, what it gives back, and how it fails.

TransportError
├─ ConnectError          nothing was sent. After any other, the upstream may have acted
│  ├─ ConnectTimeoutError
│  ├─ ShortageError
│  └─ ProxyRefusedError
├─ InvalidRequestError
├─ ReadError
└─ ProtocolError
"""

import re
from collections.abc import AsyncIterable, AsyncIterator, Callable
from http.client import responses
from typing import Protocol, TypeAlias

from lastword.net.duplex import Outlet
from lastword.net.headers import FRAMING, TOKEN, Headers, encode_fields

RequestBody: TypeAlias = bytes | AsyncIterable[bytes]  # only the first can be sent twice
PROXY_WANTS_KEY = 407
# To a CONNECT, which only the proxy answers. tinyproxy has 401 for a wrong password.
TUNNEL_REFUSALS = (401, 403, PROXY_WANTS_KEY)

# A target with no slash in front would become part of the host, in the form that a proxy gets.
_METHOD_AND_TARGET = re.compile(rb"%b /[!-~\x80-\xff]*" % TOKEN)


class TransportError(Exception):
    pass


class ConnectError(TransportError):
    """Its words quote neither the request nor the reply, so a client may see them."""


class ConnectTimeoutError(ConnectError):
    pass


class ShortageError(ConnectError):
    """This machine has run out of something. Its words are that limit's name."""


class ProxyRefusedError(ConnectError):
    """The forward proxy won't have us, whatever state the upstream is in."""

    def __init__(self, status: int) -> None:
        super().__init__(f"it answered {status} {responses.get(status, '')}")


class InvalidRequestError(TransportError):
    pass


class ReadError(TransportError):
    """The connection broke."""


class ProtocolError(TransportError):
    """The reply is not valid HTTP, or its connection was closed before its end."""


class OutgoingRequest:
    """A request that is fit to send. Making one raises `InvalidRequestError` if it is not."""

    is_upgrade = False  # then a 101 is a `SwitchedReply`

    def __init__(self, method: str, target: bytes, headers: Headers, body: RequestBody) -> None:
        """`target` is sent as it is. `headers` have the host and the body's framing."""
        self.method = method
        self.target = target
        self.headers = headers
        self.body = body
        if not _METHOD_AND_TARGET.fullmatch(b"%b %b" % (method.encode(), target)):
            # Not quoted, because it may hold a key.
            raise InvalidRequestError("an illegal character in the method or the target")
        try:
            self.fields = encode_fields(headers)
        except ValueError as error:
            raise InvalidRequestError(str(error)) from None
        self.length = _declared_length(headers)

    def pieces(self) -> AsyncIterator[bytes]:
        return _in_one_piece(self.body) if isinstance(self.body, bytes) else aiter(self.body)


class PushedBody(Protocol):
    """A reply's body, pushed to its reader: waking a task for every token would cost too much."""

    def push_arrived(self, take: Callable[[bytes], bool]) -> bool:
        """Give `take` what has come already, if it is little. The result: more may follow."""

    async def push(self, take: Callable[[bytes], bool]) -> bool:
        """Give `take` each chunk, until it returns False. The result: more may follow."""


class IncomingReply(PushedBody, Protocol):
    """Its head has come. A break in its body is raised after all that came before it."""

    status: int
    headers: Headers  # with names in lower case

    def __aiter__(self) -> AsyncIterator[bytes]:
        """In place of `push`, for a reader that waits between chunks."""

    async def aclose(self) -> None:
        """Whether or not it was read to its end."""


class SwitchedReply(IncomingReply, Outlet, Protocol):
    """A 101. Its body is all that follows on the connection."""


class Transport(Protocol):
    """HTTP/1.1 to one origin, on as many connections as there are requests."""

    is_proxied: bool

    async def send(self, request: OutgoingRequest, connect_timeout: float) -> IncomingReply:
        """It keeps no other deadline. To stop a request, cancel its task or close its reply."""

    async def aclose(self) -> None:
        """Close the idle connections now, and the others when their replies end."""


class PulledBody:
    """A `PushedBody` that wakes a task for each chunk: httpx's, or one inflated on the way."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    def push_arrived(self, take: Callable[[bytes], bool]) -> bool:
        return True

    async def push(self, take: Callable[[bytes], bool]) -> bool:
        async for chunk in self._chunks:
            if not take(chunk):
                return True
        return False


async def _in_one_piece(body: bytes) -> AsyncIterator[bytes]:
    yield body


def _declared_length(headers: Headers) -> int | None:
    """The body's length, or None if it is chunked."""
    match [(name.lower(), value.lower()) for name, value in headers if name.lower() in FRAMING]:
        case []:
            return 0
        case [(b"transfer-encoding", b"chunked")]:
            return None
        case [(b"content-length", value)] if value.isdigit():
            return int(value)
    raise InvalidRequestError("expected one Content-Length, or Transfer-Encoding: chunked")
