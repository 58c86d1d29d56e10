"""Our HTTP server and uvicorn's, on the same bytes: they must read the same requests in them.

An input is a choice of how to cut it, and all that a client sends on one connection.
"""

import asyncio
import json
import logging
import re
import socket
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from logging.handlers import BufferingHandler
from unittest.mock import patch

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from lastword.net.asgi import call_asgi
from lastword.net.server.protocol import MAX_PIPELINED_REQUESTS, SHARED, HttpProtocol, Shared
from lastword.settings import Settings
from tests.fuzz.inputs import chunked, run, split

GET = b"GET /a?b=%20 HTTP/1.1\r\nHost: x\r\n\r\n"
CHUNKS = b"2\r\nhi\r\n1;a=b\r\n!\r\n0\r\n"
LENGTH, CHUNKED = b"Content-Length: 2", b"Transfer-Encoding: chunked"


def post(*fields, body=b"hi", start=b"POST /p HTTP/1.1"):
    return b"\r\n".join([start, b"Host: x", *fields, b"", body])


# Each is followed by a GET. With the statuses of the replies.
CASES = {
    "keep-alive": (GET, [200, 200]),
    "five in a row": (post(LENGTH) * 2 + GET * 2, [200] * 5),
    "a reply with a length": (post(LENGTH, start=b"POST /sized HTTP/1.1"), [200, 200]),
    "no content": (post(body=b"", start=b"GET /empty HTTP/1.1"), [204, 200]),
    "close": (post(LENGTH, b"Connection: close"), [200]),
    "HTTP/1.0": (post(LENGTH, b"Connection: keep-alive", start=b"POST /sized HTTP/1.0"), [200]),
    "expect": (post(LENGTH, b"Expect: 100-Continue"), [100, 200, 200]),
    "chunks": (post(CHUNKED, body=CHUNKS + b"\r\n"), [200, 200]),
    "trailers": (post(CHUNKED, body=CHUNKS + b"A: b\r\n\r\n"), [200, 200]),
    "a blank line first": (b"\r\n" + GET, [200, 200]),
    "a whole URL": (GET.replace(b"/a?b=%20", b"http://x/%E2%82%AC%ff?a#b"), [200, 200]),
    "odd values": (post(LENGTH, b"A:", b"B: \t\xe9 \t", b"b: 2"), [200, 200]),
    "a length and chunks": (post(LENGTH, CHUNKED, body=CHUNKS + b"\r\n"), [400]),
    "chunks and a length": (post(CHUNKED, LENGTH, body=CHUNKS + b"\r\n"), [400]),
    "two lengths": (post(LENGTH, b"Content-Length: 3"), [400]),
    "one length twice": (post(LENGTH, LENGTH), [400]),
    "a list of lengths": (post(b"Content-Length: 2, 2"), [400]),
    "a signed length": (post(b"Content-Length: +2"), [400]),
    "an endless length": (post(b"Content-Length: " + b"9" * 30), [400]),
    "chunked, but not last": (post(CHUNKED + b", gzip", body=CHUNKS + b"\r\n"), [400]),
    "a space before the colon": (post(b"Content-Length : 2"), [400]),
    "a folded header": (post(LENGTH, b"A: b", b" c"), [400]),
    "a bare LF": (post(b"A: b\n" + LENGTH), [400]),
    "a NUL": (post(LENGTH, b"A: \0"), [400]),
    "a bad chunk size": (post(CHUNKED, body=b"0x2\r\nhi\r\n0\r\n\r\n"), [400]),
    "a chunk that is too long": (post(CHUNKED, body=b"1\r\nhi\r\n0\r\n\r\n"), [400]),
    "a target that is not ASCII": (GET.replace(b"/a", b"/\xe9"), [400]),
    "a target with no path": (GET.replace(b"/a?b=%20", b"http://x"), [400]),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", [400]),
    "TLS": (b"\x16\3\1\2\0\1\0", [400]),
}
WORDS = [b"\r\n", b"\r\n\r\n", b"0\r\n\r\n", GET, LENGTH, CHUNKED, b"HEAD", b"HTTP/1.0", b"%2F"]
WORDS += [b"Connection: close", b"Expect: 100-continue", b"Upgrade: h2c", b"Connection: upgrade"]


def seeds(recorded=False):
    return (bytes([cut]) + sent + GET for sent, _ in CASES.values() for cut in range(4))


def check(data):
    cut, sent = split(data, 1)
    chunks = [sent] if cut % 8 == 3 else chunked(sent, cut)
    mine, theirs = (run(answers(server, chunks)) for server in (ours(asgi(echo)), uvicorns()))
    # uvicorn drops what follows an upgrade in the same read, and has no limit on pipelining.
    is_comparable = not re.search(rb"(?i)upgrade|connect ", sent)
    is_comparable &= sent.count(b"\n") < MAX_PIPELINED_REQUESTS
    # It takes any number of hosts, and sends HTTP/1.0 chunks and a 100.
    is_comparable &= b"one Host header" not in mine[0]
    is_comparable &= not (b"HTTP/1.0" in sent and re.search(rb"chunked|HTTP/1.1 100", theirs[0]))
    answered, is_refused, _ = theirs[0].partition(b"HTTP/1.1 400 ")
    if is_comparable and is_refused:  # it gives up the requests before a bad one, and we don't
        assert mine[0].startswith(answered) and mine[1]
    elif is_comparable:
        assert mine == theirs
    return mine


async def echo(scope, receive, send):
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        if (message := await receive())["type"] == "http.disconnect":
            return
        body += message["body"]
    keys = ("method", "path", "raw_path", "query_string", "http_version", "scheme")
    headers = scope["headers"]
    if b"transfer-encoding" in (names := [name for name, _ in headers]):
        headers = headers[: names.index(b"transfer-encoding")]  # uvicorn adds the trailers
    said = json.dumps(repr([*map(scope.get, keys), headers, body])).encode()
    status, said = (204, b"") if scope["path"] == "/empty" else (200, said)
    head = [(b"content-length", b"%d" % len(said))] if scope["path"] == "/sized" else []
    await send({"type": "http.response.start", "status": status, "headers": head})
    await send({"type": "http.response.body", "body": said[:9], "more_body": True})
    await send({"type": "http.response.body", "body": said[9:]})


def asgi(app):
    return partial(call_asgi, app, state={})


def ours(handle, settings=Settings()):  # noqa: B008
    shared = Shared(settings, handle, lambda limit: None)
    return partial(HttpProtocol, app_state={SHARED: shared})


@cache
def uvicorns():
    config = uvicorn.Config(echo, ws="none", log_config=None, access_log=False, proxy_headers=False)
    return partial(HttpToolsProtocol, config=config, app_state={})


class Client:
    """A socket pair has no delay, so what has not come once the loop is at rest will not come."""

    def __init__(self, sock):
        self.socket, self.received, self.is_closed = sock, b"", False

    async def send(self, data):
        with suppress(ConnectionError):
            await asyncio.get_running_loop().sock_sendall(self.socket, data)
        await self.listen()

    async def listen(self):
        quiet_turns = 0
        while quiet_turns < 8 and not self.is_closed:
            await asyncio.sleep(0)
            quiet_turns += 1
            try:
                piece = self.socket.recv(1 << 20)
            except BlockingIOError:
                continue
            except ConnectionError:
                piece = b""
            self.received, self.is_closed, quiet_turns = self.received + piece, not piece, 0


@asynccontextmanager
async def connected(server):
    """It ends once the server has let go of the connection, and of its tasks."""
    (near, far), state = socket.socketpair(), ServerState()
    near.setblocking(False)
    loop = asyncio.get_running_loop()
    await loop.connect_accepted_socket(lambda: server(server_state=state), far)
    with near:
        yield Client(near)
    async with asyncio.timeout(8):
        while state.connections or state.tasks:
            await asyncio.sleep(0)


async def answers(server, chunks):
    """What it wrote, undated, and whether it closed."""
    log = BufferingHandler(1000)
    with patch.object(logging.root, "handlers", [log]):
        async with connected(server) as client:
            for chunk in chunks:
                await client.send(chunk)
    if server.func is HttpProtocol:
        assert not [record for record in log.buffer if record.exc_info]
    return re.sub(rb"\r\ndate: [^\r]*", b"", client.received), client.is_closed


def statuses(received):
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+) ", received)]
