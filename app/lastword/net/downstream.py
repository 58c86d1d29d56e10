"""The client's side of an exchange: its request up to the body, and its connection."""

from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from msgspec import Struct

from lastword.net.duplex import ClientDuplex
from lastword.net.headers import Headers

# This request was refused before it had any effect, so another replica may have it.
was_turned_away = ContextVar("was_turned_away", default=False)


class ClientRequest(Struct, kw_only=True):
    method: str = "GET"
    path: str = "/"  # percent-decoded
    raw_path: bytes = b"/"
    query: bytes = b""
    headers: Headers
    http_version: str = "1.1"
    scheme: str = "http"
    # A header's last value, or nothing. A method would cost each of its many callers a frame.
    header: Callable[[bytes], bytes] = bytes
    repeats_header: bool = False

    def __post_init__(self) -> None:
        values = defaultdict(bytes, self.headers)
        self.header, self.repeats_header = values.__getitem__, len(values) < len(self.headers)

    def take_off(self, root: str) -> None:
        """For serving below a path such as /llm, which a proxy in front may have taken off already.

        Of the root alone nothing is left, which FastAPI redirects to the one with a slash.
        """
        raw_root = root.encode()
        if self.raw_path == raw_root or self.raw_path.startswith(raw_root + b"/"):
            self.raw_path = self.raw_path.removeprefix(raw_root)
            self.path = self.path.removeprefix(root)

    @property
    def asks_for_socket(self) -> bool:
        return b"websocket" in self.header(b"upgrade").lower()

    @property
    def has_body(self) -> bool:
        return bool(self.header(b"transfer-encoding") or int(self.header(b"content-length") or 0))


class ClientLeft(Exception):
    """It left in the middle of its request's body."""


class Downstream(Protocol):
    """`start`, `write` and `end` never wait, so a socket's callback can use them.

    A reply that is started and never ended breaks off: the server closes the connection without
    the last chunk, or resets it if there are no chunks, and every HTTP client raises.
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


class Upgradable(Downstream, Protocol):
    def upgrade(self, headers: Headers, patience: float) -> ClientDuplex:
        """Send a 101, in place of `start`. `patience` is for a client that does not read."""
