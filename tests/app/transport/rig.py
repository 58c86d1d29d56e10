"""The same requests and faults over every route to an upstream.

A route that ends in `-tls` has an https:// upstream. httpx carries the `https-proxy` routes, so
what is expected of all routes is also what httpx does. Our own sockets run on both event loops.
"""

import asyncio
import functools
import inspect

import httpx
import pytest

from lastword.net.transport import open_transport
from lastword.net.transport.base import OutgoingRequest, TransportError
from tests.support.upstream import Reply, eventually

DIRECT = ["direct", "direct-tls"]
OWN = [*DIRECT, "proxy", "proxy-tls"]  # on our own sockets
ALL = [*OWN, "https-proxy", "https-proxy-tls"]
PROXIED = [route for route in ALL if route not in DIRECT]

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
MEGABYTE = bytes(range(256)) * 4096


def raw(*chunks, **options):
    return Reply(chunks, framing="raw", **options)


class Upload:
    def __init__(self, pieces):
        self.pieces = pieces
        self.taken = 0

    async def __aiter__(self):
        for piece in self.pieces:
            if isinstance(piece, Exception):
                raise piece
            if isinstance(piece, asyncio.Event):
                await piece.wait()
                continue
            self.taken += 1
            yield piece


class Rig:
    """An upstream, and a transport that reaches it by one route."""

    def __init__(self, route, up, context):
        self.route, self.up, self.context = route, up, context
        self.idle_seconds = 600
        self.aim_at(up.url)

    def aim_at(self, url):
        self.url = httpx.URL(url)
        self.transport = open_transport(self.url, self.context, self.idle_seconds)

    async def send(self, method="POST", body=b"{}", target=b"/", headers=(), connect=10):
        sent = [(b"Host", self.url.netloc), *headers]
        if b"Content-Length" not in dict(headers):
            sized = isinstance(body, bytes) and (b"Content-Length", b"%d" % len(body))
            sent.append(sized or (b"Transfer-Encoding", b"chunked"))
        return await self.transport.send(OutgoingRequest(method, target, sent, body), connect)

    async def fetch(self, *args, **options):
        return await read(await self.send(*args, **options))

    async def all_closed(self):
        await eventually(lambda: self.up.connections and not self.up.open_connections)


async def read(answer, pushed=True):
    """The bytes that arrived, and the type of the error that followed them.

    An attempt has them pushed, unless it must inflate them.
    """
    pieces = []

    def take(piece):
        pieces.append(piece)
        return len(pieces) % 3 != 0  # as for a client that is behind now and then

    try:
        if pushed:
            has_more = answer.push_arrived(take)
            while has_more:
                has_more = await answer.push(take)
        else:
            async for piece in answer:
                pieces.append(piece)
    except TransportError as error:
        return b"".join(pieces), type(error)
    finally:
        await answer.aclose()
    return b"".join(pieces), None


async def settled(measure):
    """The value of `measure` once it has stopped growing."""
    before = None
    while (now := measure()) != before:
        before = now
        await asyncio.sleep(0.1)
    return now


def over(routes):
    """Run an async test on the rig's loop, for each route. No callback may raise meanwhile."""

    def decorate(test):
        async def watch(rig, arguments):
            unhandled = []
            asyncio.get_running_loop().set_exception_handler(lambda _, c: unhandled.append(c))
            try:
                async with asyncio.timeout(30):
                    await test(rig, **arguments)
            finally:
                await rig.transport.aclose()
            assert not unhandled, unhandled

        @functools.wraps(test)
        def run(rig, **arguments):
            with asyncio.Runner(loop_factory=rig.new_loop) as runner:
                runner.run(watch(rig, arguments))

        run.__signature__ = inspect.signature(test)
        del run.__wrapped__
        cases = [(route, "uvloop") for route in routes]
        cases += [(route, "asyncio") for route in routes if route in OWN]
        return pytest.mark.parametrize(("route", "loop"), cases)(run)

    return decorate
