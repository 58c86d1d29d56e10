"""The transport on our own sockets. It writes a request, and sends it again where that is safe."""

import asyncio
import logging

from lastword.net.errors import drop_tracebacks
from lastword.net.transport.base import (
    InvalidRequestError,
    OutgoingRequest,
    ProtocolError,
    ReadError,
)
from lastword.net.transport.connection import UpstreamConnection
from lastword.net.transport.dial import Route
from lastword.net.transport.pool import Pool
from lastword.net.transport.response import ResponseReader

_WRITE_BYTES = 512 * 1024  # a long prompt goes out in one write
_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
_LOST_WHILE_IDLE = (
    "a request to %s failed on a connection that had been idle for %.0f s. If a firewall drops "
    "idle connections, set pool_idle_timeout lower"
)
logger = logging.getLogger(__name__)


class SocketTransport:
    """A `Transport`, whose docstrings say what its methods do."""

    def __init__(self, route: Route, idle_seconds: float) -> None:
        self.is_proxied = route.is_proxied
        self._route = route
        self._pool = Pool(idle_seconds)

    async def send(self, request: OutgoingRequest, connect_timeout: float) -> ResponseReader:
        if pooled := self._pool.take():
            connection, age = pooled
            reply = ResponseReader(connection, request.method, self._pool.put)
            try:
                return await self._exchange(connection, request, reply)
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
        head, body = self._route.head_of(request), request.body
        try:
            if isinstance(body, bytes) and request.length == len(body) <= _WRITE_BYTES:
                reply.request_is_sent = True
                connection.write(head + body)
            else:
                connection.write(head)
                await _upload_until_answered(connection, request, reply)
            await reply.wait_for_head()
        except BaseException:
            reply.abort()
            raise
        return reply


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
