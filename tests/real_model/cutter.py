"""A proxy between Lastword and the model's server, which cuts a stream where it is told to."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple

import httpx

PATIENCE_SECONDS = 300
_EVENT = re.compile(rb"\{.*\n|[^{](?s:.*?)\n\n")  # a JSON line, or an event of SSE


class Cut(NamedTuple):
    # 3.5 is after three events and half the bytes of the fourth. Ids and times vary in length,
    # so a plain count of bytes would not be the same place in two streams.
    events: float
    resets: bool = False  # or else the body ends cleanly


class Cutter(ThreadingHTTPServer):
    next_cut: Cut | None = None

    def __init__(self, client: httpx.Client) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.client, self.url = client, f"http://127.0.0.1:{self.server_port}"
        self.events: list[bytes] = []  # of the latest reply
        self.before_cut: list[bytes] = []  # of the latest that was cut, with the one that it hit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Cutter

    def do_POST(self) -> None:
        body, cutter = self.rfile.read(int(self.headers["content-length"])), self.server
        cut, cutter.next_cut, events = cutter.next_cut, None, []
        cutter.events = events
        with (
            suppress(ConnectionError),
            cutter.client.stream("POST", self.path, content=body) as reply,
        ):
            self.send_response(reply.status_code)
            self.send_header("content-type", reply.headers["content-type"])
            self.send_header("transfer-encoding", "chunked")
            self.send_header("connection", "close")
            self.end_headers()
            for event in _events_of(reply):
                if cut and (share := cut.events - len(events)) < 1:
                    cutter.before_cut = [*events, event]
                    self._write(event[: int(share * len(event))])
                    break
                events.append(event)
                self._write(event)
            if not (cut and cut.resets):
                self.wfile.write(b"0\r\n\r\n")

    def _write(self, data: bytes) -> None:
        if data:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def log_message(self, format: str, *args: object) -> None:
        pass


def _events_of(reply: httpx.Response) -> Iterator[bytes]:
    rest = b""
    for chunk in reply.iter_bytes():
        rest += chunk
        while event := _EVENT.match(rest):
            yield event[0]
            rest = rest[event.end() :]
    if rest:
        yield rest


@contextmanager
def cutting(url: str) -> Iterator[Cutter]:
    headers = {"content-type": "application/json"}
    with (
        httpx.Client(base_url=url, headers=headers, timeout=PATIENCE_SECONDS) as client,
        Cutter(client) as cutter,
    ):
        Thread(target=cutter.serve_forever, daemon=True).start()
        try:
            yield cutter
        finally:
            cutter.shutdown()
