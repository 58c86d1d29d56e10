"""One connection to an upstream: bytes in, bytes out, and an exact account of how it ended."""

import asyncio
import os
import socket
import ssl
import sys
from typing import Protocol, cast

from lastword.net.sockets import has_unacknowledged_bytes
from lastword.net.transport.tls import TlsSession


class Reader(Protocol):
    def feed(self, data: bytes) -> None: ...

    def feed_end(self, error: Exception | None) -> None:
        """The peer closed the connection (`None`), or it broke."""


class UpstreamConnection(asyncio.Protocol):
    """Hands what arrives to `receiver`. With none it is idle, and any byte closes it."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.receiver: Reader | None = None
        self.crossed_close = False  # the peer closed it before all that we wrote had arrived
        self._closed = False
        self._tls: TlsSession | None = None
        self._handshake: asyncio.Future[Exception | None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        if self._closed:
            raise ConnectionResetError("the connection closed before the TLS handshake")
        self._tls = TlsSession(context, host, self._send)
        self._handshake = handshake = asyncio.get_running_loop().create_future()
        self.data_received(b"")
        if error := await handshake:
            raise error

    def write(self, data: bytes) -> None:
        """Queue `data`. A failure is reported to the receiver."""
        if self._tls is None:
            self._send(data)
            return
        try:
            self._tls.write(data)
        except ssl.SSLError as error:
            self._end(error)

    async def drain(self) -> None:
        await self._writable.wait()
        await asyncio.sleep(0)  # a fast upload must not starve other streams, or its own reply

    def pause_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()

    def close(self) -> None:
        """Close at once, without waiting for unsent bytes or for the peer."""
        self.receiver = None
        if not self._closed:
            self._closed = True
            self._writable.set()
            self._transport.abort()

    @property
    def is_behind(self) -> bool:
        return not self._writable.is_set()

    @property
    def is_closed(self) -> bool:
        return self._closed or self._transport.is_closing()

    def is_reusable(self) -> bool:
        """Whether it is open and quiet. The kernel may know of a close before the loop does."""
        if self.is_closed or self._transport.get_write_buffer_size():
            return False
        try:
            self._receive_now()
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    # The event loop's callbacks.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.socket: socket.socket = transport.get_extra_info("socket")

    def data_received(self, data: bytes) -> None:
        if (tls := self._tls) is not None:
            if self._handshake is not None:
                if not self._shake_hands(tls, data):
                    return
                data = b""
            data = tls.decrypt(data)
        if data and self.receiver is not None:
            self.receiver.feed(data)
        elif data:
            self.close()
        if tls is not None and tls.has_ended:
            self._end(tls.failure)

    def eof_received(self) -> None:
        # Under TLS this is an end without close_notify. Many healthy servers end that way, so
        # like httpx we accept it, and leave it to the reply's framing to show a cut.
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        # The loop gives up on a socket too soon in two cases: a failed write leaves an early
        # reply unread, and libuv reports a reset that comes with data as a clean end.
        try:
            while self.receiver is not None and (data := self._receive_now()):
                self.data_received(data)
        except BlockingIOError:
            pass
        except OSError as error:
            exc = exc or error
        self._end(exc)
        self._tls = None  # it refers back to us

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _send(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _shake_hands(self, tls: TlsSession, data: bytes) -> bool:
        try:
            if tls.shake_hands(data):
                self._end_handshake(None)
                return True
        except ssl.SSLError as error:
            self._end(error)
        return False

    def _receive_now(self) -> bytes:
        # The loop's wrapper has no recv(), so borrow its descriptor.
        if (fileno := self.socket.fileno()) < 0:
            return b""
        if sys.platform != "win32":
            return os.read(fileno, 16 * 1024)
        borrowed = socket.socket(self.socket.family, socket.SOCK_STREAM, 0, fileno)
        try:
            borrowed.setblocking(False)
            return borrowed.recv(16 * 1024)
        finally:
            borrowed.detach()

    def _end_handshake(self, error: Exception | None) -> None:
        handshake, self._handshake = self._handshake, None
        if handshake is not None and not handshake.done():
            handshake.set_result(error)

    def _end(self, error: Exception | None) -> None:
        receiver = self.receiver
        if error is None and not self._closed:
            # A clean close acknowledges all that had arrived. A reset proves nothing.
            self.crossed_close = has_unacknowledged_bytes(self.socket)
        self.close()
        if self._handshake is not None:
            self._end_handshake(error or ConnectionResetError("closed during the TLS handshake"))
        if receiver is not None:
            receiver.feed_end(error)
