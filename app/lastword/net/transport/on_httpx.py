"""The transport through a SOCKS or an https:// proxy: stock httpx, held to our promises.

Each request borrows a stock transport that holds a single connection. Closing that transport is
the only way to free a tunnel that failed or was cancelled half-built, and httpx's own pool slows
down with every connection that it holds.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import httpcore
import httpx

from lastword.net.duplex import SWITCHING
from lastword.net.shortage import shortage_now
from lastword.net.transport.base import (
    PROXY_WANTS_KEY,
    TUNNEL_REFUSALS,
    ConnectError,
    ConnectTimeoutError,
    IncomingReply,
    InvalidRequestError,
    OutgoingRequest,
    ProtocolError,
    ProxyRefusedError,
    PulledBody,
    ReadError,
    ShortageError,
    TransportError,
)
from lastword.net.transport.dial import enable_tcp_keepalive
from lastword.net.transport.pool import CAUTIOUS_IDLE_SECONDS, MAX_IDLE_CONNECTIONS
from lastword.net.transport.response import MAX_TURN_BYTES


class HttpxTransport:
    """A `Transport`, whose docstrings say what its methods do."""

    is_proxied = True

    def __init__(self, url: httpx.URL, ssl_context: ssl.SSLContext, proxy: httpx.Proxy) -> None:
        self._url = url
        self._ssl_context = ssl_context
        self._proxy = proxy
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._closed = False

    async def send(self, request: OutgoingRequest, connect_timeout: float) -> IncomingReply:
        stock = self._idle.pop() if self._idle else self._open_stock()
        try:
            response = await _send(stock, self._url, request, connect_timeout)
            if response.status_code == PROXY_WANTS_KEY:
                raise ProxyRefusedError(response.status_code)
        except BaseException:
            await stock.aclose()
            raise
        is_switched = request.is_upgrade and response.status_code == SWITCHING
        return (_HttpxSwitched if is_switched else _HttpxReply)(
            response, lambda: self._give_back(stock)
        )

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop().aclose()

    def _open_stock(self) -> httpx.AsyncHTTPTransport:
        limits = httpx.Limits(max_connections=None, keepalive_expiry=CAUTIOUS_IDLE_SECONDS)
        return httpx.AsyncHTTPTransport(verify=self._ssl_context, proxy=self._proxy, limits=limits)

    async def _give_back(self, stock: httpx.AsyncHTTPTransport) -> None:
        if self._closed or len(self._idle) >= MAX_IDLE_CONNECTIONS:
            await stock.aclose()
        else:
            self._idle.append(stock)


async def _send(
    stock: httpx.AsyncHTTPTransport, url: httpx.URL, request: OutgoingRequest, timeout: float
) -> httpx.Response:
    """Send it, with all that comes before its first byte counted as connecting."""
    deadline = asyncio.timeout(timeout)
    connected = False

    async def follow(event: str, details: dict[str, Any]) -> None:
        nonlocal connected
        if event.endswith("connect_tcp.complete"):
            enable_tcp_keepalive(details["return_value"].get_extra_info("socket"))
        elif event.endswith("send_request_headers.started"):
            connected = details["request"].method != b"CONNECT"
            if connected and not deadline.expired():
                deadline.reschedule(None)

    upload, extensions = _HttpxUpload(request), {"trace": follow}
    outgoing = httpx.Request(
        request.method, url, headers=request.headers, stream=upload, extensions=extensions
    )
    outgoing.url = _ExactURL(url, request.target)
    try:
        async with deadline:
            return await stock.handle_async_request(outgoing)
    except httpx.LocalProtocolError:
        # httpx's message quotes the header or target, which may hold a key.
        raise InvalidRequestError("the request is not valid HTTP") from None
    except (httpx.TransportError, OSError) as error:
        if deadline.expired():
            raise ConnectTimeoutError(f"no connection through the proxy in {timeout} s") from None
        if isinstance(error, httpx.ProxyError):
            for status in TUNNEL_REFUSALS:
                if str(error).startswith(str(status)):
                    raise ProxyRefusedError(status) from None
        if not connected:
            if limit := shortage_now():
                raise ShortageError(limit) from error
            raise ConnectError(f"cannot connect through the proxy: {error}") from error
        if isinstance(error, httpx.TransportError | ssl.SSLError):
            raise _as_ours(error) from error
        raise  # it is the upload's own


def _as_ours(error: Exception) -> TransportError:
    return (ProtocolError if isinstance(error, httpx.ProtocolError) else ReadError)(str(error))


class _ExactURL(httpx.URL):
    """Carries the target unchanged. As an extension it would replace CONNECT's target too."""

    def __init__(self, url: httpx.URL, target: bytes) -> None:
        super().__init__(url)
        self._target = target

    @property
    def raw_path(self) -> bytes:
        return self._target


class _HttpxUpload(httpx.AsyncByteStream):
    def __init__(self, request: OutgoingRequest) -> None:
        self._request = request

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._request.pieces()


class _HttpxReply(PulledBody):
    def __init__(self, response: httpx.Response, give_back: Callable[[], Awaitable[None]]) -> None:
        super().__init__(_chunks_of(response))
        if "transfer-encoding" in response.headers:  # chunks overrule a length
            response.headers.pop("content-length", None)
        self.status = response.status_code
        self.headers = [(name.lower(), value) for name, value in response.headers.raw]
        self._response = response
        self._give_back: Callable[[], Awaitable[None]] | None = give_back

    async def aclose(self) -> None:
        give_back, self._give_back = self._give_back, None
        if give_back is not None:
            await self._response.aclose()
            await give_back()


class _HttpxSwitched(_HttpxReply):
    def __init__(self, response: httpx.Response, give_back: Callable[[], Awaitable[None]]) -> None:
        super().__init__(response, give_back)
        self._stream: httpcore.AsyncNetworkStream = response.extensions["network_stream"]
        self._chunks = self._read()
        self._unsent = bytearray()
        self._sending: asyncio.Task[None] | None = None

    def write(self, data: bytes) -> bool:
        self._unsent += data
        self._sending = self._sending or asyncio.create_task(self._send())
        return False

    async def drain(self) -> None:
        if self._sending is not None:
            await asyncio.wait([self._sending])

    async def aclose(self) -> None:
        if self._sending is not None:
            self._sending.cancel()
        await super().aclose()

    async def _send(self) -> None:
        while self._unsent:
            data, self._unsent = bytes(self._unsent), bytearray()
            with suppress(httpcore.NetworkError, ssl.SSLError):  # the reader hears of it
                await self._stream.write(data)
        self._sending = None

    async def _read(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._stream.read(MAX_TURN_BYTES):
                yield chunk
        except (httpcore.NetworkError, ssl.SSLError) as error:
            raise _as_ours(error) from error


async def _chunks_of(response: httpx.Response) -> AsyncIterator[bytes]:
    assert isinstance(response.stream, httpx.AsyncByteStream)
    try:
        async for chunk in response.stream:
            yield chunk
    except (httpx.TransportError, ssl.SSLError) as error:  # httpx lets the latter through
        raise _as_ours(error) from error
