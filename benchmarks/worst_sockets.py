"""The worst cases on a WebSocket: what a client does, and what the provider does in answer.

Both write frames as bytes, since a library would be slower than the proxy, and too well-mannered.
"""

import re
import socket
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from io import BufferedIOBase
from itertools import repeat

from websockets.frames import Opcode
from websockets.utils import accept_key, generate_key

from benchmarks.replies import SHAPES, WORD

MB = 1_000_000
RESPONSES, TUNNEL = "/v1/responses", "/v1/realtime"
DEFLATE = "sec-websocket-extensions: permessage-deflate\r\n"
CREATE = b'{"type":"response.create","model":"m","input":"%b"}'
STAY_SECONDS = 4  # long enough for every buffer on the way to fill
PATIENCE_SECONDS = 60
_UPGRADE = "upgrade: websocket\r\nconnection: upgrade\r\n"
_SHAPE = SHAPES["openai-responses"]
_LAST = re.compile(rb'"type": ?"(response\.completed|error)"')
_STATUS = re.compile(rb'"status": ?(\d+)')

Bytes = Callable[[], Iterable[bytes]]


def head(size: int, opcode: int, masked: bool, last: bool = True, packed: bool = False) -> bytes:
    """A mask of zeros leaves the payload as it is."""
    mark, width = (size, 0) if size < 126 else (126, 2) if size < 1 << 16 else (127, 8)
    length = size.to_bytes(width) if width else b""
    return (
        bytes([last << 7 | packed << 6 | opcode, masked << 7 | mark]) + length + bytes(4 * masked)
    )


def frame(payload: bytes, masked: bool, opcode: int = Opcode.TEXT, **bits: bool) -> bytes:
    return head(len(payload), opcode, masked, **bits) + payload


def huge(template: bytes, megabytes: int, masked: bool) -> Iterator[bytes]:
    before, after = template.split(b"%b")
    yield head(len(before + after) + megabytes * MB, Opcode.TEXT, masked) + before
    yield from repeat(b"a" * MB, megabytes)
    yield after


def fragments(template: bytes, each: bytes, millions: int, masked: bool) -> Iterator[bytes]:
    before, after = template.split(b"%b")
    yield frame(before, masked, last=False)
    yield from repeat(frame(each, masked, Opcode.CONT, last=False) * 100_000, millions * 10)
    yield frame(after, masked, Opcode.CONT)


@cache
def bomb(template: bytes, megabytes: int, masked: bool) -> bytes:
    """Pieces that were compressed apart can be joined, so one piece is repeated."""

    def packed(data: bytes) -> bytes:
        packer = zlib.compressobj(wbits=-15)
        return packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)

    before, after = map(packed, template.split(b"%b"))
    return frame((before + packed(b"a" * MB) * megabytes + after)[:-4], masked, packed=True)


@cache
def half(template: bytes, size: int, masked: bool) -> list[bytes]:
    return [frame(template % (b"a" * 2 * size), masked)[:size]]


def _messages(events: bytes) -> bytes:
    return b"".join(frame(data, False) for data in re.findall(rb"data: (.*)\n", events))


def _frames(stream: BufferedIOBase) -> Iterator[tuple[int, bool, bytes]]:
    """Each frame's opcode, whether it ends a message, and its start, which may be masked."""
    while len(first := stream.read(2)) == 2:
        size = first[1] & 127
        size = size if size < 126 else int.from_bytes(stream.read(2 if size == 126 else 8))
        stream.read(4 * (first[1] >> 7))
        size -= len(start := stream.read(min(size, 1000)))
        while size and (piece := stream.read(min(size, MB))):
            size -= len(piece)
        yield first[0] & 15, first[0] > 127, start


_DELTA = _SHAPE.token.partition(b"data: ")[2].strip().replace(WORD.encode(), b"%b")
_DELTA = _DELTA.replace(b',"sequence_number":-1', b"")
_OPENING, _CLOSING = _messages(_SHAPE.opening), _messages(_SHAPE.closing)

# What stands between a response's opening and its closing, by the first part of the path.
ANSWERS: dict[str, Bytes] = {
    "short": lambda: [frame(_DELTA % b"Hi", False)],
    "bomb": lambda: [bomb(_DELTA, 2000, False)],
    "packed": lambda: [bomb(_DELTA, 120, False)],
    "packed-many": lambda: [bomb(_DELTA, 1, False) * 1000],
    "large": lambda: huge(_DELTA, 20, False),
    "huge": lambda: huge(_DELTA, 120, False),
    "too-huge": lambda: huge(_DELTA, 1000, False),
    "fragments": lambda: fragments(_DELTA, b"a", 2, False),
    "half": lambda: half(_DELTA, 2 * MB, False),
    "flood": lambda: repeat(frame(_DELTA % b"Hi", False) * 10_000, 50),
    "endless": lambda: repeat(frame(_DELTA % (b"a" * 10_000), False) * 100, 2000),
    "pings": lambda: repeat(frame(b"", False, Opcode.PING) * 10_000, 50),
}


def provide(kind: str, key: str, deflate: bool, reader: BufferedIOBase, to: socket.socket) -> None:
    """Answers each message with a response. A `silent` provider reads, and a `deaf` one doesn't."""
    accepted = f"{_UPGRADE}sec-websocket-accept: {accept_key(key)}\r\n{DEFLATE * deflate}"
    with suppress(OSError):
        to.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        to.sendall(f"HTTP/1.1 101 Switching Protocols\r\n{accepted}\r\n".encode())
        if kind == "deaf":
            time.sleep(2 * STAY_SECONDS)
            return
        for opcode, last, _ in _frames(reader):
            if opcode == Opcode.CLOSE:
                return
            if last and opcode in (Opcode.TEXT, Opcode.CONT) and kind != "silent":
                to.sendall(_OPENING)
                for piece in ANSWERS[kind]():
                    to.sendall(piece)
                if kind != "half":
                    to.sendall(_CLOSING)


def _ask() -> list[bytes]:
    return [frame(CREATE % b"Hi", True)]


@dataclass(frozen=True)
class Talk:
    """A client. Called with the server's port, it tells how each of its sockets fared."""

    says: Bytes = _ask
    answer: str = "short"
    path: str = RESPONSES
    headers: str = ""
    responses: int = 1  # that it reads. With none, it stays for a while, and leaves.
    sockets: int = 1
    upstream: str = "wild"

    def __call__(self, port: int) -> list[str]:
        with ExitStack() as stack, ThreadPoolExecutor(2 * self.sockets) as threads:
            opened = [self._open(port, stack) for _ in range(self.sockets)]
            sayings = [threads.submit(self._say, connection) for connection, _ in opened]
            if self.responses:
                endings = list(threads.map(self._hear, (reader for _, reader in opened)))
            else:
                time.sleep(STAY_SECONDS)
                endings = ["left"] * self.sockets
            for connection, _ in opened:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            for saying in sayings:
                saying.result()
            return endings

    def _open(self, port: int, stack: ExitStack) -> tuple[socket.socket, BufferedIOBase]:
        connection = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        reader = stack.enter_context(stack.enter_context(connection).makefile("rb"))
        connection.sendall(
            f"GET /{self.upstream}/{self.answer}{self.path} HTTP/1.1\r\n"
            f"host: 127.0.0.1\r\n{_UPGRADE}"
            f"sec-websocket-version: 13\r\nsec-websocket-key: {generate_key()}\r\n"
            f"{self.headers}\r\n".encode()
        )
        if b" 101 " not in (status := reader.readline()):
            raise ConnectionError(f"the upgrade got {status!r}")
        while reader.readline().strip():
            pass
        return connection, reader

    def _say(self, connection: socket.socket) -> None:
        with suppress(OSError):
            for piece in self.says():
                connection.sendall(piece)

    def _hear(self, reader: BufferedIOBase) -> str:
        left = self.responses
        try:
            for opcode, _, start in _frames(reader):
                if opcode == Opcode.CLOSE:
                    return f"close {int.from_bytes(start[:2])}"
                if (last := _LAST.search(start)) and last[1] == b"error":
                    return (
                        f"error {status[1].decode() if (status := _STATUS.search(start)) else ''}"
                    )
                if last and not (left := left - 1):
                    return "completed"
        except OSError as error:
            return type(error).__name__
        return "dropped"


def _pings(size: int, count: int) -> Iterator[bytes]:
    yield from repeat(frame(b"a" * size, True, Opcode.PING) * 10_000, count // 10_000)
    yield from _ask()


def _creates(count: int, named: bool = False) -> list[bytes]:
    endings = (b',"stream_id":"s%d"}' % n if named else b"}" for n in range(count))
    return [b"".join(frame((CREATE % b"")[:-1] + ending, True) for ending in endings)]


TALKS = {
    "an ordinary response": Talk(),
    "a client's bomb of 2 GB": Talk(lambda: [bomb(CREATE, 2000, True)], headers=DEFLATE),
    "16 clients' that inflate to 120 MB": Talk(
        lambda: [bomb(CREATE, 120, True)], headers=DEFLATE, sockets=16
    ),
    "a client's 1,000 that inflate to 1 MB": Talk(
        lambda: [bomb(CREATE, 1, True) * 1000], headers=DEFLATE, responses=1000
    ),
    "an upstream's bomb of 2 GB": Talk(answer="bomb", headers=DEFLATE),
    "16 upstreams' bombs of 2 GB": Talk(answer="bomb", headers=DEFLATE, sockets=16),
    "an upstream's that inflates to 120 MB": Talk(answer="packed", headers=DEFLATE),
    "an upstream's 1,000 that inflate to 1 MB": Talk(answer="packed-many", headers=DEFLATE),
    "a client's message of 120 MB": Talk(lambda: huge(CREATE, 120, True)),
    "a client's message of 1 GB": Talk(lambda: huge(CREATE, 1000, True)),
    "a client's 2 million fragments": Talk(lambda: fragments(CREATE, b"a", 2, True)),
    "a client's 2 million empty fragments": Talk(lambda: fragments(CREATE, b"", 2, True)),
    "an upstream's message of 20 MB": Talk(answer="large"),
    "an upstream's message of 120 MB": Talk(answer="huge"),
    "an upstream's message of 1 GB": Talk(answer="too-huge"),
    "an upstream's 2 million fragments": Talk(answer="fragments"),
    "an upstream's 500,000 messages": Talk(answer="flood"),
    "a tunnel with 1 GB each way": Talk(lambda: huge(CREATE, 1000, True), "too-huge", TUNNEL),
    "a tunnel with 2 million fragments each way": Talk(
        lambda: fragments(CREATE, b"a", 2, True), "fragments", TUNNEL
    ),
    "a client that never reads": Talk(answer="endless", responses=0),
    "a client that never reads, in hold": Talk(answer="endless", upstream="holding", responses=0),
    "a client that never reads what inflates": Talk(
        answer="packed-many", headers=DEFLATE, responses=0
    ),
    "a client that never reads a tunnel": Talk(answer="endless", path=TUNNEL, responses=0),
    "a client's 500,000 pings": Talk(lambda: _pings(0, 500_000)),
    "an upstream's 500,000 pings": Talk(answer="pings"),
    "pings for an upstream that never reads": Talk(
        lambda: _pings(125, 10_000_000), "deaf", responses=0
    ),
    "256 tiny creates at once": Talk(lambda: _creates(256), responses=256),
    "100,000 tiny creates, and no reading": Talk(lambda: _creates(100_000), responses=0),
    "100,000 tiny creates in lanes, unanswered": Talk(
        lambda: _creates(100_000, named=True), "silent", responses=0
    ),
    "900 clients with half a small message": Talk(
        lambda: half(CREATE, 10_000, True), responses=0, sockets=900
    ),
    "400 clients with half of 4 MB": Talk(
        lambda: half(CREATE, 2 * MB, True), responses=0, sockets=400
    ),
    "400 upstreams with half of 4 MB": Talk(answer="half", responses=0, sockets=400),
}
