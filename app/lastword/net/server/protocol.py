"""One client's connection: its requests, in their order, and the limits on them."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, Protocol, cast
from urllib.parse import unquote

import httptools
import msgspec
from uvicorn.server import ServerState

from lastword.net.downstream import ClientRequest, Downstream
from lastword.net.errors import LimitError
from lastword.net.headers import FRAMING, Headers, date_header, encode_fields
from lastword.net.server.cycle import STATUS_LINES, Cycle
from lastword.net.timers import TimeoutQueue

SHARED = "lastword.shared"  # the key of `Shared` in the lifespan's state
MAX_HEADER_FIELDS = 1000
MAX_PIPELINED_REQUESTS = 100
MAX_UNREAD_BYTES = 64 << 10  # of a body. Reading then pauses, until its handler has taken them
_REFUSED_SECONDS = 1  # for a connection that is one too many to read why
logger = logging.getLogger(__name__)


class ConnectionLimits(Protocol):
    max_connections: int
    header_timeout: float
    idle_connection_timeout: float

    @property
    def max_header_bytes(self) -> int: ...


class Shared:
    """What all clients' connections share: their limits, and who answers their requests."""

    def __init__(
        self,
        limits: ConnectionLimits,
        handle: Callable[[ClientRequest, Downstream], Awaitable[None]],
        note_refusal: Callable[[str], None],
        tls: Callable[[], ssl.SSLContext | None] = lambda: None,
    ) -> None:
        self.max_connections = limits.max_connections
        self.max_header_bytes = limits.max_header_bytes
        self.awaited_heads = TimeoutQueue(limits.header_timeout)
        self.idle_connections = TimeoutQueue(limits.idle_connection_timeout)
        self.handle = handle
        self.note_refusal = note_refusal
        self.tls = tls  # a reload may bring a new certificate


class HttpProtocol(asyncio.Protocol):
    """uvicorn makes one for each connection, and waits for `server_state` to empty at the exit."""

    transport: asyncio.Transport

    def __init__(self, *, server_state: ServerState, app_state: dict[str, Any], **_: Any) -> None:
        self.loop = asyncio.get_running_loop()
        self.caught_up: asyncio.Event | None = None
        self._shared: Shared = app_state[SHARED]
        self._connections = cast(set[object], server_state.connections)
        self._tasks = server_state.tasks
        self._parser = self._new_parser()
        self._skips_body = False  # the parser does, after an offer to upgrade
        self._url = b""
        self._headers: Headers = []
        self._overhead = 0  # bytes since a head ended, or since the last that were body
        self._cycles: list[Cycle] = []  # the first is being answered, and the others wait
        self._arriving: Cycle | None = None  # the one whose body is
        self._awaits_head = False
        self._is_paused = False
        self._is_deaf = False

    # The socket's callbacks.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._scheme = "https" if transport.get_extra_info("sslcontext") else "http"
        shared, limit = self._shared, self._shared.max_connections
        # Whoever has been silent for longest makes room, so silence can't keep others out.
        if len(self._connections) >= limit and not shared.awaited_heads.expire_oldest():
            self._refuse_at("max_connections", 503, f"max_connections ({limit}) are open")
            self.loop.call_later(_REFUSED_SECONDS, self.transport.close)
        else:
            self._connections.add(self)
            self._await_head()

    def data_received(self, data: bytes) -> None:
        if self._is_deaf:
            return
        self._shared.idle_connections.end(self.transport.close)
        try:
            self._parse(data)
        except (httptools.HttpParserError, LimitError) as error:
            cause = error.__context__ or error  # a callback's error comes wrapped
            if isinstance(cause, LimitError):
                self._refuse_at(cause.limit, cause.status, cause.message)
            else:
                logger.warning("a request was refused, since it is not valid HTTP")
                why = "its target can't be read" if error.__context__ else error
                self._refuse(400, "invalid_http", f"the request is not valid HTTP: {why}")
        if not self._cycles:
            self._await_head()
        self.pace_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._shared.awaited_heads.end(self._give_up)
        self._shared.idle_connections.end(self.transport.close)
        self._lose_cycles()
        del self._parser  # it refers back to us

    def pause_writing(self) -> None:
        self.caught_up = asyncio.Event()

    def resume_writing(self) -> None:
        caught_up, self.caught_up = self.caught_up, None
        if caught_up is not None:
            caught_up.set()

    # The parser's callbacks. An exception stops it.

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self._headers) >= MAX_HEADER_FIELDS:
            words = f"the request has more than {MAX_HEADER_FIELDS} header fields"
            raise _at_limit("header_fields", 431, words)
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        if self._skips_body:  # it is the head from `_read_skipped_body`
            self._url, self._headers, self._skips_body = b"", [], False
            return
        if len(self._cycles) > MAX_PIPELINED_REQUESTS:
            raise _at_limit("pipelined_requests", 429, "too many requests are pipelined")
        parser, url = self._parser, httptools.parse_url(self._url)
        path = url.path.decode("ascii")
        request = ClientRequest(
            method=parser.get_method().decode(),
            path=unquote(path) if "%" in path else path,
            raw_path=url.path,
            query=url.query or b"",
            headers=self._headers,
            http_version=parser.get_http_version(),
            scheme=self._scheme,
        )
        self._url, self._headers, self._overhead = b"", [], 0
        if self._awaits_head:
            self._awaits_head = False
            self._shared.awaited_heads.end(self._give_up)
        self._skips_body = parser.should_upgrade() and request.has_body
        may_go_on = parser.should_keep_alive() and request.http_version != "1.0"
        self._arriving = Cycle(self, request, may_go_on)
        self._cycles.append(self._arriving)
        if len(self._cycles) == 1:
            self._begin(self._arriving)

    def on_body(self, piece: bytes) -> None:
        assert self._arriving is not None
        self._overhead = 0
        self._arriving.feed(piece)
        if self._awaits_head:  # it has had an early reply, which it may read only after its upload
            self._shared.awaited_heads.begin(self._give_up)

    def on_message_complete(self) -> None:
        if self._skips_body:
            return
        assert self._arriving is not None
        self._arriving.feed_end()
        self._arriving = None
        self._headers.clear()  # of trailers

    # What a cycle asks of us, and what uvicorn does.

    def pace_reading(self) -> None:
        """One request may wait its turn while we read on, to hear if the client leaves."""
        cycles = self._cycles
        is_full = len(cycles) > 2 or (bool(cycles) and cycles[-1].unread > MAX_UNREAD_BYTES)
        if is_full != self._is_paused and not self.transport.is_closing():
            self._is_paused = is_full
            (self.transport.pause_reading if is_full else self.transport.resume_reading)()

    def on_reply_sent(self) -> None:
        if not self._cycles.pop(0).keeps_alive:
            self.transport.close()
        elif self._cycles:
            self._begin(self._cycles[0])
        else:
            self._shared.idle_connections.begin(self.transport.close)
        if self._is_paused:
            self.pace_reading()

    def shutdown(self) -> None:
        if self._cycles:
            self._cycles[0].keeps_alive = False
        else:
            self.transport.close()

    def _parse(self, data: bytes) -> None:
        limit = self._shared.max_header_bytes
        while data and not self._is_deaf:
            piece = data[: limit - self._overhead]
            self._overhead += (taken := len(piece))
            try:
                self._parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:  # none is granted, so HTTP goes on
                taken = upgrade.args[0]
                if self._skips_body:
                    self._read_skipped_body()
            if self._overhead >= limit:
                words = f"the request's head is larger than max_header_bytes ({limit} bytes)"
                raise _at_limit("max_header_bytes", 431, words)
            data = data[taken:]

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        # So that a request which says `Connection: close` is answered, whatever follows it.
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def _read_skipped_body(self) -> None:
        """A new parser is given a head with the same framing and no offer, and reads on."""
        assert self._arriving is not None
        framing = [pair for pair in self._arriving.request.headers if pair[0] in FRAMING]
        if not self._arriving.keeps_alive:
            framing.append((b"connection", b"close"))
        self._parser = self._new_parser()
        self._parser.feed_data(b"POST / HTTP/1.1\r\n%b\r\n" % encode_fields(framing))

    def _begin(self, cycle: Cycle) -> None:
        # With a context of its own, or a pipelined request would get that of the one before.
        self._tasks.add(self.loop.create_task(self._answer(cycle), context=Context()))

    async def _answer(self, cycle: Cycle) -> None:
        try:
            await self._shared.handle(cycle.request, cycle)
        except Exception:
            logger.exception("a request failed")
        finally:
            self._tasks.discard(cast(asyncio.Task[None], asyncio.current_task(self.loop)))
            cycle.close()
            if not (cycle.is_over or self.transport.is_closing()):
                if not cycle.has_replied:
                    self.transport.write(refusal(500, "internal_error", "it failed: see the log"))
                self.transport.close()  # with no last chunk, so that the client raises

    def _await_head(self) -> None:
        """The time runs from its first byte. Between two requests, the connection is idle."""
        if not self._awaits_head:
            self._awaits_head = True
            self._shared.awaited_heads.begin(self._give_up)

    def _give_up(self) -> None:
        if self._overhead and not self._is_deaf:
            words = "the request's head took longer than header_timeout"
            self._refuse_at("header_timeout", 408, words)
        self._connections.discard(self)
        self.transport.close()

    def _refuse_at(self, limit: str, status: int, words: str) -> None:
        self._shared.note_refusal(limit)
        self._refuse(status, limit, words)

    def _refuse(self, status: int, code: str, words: str) -> None:
        """What it still sends is dropped unread: to close now would reset our answer away."""
        self._is_deaf = True
        current = self._cycles[0] if self._cycles else self._arriving
        self._lose_cycles()
        if current is not None and current.has_replied:
            self.transport.close()  # nothing can stand inside a reply, and no request has two
        elif not self.transport.is_closing():
            self.transport.write(refusal(status, code, words))
            self.transport.write_eof()

    def _lose_cycles(self) -> None:
        cycles, self._cycles, self._arriving = self._cycles, [], None
        for cycle in cycles:
            cycle.lose()
        self.resume_writing()


def refusal(status: int, code: str, words: str) -> bytes:
    """A whole reply, for a connection that will get no other."""
    body = msgspec.json.encode({"error": {"message": f"Lastword: {words}", "code": code}})
    return (
        b"%bcontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n"
        b"%b: %b\r\n\r\n%b" % (STATUS_LINES[status], len(body), *date_header(), body)
    )


def _at_limit(limit: str, status: int, words: str) -> LimitError:
    return LimitError(status, limit, words, limit)
