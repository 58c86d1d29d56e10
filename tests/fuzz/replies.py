"""The transport's reading of an HTTP reply. An input is three choices, and the upstream's bytes."""

import asyncio
from unittest.mock import patch

import httpx

from lastword.net.transport import response as module
from lastword.net.transport.base import TransportError
from tests.fuzz.inputs import chunked, drill_replies, run, split

# Small, so that short inputs reach them.
HEAD_BYTES, BUFFERED_BYTES = 256, 32
WORDS = [
    b"HTTP/1.1 100 Continue\r\n\r\n",
    b"HTTP/1.0 ",
    b"204",
    b"304",
    b"101",
    b"\r\n",
    b"0\r\n\r\n",
]
WORDS += [b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n", b"Connection: close\r\n"]
WORDS += [b"Connection: upgrade\r\nUpgrade: h2c\r\n", b";x=y", b"gzip, "]


def seeds(recorded=False):
    for index, (_, status, chunks) in enumerate(drill_replies()[::5]):
        chunks = [chunk[:40] for chunk in chunks[:3] if chunk]
        body, framed = b"".join(chunks), b"".join(b"%x\r\n%s\r\n" % (len(c), c) for c in chunks)
        for rest in (
            b"transfer-encoding: chunked\r\n\r\n%s0\r\nx: y\r\n\r\n" % framed,
            b"content-length: %d\r\n\r\n%s" % (len(body), body),
            b"\r\n" + body,
        ):
            yield (
                bytes([index, index * 5 % 256, index * 37 % 256])
                + b"HTTP/1.1 %d X\r\n" % status
                + rest
            )


class MemoryConnection:
    receiver = None
    paused = closed = released = False

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def close(self):
        self.receiver, self.closed = None, True

    def release(self, _):
        assert not (self.closed or self.released or self.paused)
        self.released = True


def check(data):
    with patch.multiple(module, MAX_HEAD_BYTES=HEAD_BYTES, MAX_BUFFERED_BYTES=BUFFERED_BYTES):
        run(compare(*split(data, 3)))


async def compare(choices, cut, share, wire):
    method, lazy = "HEAD" if choices % 8 == 7 else "GET", choices & 8
    status, headers, body, error = await read(method, chunked(wire, cut), lazy)
    assert sum(len(name) + len(value) for name, value in headers) <= HEAD_BYTES
    if len(wire) <= HEAD_BYTES:  # beyond it, trailers are counted from the end of a read
        *whole, whole_error = await read(method, [wire], lazy)
        assert (*whole, type(whole_error)) == (status, headers, body, type(error))

    names = {name.lower() for name, _ in headers}
    framed = names & {b"content-length", b"transfer-encoding"}
    if not error and body and (length := httpx.Headers(headers).get("content-length")):
        assert len(body) == int(length)
    start = chunked(wire[: len(wire) * share // 256], cut)
    for ending in (None, ConnectionResetError()):
        *_, part, cut_error = await read(method, start, lazy, ending)
        assert body.startswith(part)
        if not cut_error and (framed or ending):
            assert (part, error) == (body, None), "a cut body ended cleanly"


async def read(method, chunks, lazy, ending=None):
    """A lazy reader reads only when the connection has been paused, or has ended."""
    connection, pieces = MemoryConnection(), []
    reply = module.ResponseReader(connection, method, connection.release)
    reply.request_is_sent = True
    reader = None
    for chunk in chunks:
        if connection.receiver is None:
            break
        if reader is None and not lazy:
            reader = anext(reply)
        reply.feed(chunk)
        if connection.paused and connection.receiver and reader is None:
            reader = anext(reply)
        if reader is not None and reader.done() and not reader.exception():
            pieces.append(reader.result())
            reader = None
            assert len(pieces[-1]) <= BUFFERED_BYTES + len(chunk)
        assert not (connection.paused and connection.receiver), "nothing will resume it"
    if connection.receiver is not None:
        reply.feed_end(ending)
    assert connection.closed != connection.released

    try:
        async with asyncio.timeout(0):  # strikes only if it has to wait
            await reply.wait_for_head()
    except TransportError as error:
        if reader is not None:
            assert reader.exception() is error
        return 0, [], b"", error
    while True:
        reader = reader or anext(reply)
        assert reader.done(), "the reader would wait for ever"
        if error := reader.exception():
            break
        pieces.append(reader.result())
        reader = None
    if isinstance(error, StopAsyncIteration):
        error = None
    else:
        assert isinstance(error, TransportError)
        assert not connection.released
    return reply.status, reply.headers, b"".join(pieces), error
