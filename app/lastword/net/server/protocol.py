"""One client's connection: its requests, in their order, and the limits on them."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any, Protocol, cast
from urllib.parse import unquote

import httptools
import msgspec
from uvicorn.server import ServerState

from lastword.net.downstream import ClientRequest, Upgradable
from lastword.net.errors import HttpError, LimitError
from lastword.net.headers import FRAMING, Headers, date_header, encode_fields
from lastword.net.server.cycle import STATUS_LINES, VERSION, Cycle
from lastword.net.server.upgraded import Upgraded
from lastword.net.shortage import OPEN_FILES, usable_files
from lastword.net.sockets import has_unacknowledged_bytes
from lastword.net.timers import TimeoutQueue

SHARED = "lastword.shared"  # the key of `Shared` in the lifespan's state
MAX_HEADER_FIELDS = 1000
MAX_PIPELINED_REQUESTS = 100
MAX_UNREAD_BYTES = 64 << 10  # of a body, or of requests that wait. Reading then pauses
_REFUSED_SECONDS = 1  # for a connection that is one too many to read why
_FIRST_PROBE_SECONDS = 0.002  # each pause is thrice the last, so the ninth probe is at 6.6 s
_RESET_STEPS, _RESET_STEP_SECONDS = 600, 0.05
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
        handle: Callable[[ClientRequest, Upgradable], Awaitable[None]],
        note_refusal: Callable[[str], None],
        tls: Callable[[], ssl.SSLContext | None] = lambda: None,
    ) -> None:
        self.max_connections = limits.max_connections
        self.usable_files = usable_files()
        self.max_header_bytes = limits.max_header_bytes
        self.awaited_heads = TimeoutQueue(limits.header_timeout)
        self.idle_connections = TimeoutQueue(limits.idle_connection_timeout)
        self.handle = handle
        self.note_refusal = note_refusal
        self.tls = tls  # a reload may bring a new certificate


class HttpProtocol(asyncio.Protocol):
    """uvicorn makes one for each connection, and waits for `server_state` to empty at the exit."""

    transport: asyncio.Transport
    _waiting_bytes = 0  # read since a second request began to wait
    _refusal = b""  # it follows the replies to the requests before it
    _is_dropping_upload = False
    _has_ended = False  # the client will send no more
    _upgraded: Upgraded | None = None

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
            self._turn_away("max_connections", f"max_connections ({limit}) are open")
        elif transport.get_extra_info("socket").fileno() >= shared.usable_files:
            shared.awaited_heads.expire_oldest()
            self._turn_away(OPEN_FILES, f"this instance has run out of {OPEN_FILES}")
        else:
            self._connections.add(self)
            self._await_head()

    def data_received(self, data: bytes) -> None:
        if self._is_deaf:
            if self._upgraded is not None:
                self._upgraded.feed(data)
            elif self._is_dropping_upload:
                self._shared.awaited_heads.begin(self._give_up)
            return
        self._shared.idle_connections.end(self.transport.close)
        try:
            self._parse(data)
        except (httptools.HttpParserError, LimitError) as error:
            is_wrapped = isinstance(error, httptools.HttpParserCallbackError)
            cause = error.__context__ if is_wrapped else error
            if isinstance(cause, LimitError):
                self._refuse_at(cause.limit, cause.status, cause.message)
            else:
                logger.warning("a request was refused, since it is not valid HTTP")
                is_told = isinstance(cause, HttpError) or not is_wrapped
                why = cause if is_told else "its target can't be read"
                self._refuse(400, "invalid_http", f"the request is not valid HTTP: {why}")
        if not self._cycles:
            self._await_head()
        elif len(self._cycles) > 2:
            self._waiting_bytes += len(data)
        self.pace_reading()

    def eof_received(self) -> bool:
        """True if it may still be listening. It has left, or half-closed, and TCP can't say which.

        But a socket that is closed answers a byte with a reset, which fails our next write.
        """
        cycles = self._cycles
        if self._has_ended:
            return bool(cycles)
        if not cycles or cycles[0] is self._arriving or not cycles[0].probe():
            return False
        self._has_ended = True
        self._drop_arriving()
        self.loop.call_later(_FIRST_PROBE_SECONDS, self._probe, 1)
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._shared.awaited_heads.end(self._give_up)
        self._shared.idle_connections.end(self.transport.close)
        self._lose_cycles()
        if self._upgraded is not None:
            self._upgraded.lose()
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
        if request.repeats_header or not request.header(b"host"):
            _check_host(request)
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
        """Requests may wait their turn while we read on, to hear if the client leaves."""
        cycles = self._cycles
        is_full = bool(cycles) and cycles[-1].unread > MAX_UNREAD_BYTES
        if len(cycles) > 2:
            is_many = len(cycles) >= MAX_PIPELINED_REQUESTS
            is_full = is_full or is_many or self._waiting_bytes > MAX_UNREAD_BYTES
        elif self._waiting_bytes:
            self._waiting_bytes = 0
        if is_full != self._is_paused and not self.transport.is_closing():
            self._is_paused = is_full
            (self.transport.pause_reading if is_full else self.transport.resume_reading)()

    def on_reply_sent(self) -> None:
        if not self._cycles.pop(0).keeps_alive:
            self._close()
        elif self._cycles:
            self._begin(self._cycles[0])
        elif self._is_deaf:
            if self._refusal and not self.transport.is_closing():
                self.transport.write(self._refusal)
            self._close()
        else:
            self._shared.idle_connections.begin(self.transport.close)
        if self._is_paused:
            self.pace_reading()

    def switch(self, patience: float, on_gone: Callable[[], None]) -> Upgraded:
        if self._is_deaf or len(self._cycles) > 1 or self._overhead:
            self.transport.close()  # it did not wait for the 101, and its bytes were read as HTTP
        self._cycles, self._arriving, self._is_deaf = [], None, True
        self._upgraded = Upgraded(self, patience, on_gone)
        return self._upgraded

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
            except httptools.HttpParserUpgrade as upgrade:  # HTTP goes on, until a `switch`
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
            if self._upgraded is not None:
                self._upgraded.close()
                self._upgraded = None
            if not (cycle.is_over or self.transport.is_closing()):
                if not cycle.has_replied:
                    cycle.write_head(refusal(500, "internal_error", "it failed: see the log"))
                elif self._has_ended:
                    cycle.spoil_probes()
                self._break_off(cycle)

    def _probe(self, sent: int) -> None:
        if self._cycles and sent < len(VERSION) and not self.transport.is_closing():
            self._cycles[0].probe()
            self.loop.call_later(_FIRST_PROBE_SECONDS * 3**sent, self._probe, sent + 1)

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

    def _turn_away(self, limit: str, words: str) -> None:
        self._shared.note_refusal(limit)
        self._is_deaf = True
        self.transport.write(refusal(503, limit, words))
        self._end_writing()
        self.loop.call_later(_REFUSED_SECONDS, self.transport.close)

    def _refuse(self, status: int, code: str, words: str) -> None:
        current, self._refusal = self._arriving, refusal(status, code, words)
        self._drop_arriving()
        if self._cycles or self.transport.is_closing():
            return
        if current is not None and current.has_replied:
            self._break_off(current)  # nothing can stand inside a reply, and no request has two
        else:
            self.transport.write(self._refusal)
            self._close()

    def _drop_arriving(self) -> None:
        """And all that comes after it."""
        arriving, self._arriving, self._is_deaf = self._arriving, None, True
        if arriving in self._cycles:
            self._cycles.pop().lose()
            if not self._cycles:
                self.resume_writing()

    def _break_off(self, cycle: Cycle) -> None:
        """With no last chunk, so that the client raises."""
        if cycle.ends_at_close:
            self._is_deaf = True
            self._lose_cycles()
            self.loop.call_later(_RESET_STEP_SECONDS, self._reset, _RESET_STEPS)
        else:
            self._close()

    def _reset(self, steps: int) -> None:
        """Once the client has what we wrote, since a reset drops the rest."""
        transport = self.transport
        if transport.is_closing():
            return
        sock = transport.get_extra_info("socket")
        if steps and (transport.get_write_buffer_size() or has_unacknowledged_bytes(sock)):
            self.loop.call_later(_RESET_STEP_SECONDS, self._reset, steps - 1)
        else:
            transport.abort()

    def _close(self) -> None:
        """In stages if the client may still be sending, or a reset could erase our reply."""
        self._is_dropping_upload = self._arriving is not None
        may_send = self._arriving or self._overhead or self._is_deaf or self._cycles
        if self._has_ended or not may_send:
            self.transport.close()
            return
        self._is_deaf = True
        self._lose_cycles()
        self._end_writing()
        self._await_head()
        self.pace_reading()

    def _end_writing(self) -> None:
        if not self.transport.is_closing():
            with contextlib.suppress(OSError):  # it has been reset, and the loop will hear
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


def _check_host(request: ClientRequest) -> None:
    hosts = [name for name, _ in request.headers].count(b"host")
    if hosts > 1 or (not hosts and request.http_version == "1.1"):
        raise HttpError(400, "invalid_http", "it needs exactly one Host header")


def _at_limit(limit: str, status: int, words: str) -> LimitError:
    return LimitError(status, limit, words, limit)
