"""Opening a connection: the name's addresses, a race among them (RFC 8305), a tunnel, TLS."""

import asyncio
import base64
import contextlib
import errno
import ipaddress
import itertools
import socket
import ssl
from http.client import responses

import httpx

from lastword.net.shortage import shortage_behind
from lastword.net.transport.base import (
    TUNNEL_REFUSALS,
    ConnectError,
    ConnectTimeoutError,
    OutgoingRequest,
    ProxyRefusedError,
    ShortageError,
    TransportError,
)
from lastword.net.transport.connection import UpstreamConnection
from lastword.net.transport.response import ResponseReader

NEXT_ADDRESS_SECONDS = 0.25

# A NAT forgets a silent connection within minutes, and a model can think for longer.
# macOS calls the first option TCP_KEEPALIVE.
_PROBES = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 6}


class Route:
    """The way to one origin: straight, or through an http:// proxy.

    The proxy gets a plain request whole, with the origin in its target. For TLS it opens a tunnel,
    and sees nothing of the requests in it. So it does for an upgrade, which proxies would drop.
    """

    def __init__(
        self,
        url: httpx.URL,
        ssl_context: ssl.SSLContext,
        proxy: httpx.Proxy | None,
        tunnels: bool = False,
    ) -> None:
        self.host, port = _address_of(url)
        self.is_proxied = proxy is not None
        self._name = f"{self.host}:{port}{' through the proxy' if proxy else ''}"
        self._peer = _address_of(proxy.url if proxy else url)
        self._ssl_context = ssl_context if url.scheme == "https" else None
        self._tunnel_request = self._target_prefix = self._proxy_fields = b""
        if proxy and (self._ssl_context or tunnels):
            origin = url.netloc if url.port else b"%b:%d" % (url.netloc, port)
            fields = b"host: %b\r\n%b" % (origin, _credentials_for(proxy))
            self._tunnel_request = b"CONNECT %b HTTP/1.1\r\n%b\r\n" % (origin, fields)
        elif proxy:
            self._target_prefix = b"http://" + url.netloc
            self._proxy_fields = _credentials_for(proxy)

    def head_of(self, request: OutgoingRequest) -> bytes:
        target, fields = self._target_prefix + request.target, request.fields + self._proxy_fields
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (request.method.encode(), target, fields)

    async def dial(self, timeout: float) -> UpstreamConnection:
        (host, port), deadline = self._peer, asyncio.timeout(timeout)
        try:
            with contextlib.ExitStack() as on_failure:
                async with deadline:
                    connection = await _connect_to_any(await _resolve(host, port), port)
                    on_failure.callback(connection.close)
                    if self._tunnel_request:
                        await _open_tunnel(connection, self._tunnel_request)
                    if self._ssl_context is not None:
                        await connection.start_tls(self._ssl_context, self.host.rstrip("."))
                if connection.is_closed:
                    raise ConnectionResetError("the connection closed as soon as it was made")
                enable_tcp_keepalive(connection.socket)
                on_failure.pop_all()
                return connection
        except (OSError, UnicodeError) as error:  # the latter for a name that DNS cannot hold
            if deadline.expired():
                raise ConnectTimeoutError(f"no connection to {self._name} in {timeout} s") from None
            if limit := shortage_behind(error):
                raise ShortageError(limit) from error
            raise ConnectError(f"cannot connect to {self._name}: {error}") from error


def enable_tcp_keepalive(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):  # not every system has every option
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _PROBES.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _address_of(url: httpx.URL) -> tuple[str, int]:
    return url.raw_host.decode("ascii"), url.port or (443 if url.scheme == "https" else 80)


def _credentials_for(proxy: httpx.Proxy) -> bytes:
    if proxy.raw_auth is None:
        return b""
    return b"proxy-authorization: Basic %b\r\n" % base64.b64encode(b":".join(proxy.raw_auth))


async def _open_tunnel(connection: UpstreamConnection, request: bytes) -> None:
    if connection.is_closed:  # a reader would never hear of it
        raise ConnectionResetError("the connection closed as soon as it was made")
    reply = ResponseReader(connection, "CONNECT", release=lambda _: None)
    reply.request_is_sent = reply.opens_tunnel = True
    connection.write(request)
    try:
        await reply.wait_for_head()
    except TransportError as error:
        raise ConnectionError("it gave no valid answer to CONNECT") from error
    finally:
        reply.abort()  # a refusal's body, if it has one
    if reply.status in TUNNEL_REFUSALS:
        raise ProxyRefusedError(reply.status)
    if reply.status >= 300:
        raise ConnectionError(f"it answered {reply.status} {responses.get(reply.status, '')}")


async def _resolve(host: str, port: int) -> list[str]:
    """The host's addresses, with the families taking turns."""
    with contextlib.suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    families: dict[int, list[str]] = {}
    for family, _, _, _, address in found:
        families.setdefault(family, []).append(str(address[0]))
    turns = itertools.chain.from_iterable(itertools.zip_longest(*families.values()))
    return [address for address in turns if address is not None]


async def _connect(address: str, port: int) -> UpstreamConnection:
    loop = asyncio.get_running_loop()
    try:
        _, connection = await loop.create_connection(UpstreamConnection, address, port)
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL and not _has_way_to(address, port):
            raise ConnectionError("this machine has no address from which to reach it") from None
        raise
    return connection


def _has_way_to(address: str, port: int) -> bool:
    """With IPv6 turned off, the error is that for no free port. This sends nothing."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as sock:
        return sock.connect_ex((address, port)) == 0


async def _connect_to_any(addresses: list[str], port: int) -> UpstreamConnection:
    if len(addresses) == 1:
        return await _connect(addresses[0], port)
    waiting = addresses[::-1]
    attempts: set[asyncio.Task[UpstreamConnection]] = set()
    error: BaseException = OSError("the name has no address")
    try:
        while waiting or attempts:
            if waiting:
                attempts.add(asyncio.create_task(_connect(waiting.pop(), port)))
            finished, _ = await asyncio.wait(
                attempts,
                timeout=NEXT_ADDRESS_SECONDS if waiting else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            for attempt in finished:
                attempts.remove(attempt)
                if (failure := attempt.exception()) is None:
                    return attempt.result()
                error = error if shortage_behind(error) else failure
        raise error
    finally:
        for attempt in attempts:
            attempt.cancel()
            attempt.add_done_callback(_close_loser)


def _close_loser(attempt: asyncio.Task[UpstreamConnection]) -> None:
    if not attempt.cancelled() and attempt.exception() is None:
        attempt.result().close()
