"""A scripted HTTP/1.1 provider on loopback, with control over every byte and every ending.

    with Upstream() as up:
        up.script(Reply([b"data: 1\\n\\n", gate, b"data: 2\\n\\n"], ending="reset"))
        ...  # call up.url
        assert up.requests[0].target == b"/v1/chat/completions"
        assert up.requests[0].peer_closed.wait(5)

It runs in threads, so sync and async tests can both use it.
"""

import asyncio
import contextlib
import json
import select
import socket
import ssl
import struct
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from http.client import responses
from typing import Literal

import httpx

POLL = 0.005


@dataclass
class Reply:
    """One reply. Each chunk is one write; a `threading.Event` among them holds it until set.

    Endings: `close` ends the body cleanly; `reset` drops the connection before the body's end
    (with `eof` framing only an RST can say so); `rst` always sends a TCP RST; `stall` stays open
    and silent; `hangup` ends the body cleanly, then drops the connection unannounced.

    Framing `raw` sends the chunks and nothing else, so `Reply(framing="raw", ending="stall")`
    never sends a head. With `length`, a reply that breaks promises one byte more than it sends.
    """

    chunks: Iterable[bytes | str | threading.Event] = ()
    status: int = 200
    headers: Mapping[str, str] | list[tuple[str, str]] = field(
        default_factory=lambda: {"content-type": "text/event-stream"}
    )
    ending: Literal["close", "reset", "rst", "stall", "hangup"] = "close"
    framing: Literal["chunked", "length", "eof", "raw"] = "chunked"
    pause: float = 0  # seconds before each chunk
    head_gate: threading.Event | None = None  # holds the head until set
    early: bool = False  # answer without reading the request's body (not from a callable)


@dataclass
class Request:
    method: str
    target: bytes
    headers: httpx.Headers
    connection: int  # counted from 1
    peer_closed: threading.Event
    body: bytes = b""  # grows as an upload arrives
    written: int = 0  # bytes of the reply's chunks sent so far
    replied: threading.Event = field(default_factory=threading.Event)  # all chunks were sent

    def json(self):
        return json.loads(self.body)


def wait_until(condition, timeout=10):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(POLL)


async def eventually(condition, timeout=10):
    """`wait_until` for a test whose event loop must keep running."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(POLL)


class LoopbackServer:
    """Accepts connections on a free port, and calls `serve` in a thread for each."""

    def __init__(self, tls: ssl.SSLContext | None = None):
        self._tls = tls
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._stopping = False
        self._open = {}
        self.connections = 0  # accepted so far
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info):
        self._stopping = True
        socket.create_connection(("127.0.0.1", self.port)).close()  # wakes accept()
        self._acceptor.join()
        self._listener.close()
        self.drop_connections()

    @property
    def open_connections(self):
        return len(self._open)

    def drop_connections(self):
        for sock in list(self._open.values()):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def inject(self, data):
        """Write to every open connection, beneath its TLS."""
        for sock in list(self._open.values()):
            socket.socket.sendall(sock, data)

    def serve(self, sock, number):
        raise NotImplementedError

    def _accept(self):
        while True:
            sock, _ = self._listener.accept()
            if self._stopping:
                sock.close()
                return
            self.connections += 1
            self._open[self.connections] = sock
            threading.Thread(target=self._run, args=(self.connections,), daemon=True).start()

    def _run(self, number):
        sock = self._open[number]
        try:
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    sock = self._open[number] = self._tls.wrap_socket(sock, server_side=True)
                self.serve(sock, number)
        finally:
            sock.close()
            del self._open[number]


class Upstream(LoopbackServer):
    """Pass `tls=Authority().server_context()` for HTTPS."""

    def __init__(self, tls: ssl.SSLContext | None = None):
        super().__init__(tls)
        self.requests = []
        self._script = [Reply()]
        self._lock = threading.Lock()

    def script(self, *replies):
        """Replace the queue with these replies, or functions of the request. The last repeats."""
        with self._lock:
            self._script = list(replies)

    def serve(self, sock, number):
        peer_closed = threading.Event()
        try:
            with sock.makefile("rb") as reader:
                while True:
                    request = _read_head(reader, number, peer_closed)
                    reply = self._take_reply(request)
                    if callable(reply) or not reply.early:
                        _read_body(reader, request)
                    reply = reply(request) if callable(reply) else reply
                    if not _play(sock, reader, request, reply):
                        return
        except OSError:
            peer_closed.set()

    def _take_reply(self, request):
        with self._lock:
            self.requests.append(request)
            return self._script.pop(0) if len(self._script) > 1 else self._script[0]


def _read_line(reader):
    line = reader.readline()
    if not line.endswith(b"\n"):
        raise ConnectionError
    return line.rstrip(b"\r\n")


def _read_head(reader, number, peer_closed):
    method, target, _ = _read_line(reader).split(b" ")
    fields = [line.split(b":", 1) for line in iter(lambda: _read_line(reader), b"")]
    headers = httpx.Headers([(name, value.strip()) for name, value in fields])
    return Request(method.decode(), target, headers, number, peer_closed)


def _read_body(reader, request):
    def read(size):
        while size:
            piece = reader.read(min(size, 1 << 22))
            if not piece:
                raise ConnectionError
            request.body += piece
            size -= len(piece)

    if request.headers.get("transfer-encoding") == "chunked":
        while size := int(_read_line(reader), 16):
            read(size)
            _read_line(reader)
        _read_line(reader)
    else:
        read(int(request.headers.get("content-length", 0)))


def _play(sock, reader, request, reply):
    """Send the reply, and say whether the connection can carry another."""
    raw = reply.framing == "raw"
    bodiless = not raw and (request.method == "HEAD" or reply.status in (204, 304))
    chunked = reply.framing == "chunked" and not bodiless
    if reply.head_gate:
        _hold(sock, reader, reply.head_gate.is_set)
    if not raw:
        sock.sendall(_head(reply))
    for chunk in () if bodiless else map(_encoded, reply.chunks):
        if isinstance(chunk, threading.Event):
            _hold(sock, reader, chunk.is_set)
        elif chunk:
            if reply.pause:
                due = time.monotonic() + reply.pause
                _hold(sock, reader, lambda due=due: time.monotonic() >= due)
            sock.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk)
            request.written += len(chunk)
    if chunked and reply.ending in ("close", "hangup"):
        sock.sendall(b"0\r\n\r\n")
    request.replied.set()
    return _end(sock, reader, reply)


def _end(sock, reader, reply):
    if reply.ending == "stall":
        _hold(sock, reader, lambda: False)
    elif reply.ending == "rst" or (reply.ending, reply.framing) == ("reset", "eof"):
        _hold(sock, reader, lambda: not _unsent(sock))  # an RST would discard these
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    elif reply.ending == "close":
        if reply.framing == "eof" and isinstance(sock, ssl.SSLSocket):
            sock.unwrap()  # sends close_notify
        elif reply.early:
            while sock.recv(1 << 16):
                pass
            raise ConnectionError
        return reply.framing != "eof"
    return False


def _encoded(chunk):
    return chunk.encode() if isinstance(chunk, str) else chunk


def _head(reply):
    headers = list(reply.headers.items() if isinstance(reply.headers, Mapping) else reply.headers)
    if reply.framing == "eof":
        headers.append(("connection", "close"))
    elif reply.framing == "length":
        size = sum(len(c) for c in map(_encoded, reply.chunks) if isinstance(c, bytes))
        headers.append(("content-length", size + (reply.ending not in ("close", "hangup"))))
    elif reply.status != 204:
        headers.append(("transfer-encoding", "chunked"))
    status = f"HTTP/1.1 {reply.status} {responses.get(reply.status, 'Unknown')}\r\n"
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers)
    return f"{status}{fields}\r\n".encode("latin-1")


def _hold(sock, reader, released):
    """Wait until `released()`, and raise if the peer leaves first. No input is lost."""
    poll = select.poll()
    hung_up = getattr(select, "POLLRDHUP", select.POLLHUP)
    poll.register(sock, select.POLLIN | hung_up)
    while not released():
        for _, events in poll.poll(POLL * 1000):
            if events != select.POLLIN or not reader.peek(1):
                raise ConnectionError
            poll.modify(sock, hung_up)  # an unread upload, or the next request


def _unsent(sock):
    if sys.platform != "linux":
        time.sleep(0.1)
        return 0
    import fcntl
    import termios

    return struct.unpack("i", fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)))[0]
