"""Serves TLS: a protocol to the socket, and a transport to the HTTP protocol above it.

The event loop's own TLS would hide a connection from that protocol until its handshake is over,
and would drop what a slow client has not read 30 s after a close. Here the protocol has it from
the first moment, so `header_timeout` and `max_connections` cover the handshake too.
"""

import asyncio
import ssl
from typing import Any, cast

from lastword.net.server.protocol import SHARED, HttpProtocol, refusal
from lastword.net.transport.tls import TlsSession

_HANDSHAKE_RECORD = b"\x16"
_WRITE_BYTES = 64 << 10  # at a time, since a session's buffer never shrinks


class TlsLayer(asyncio.Protocol, asyncio.Transport):
    _socket: asyncio.Transport
    _session: TlsSession

    def __init__(self, *, app_state: dict[str, Any], **arguments: Any) -> None:
        self._context: ssl.SSLContext = app_state[SHARED].tls()
        self._http = HttpProtocol(app_state=app_state, **arguments)
        self._has_heard = False
        self._is_secure = False
        self._is_done_writing = False
        self._early = b""  # a refusal, which waits for the handshake

    # What the socket tells us.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._session = TlsSession(self._context, None, self._socket.write)
        self._http.connection_made(self)

    def data_received(self, data: bytes) -> None:
        if self._is_done_writing:
            if self._is_secure:
                self._http.data_received(b"")  # it drops the bytes, but waits while they come
            return
        if not (self._has_heard or data.startswith(_HANDSHAKE_RECORD)):
            self._socket.write(refusal(400, "https_required", "this port serves TLS: use https://"))
            self._is_done_writing = True
            self._socket.write_eof()
            return
        self._has_heard = True
        try:
            if not self._is_secure:
                if not self._session.shake_hands(data):
                    return
                self._is_secure, data = True, b""
                if self._early:
                    self.write(self._early)
                    self.write_eof()
                    return
        except ssl.SSLError:
            self.abort()
            return
        if plain := self._session.decrypt(data):
            self._http.data_received(plain)
        if self._session.failure:
            self.abort()
        elif self._session.has_ended and not self.eof_received():
            self.close()

    def eof_received(self) -> bool:
        return self._http.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_done_writing = True
        self._http.connection_lost(exc)
        del self._http  # it refers back to us

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    # What the HTTP protocol asks of us.

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._is_secure:
            self._early += data
            return
        for start in range(0, len(data), _WRITE_BYTES):
            if not (self._is_done_writing or self.is_closing()):
                self._session.write(bytes(data[start : start + _WRITE_BYTES]))

    def write_eof(self) -> None:
        if self._notify_close():
            self._socket.write_eof()

    def close(self) -> None:
        self._notify_close()
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._context if name == "sslcontext" else self._socket.get_extra_info(name, default)

    def _notify_close(self) -> bool:
        """False if that can't be said yet, or any more."""
        if not self._is_secure or self._is_done_writing or self.is_closing():
            return False
        self._is_done_writing = True
        self._session.notify_close()
        return True
