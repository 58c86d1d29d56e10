"""The client's connection, for the length of one request."""

from collections.abc import Callable
from typing import Protocol

from lastword.http.headers import Headers


class ClientLeft(Exception):
    """It left in the middle of its request's body."""


class Downstream(Protocol):
    """`start`, `write` and `end` never wait, so a socket's callback can use them.

    A reply that is started and never ended breaks off: the server closes the connection without
    the last chunk, and every HTTP client raises.
    """

    amend_headers: Callable[[Headers], Headers] | None  # of the reply, whoever starts it

    async def read(self) -> bytes | None:
        """The next piece of the request's body, or None after the last. Raises `ClientLeft`."""

    def watch(self, on_gone: Callable[[], None]) -> None:
        """Call back as soon as the client leaves. The rest of its body is dropped."""

    def start(self, status: int, headers: Headers) -> None: ...

    def write(self, data: bytes) -> bool:
        """True if it has gone out. Otherwise it is queued, and `drain` must precede any wait."""

    def end(self) -> None: ...

    async def drain(self) -> None:
        """Send what is queued. It waits while the client is behind."""
