"""The transport on our own sockets. It writes a request, and sends it again where that is safe."""

import asyncio
import logging
from time import monotonic

from lastword.net.errors import drop_tracebacks
from lastword.net.headers import find
from lastword.net.transport.base import (
    PROXY_WANTS_KEY,
    InvalidRequestError,
    OutgoingRequest,
    ProtocolError,
    ProxyRefusedError,
    ReadError,
)
from lastword.net.transport.connection import UpstreamConnection
from lastword.net.transport.dial import Route
from lastword.net.transport.pool import Pool
from lastword.net.transport.response import ResponseReader

_WRITE_BYTES = 512 * 1024  # a long prompt goes out in one write
CROSSING_SECONDS = 1  # longer than a round trip, and shorter than any server waits for a request
_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
_TINYPROXYS = (b"www-authenticate", b'Basic realm="Tinyproxy"')  # its answer to a wrong password
_LOST_WHILE_IDLE = (
    "a request to %s failed on a connection that had been idle for %.0f s. If a firewall drops "
    "idle connections, set pool_idle_timeout lower"
)
logger = logging.getLogger(__name__)


class SocketTransport:
    """A `Transport`, whose docstrings say what its methods do."""

    def __init__(self, route: Route, idle_seconds: float, for_upgrades: Route) -> None:
        self.is_proxied = route.is_proxied
        self._route = route
        self._for_upgrades = for_upgrades
        self._pool = Pool(idle_seconds)

    async def send(self, request: OutgoingRequest, connect_timeout: float) -> ResponseReader:
        if request.is_upgrade:
            connection = await self._for_upgrades.dial(connect_timeout)
            reply = ResponseReader(connection, request.method, UpstreamConnection.close)
            reply.may_switch = True
            return await self._exchange(connection, request, reply)
        if pooled := self._pool.take():
            connection, age = pooled
            reply = ResponseReader(connection, request.method, self._pool.put)
            sent_at = monotonic()
            try:
                await self._exchange(connection, request, reply)
                if reply.status != 408 or not _has_crossed(request, reply, sent_at):
                    return reply
                reply.abort()
            except (ReadError, ProtocolError) as error:
                if reply.has_begun:
                    raise
                # The upstream closed it as idle just then, or took the request and failed.
                may_have_arrived = not connection.crossed_close
                if may_have_arrived and self._pool.note_failure(age):
                    logger.warning(_LOST_WHILE_IDLE, self._route.host, age)
                if not _is_repeatable(request, may_have_arrived):
                    raise
                drop_tracebacks(error)
        connection = await self._route.dial(connect_timeout)
        reply = ResponseReader(connection, request.method, self._pool.put)
        return await self._exchange(connection, request, reply)

    async def aclose(self) -> None:
        self._pool.close()

    async def _exchange(
        self, connection: UpstreamConnection, request: OutgoingRequest, reply: ResponseReader
    ) -> ResponseReader:
        route = self._for_upgrades if request.is_upgrade else self._route
        head, body = route.head_of(request), request.body
        try:
            if isinstance(body, bytes) and request.length == len(body) <= _WRITE_BYTES:
                reply.request_is_sent = True
                connection.write(head + body)
            else:
                connection.write(head)
                await _upload_until_answered(connection, request, reply)
            await reply.wait_for_head()
            if self.is_proxied and _is_proxys_refusal(reply):
                raise ProxyRefusedError(reply.status)
        except BaseException:
            reply.abort()
            raise
        return reply


def _is_proxys_refusal(reply: ResponseReader) -> bool:
    return reply.status == PROXY_WANTS_KEY or (reply.status == 401 and _TINYPROXYS in reply.headers)


def _has_crossed(request: OutgoingRequest, reply: ResponseReader, sent_at: float) -> bool:
    """Whether a 408 was the upstream's farewell to an idle connection, and no reply to us."""
    is_farewell = b"close" in find(reply.headers, b"connection").lower()
    is_prompt = monotonic() - sent_at < CROSSING_SECONDS
    return is_farewell and is_prompt and isinstance(request.body, bytes)


def _is_repeatable(request: OutgoingRequest, may_have_arrived: bool) -> bool:
    """A POST that arrives twice may be paid for twice."""
    is_harmless = request.method in _IDEMPOTENT or not may_have_arrived
    return is_harmless and isinstance(request.body, bytes)


async def _upload_until_answered(
    connection: UpstreamConnection, request: OutgoingRequest, reply: ResponseReader
) -> None:
    """Return once all is written, or the upstream has refused it or finished its reply."""
    # A deadline that the reply can set interrupts the upload with no second task.
    interrupt = asyncio.timeout(None)
    try:
        async with interrupt:
            reply.stop_upload = lambda: interrupt.reschedule(0)
            await _upload(connection, request)
            reply.request_is_sent = True
    except TimeoutError:
        if not interrupt.expired():
            raise
    finally:
        reply.stop_upload = None


async def _upload(connection: UpstreamConnection, request: OutgoingRequest) -> None:
    length, size = request.length, 0
    async for data in request.pieces():
        size += len(data)
        if length is not None and size > length:
            raise InvalidRequestError("the body is longer than its Content-Length")
        for start in range(0, len(data), _WRITE_BYTES):
            piece = data[start : start + _WRITE_BYTES]
            if length is None:
                piece = b"%x\r\n%b\r\n" % (len(piece), piece)
            await connection.drain()
            connection.write(piece)
    if length is None:
        connection.write(b"0\r\n\r\n")
    elif size < length:
        raise InvalidRequestError("the body is shorter than its Content-Length")
