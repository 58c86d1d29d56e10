"""One request's body and its reply, on a connection that others use before and after it."""

import asyncio
import io
import sys
from collections.abc import Callable
from http import HTTPStatus
from typing import Protocol

from lastword.net.downstream import ClientLeft, ClientRequest, was_turned_away
from lastword.net.duplex import SWITCHING, UPGRADE, ClientDuplex
from lastword.net.headers import Headers, encode_fields
from lastword.net.sockets import reset_at_close

_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
VERSION = b"HTTP/1.1 "
STATUS_LINES = {n: b"%b%d %b\r\n" % (VERSION, n, _PHRASES.get(n, b"")) for n in range(100, 1000)}
_CONTINUE = STATUS_LINES[100] + b"\r\n"
_LAST_CHUNK = b"0\r\n\r\n"
_MAX_COPIED_BYTES = 1 << 20  # to save a write. A longer copy would hold the event loop


class ClientConnection(Protocol):
    loop: asyncio.AbstractEventLoop
    transport: asyncio.Transport
    caught_up: asyncio.Event | None  # only while the client is behind

    def pace_reading(self) -> None: ...

    def on_reply_sent(self) -> None: ...

    def switch(self, patience: float, on_gone: Callable[[], None]) -> ClientDuplex: ...


class Cycle:
    """An `Upgradable`, whose docstrings say what its methods do."""

    amend_headers: Callable[[Headers], Headers] | None = None
    ends_at_close = False  # a reply is under way that has neither a length nor chunks
    _sent_ahead = 0  # bytes of the next status line

    def __init__(
        self, connection: ClientConnection, request: ClientRequest, keeps_alive: bool
    ) -> None:
        self.request = request
        self.keeps_alive = keeps_alive
        self.unread = 0  # bytes of the body
        self.has_replied = False  # in part, at least
        self.is_over = False  # the whole reply is sent, or the client is gone
        self._connection = connection
        self._transport = connection.transport
        self._body: io.BytesIO | None = None
        self._has_more_body = self._wants_body = True
        self._owes_continue = request.header(b"expect").lower() == b"100-continue"
        self._reader: asyncio.Future[None] | None = None
        self._on_gone: Callable[[], None] | None = None
        self._queued: list[bytes] = []
        self._owed: int | None = None  # bytes of the reply's body. None if it is in chunks
        self._is_ended = False

    # The connection's side.

    def feed(self, piece: bytes) -> None:
        if self._wants_body:
            self._body = self._body or io.BytesIO()
            self.unread += self._body.write(piece)
            self._wake_reader()

    def feed_end(self) -> None:
        self._has_more_body = False
        self._wake_reader()

    def lose(self) -> None:
        """The client is gone, or is to get a refusal instead."""
        self._finish()
        if self._on_gone is not None:
            self._on_gone()

    def probe(self) -> bool:
        """Send one byte that changes nothing, if there is one. It can do `len(VERSION)` of them.

        That is the next of the status line, or a zero in front of the next chunk's size.
        """
        if not self.has_replied:
            self._transport.write(VERSION[self._sent_ahead : self._sent_ahead + 1])
            self._sent_ahead += 1
        elif self._owed is None:
            self._transport.write(b"0")
        return not self.has_replied or self._owed is None

    def spoil_probes(self) -> None:
        """Before a break, which a client could otherwise read as a last chunk, of size zero."""
        if self.has_replied and self._owed is None:
            self._transport.write(b"1")

    def write_head(self, data: bytes) -> None:
        ahead, self._sent_ahead = self._sent_ahead, 0
        self._transport.write(data[ahead:])

    # The handler's side.

    async def read(self) -> bytes | None:
        if self._owes_continue and not (self.is_over or self._transport.is_closing()):
            self._owes_continue = False
            if self.request.http_version != "1.0":
                self.write_head(_CONTINUE)
        while self._body is None and self._has_more_body and not self.is_over:
            self._reader = self._connection.loop.create_future()
            await self._reader
        if self.is_over:
            raise ClientLeft
        return self._take_body()

    def watch(self, on_gone: Callable[[], None]) -> None:
        self._on_gone, self._wants_body = on_gone, False
        if self.is_over:
            on_gone()
        elif self.unread:
            self._take_body()

    def start(self, status: int, headers: Headers) -> None:
        self._owes_continue = False
        if status == 503 and was_turned_away.get() and self.request.header(b"x-lastword-resends"):
            self._hand_back()
        if self.amend_headers is not None:
            headers = self.amend_headers(headers)
        head, fields = STATUS_LINES[status] + encode_fields(headers), dict(headers)
        if b"close" in fields.get(b"connection", b""):
            self.keeps_alive = False
        elif not self.keeps_alive:
            head += b"connection: close\r\n"
        if self.request.method == "HEAD" or status in (204, 304):
            self._owed = 0
        elif b"content-length" in fields:
            self._owed = int(fields[b"content-length"])
        elif self.request.http_version == "1.0" and not _is_nginxs_stream(self.request, fields):
            self._owed, self.ends_at_close = sys.maxsize, True
            reset_at_close(self._transport.get_extra_info("socket"), True)  # until it is whole
        else:
            head += b"transfer-encoding: chunked\r\n"
        self._queued += head, b"\r\n"

    def upgrade(self, headers: Headers, patience: float) -> ClientDuplex:
        assert self._on_gone is not None, "it is watched"
        if self.is_over or self._transport.is_closing():
            raise ClientLeft
        self.write_head(STATUS_LINES[SWITCHING] + encode_fields(UPGRADE + headers) + b"\r\n")
        self.has_replied = True
        self._finish()
        return self._connection.switch(patience, self._on_gone)

    def write(self, data: bytes) -> bool:
        connection, size = self._connection, len(data)
        is_chunk = self._owed is None and size > 0
        if self._owed is not None:
            data = self._counted(data, self._owed)
        # A task drains before it waits, so what it writes until then can share a packet.
        in_task = asyncio.current_task(connection.loop)
        if in_task or self._queued or connection.caught_up or size > _MAX_COPIED_BYTES:
            self._queued += (b"%x\r\n" % size, data, b"\r\n") if is_chunk else (data,)
            return False
        if not (self.is_over or self._transport.is_closing()):
            self._transport.write(b"%x\r\n%b\r\n" % (size, data) if is_chunk else data)
        return True

    def end(self) -> None:
        if self._owed and not self.ends_at_close:
            raise RuntimeError("the reply is shorter than its Content-Length")
        self._queued.append(_LAST_CHUNK if self._owed is None else b"")
        self._is_ended = True

    async def drain(self) -> None:
        connection = self._connection
        while self._queued and connection.caught_up:
            await connection.caught_up.wait()
        queued, self._queued = self._queued, []
        if self.is_over or not queued or self._transport.is_closing():
            return
        self.has_replied = True
        if self._sent_ahead:
            queued[0], self._sent_ahead = queued[0][self._sent_ahead :], 0
        if sum(map(len, queued)) <= _MAX_COPIED_BYTES:
            queued = [b"".join(queued)]
        for piece in queued:
            if not self._transport.is_closing():
                self._transport.write(piece)
        if self._is_ended:
            if self.ends_at_close:
                self.ends_at_close = False
                reset_at_close(self._transport.get_extra_info("socket"), False)
            self._finish()
            connection.on_reply_sent()

    def close(self) -> None:
        self._on_gone = None

    def _hand_back(self) -> None:
        """Hang up inside a head that says why, in place of the reply. See deploy/nginx.conf.

        Only a broken reply to a POST makes nginx pass over a replica from then on.
        """
        if not (self.is_over or self._transport.is_closing()):
            self.write_head(STATUS_LINES[503] + b"x-lastword-resend: 1\r\n")
            self.has_replied, self.keeps_alive = True, False
            self._finish()
            self._connection.on_reply_sent()

    def _counted(self, data: bytes, owed: int) -> bytes:
        if self.request.method == "HEAD":
            return b""
        if len(data) > owed:
            raise RuntimeError("the reply is longer than its Content-Length")
        self._owed = owed - len(data)
        return data

    def _take_body(self) -> bytes | None:
        if self._body is None:
            return None
        piece, self._body, self.unread = self._body.getvalue(), None, 0
        self._connection.pace_reading()
        return piece

    def _finish(self) -> None:
        self.is_over, self._wants_body, self._body, self.unread = True, False, None, 0
        self._wake_reader()

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None and not reader.cancelled():
            reader.set_result(None)


def _is_nginxs_stream(request: ClientRequest, fields: dict[bytes, bytes]) -> bool:
    """By default nginx asks in HTTP/1.0 with this needless header, and it reads chunks.

    They show a break even through a forwarded port, which turns a reset into a clean close.
    """
    is_json = fields.get(b"content-type", b"").startswith(b"application/json")
    return request.header(b"connection") == b"close" and not is_json
