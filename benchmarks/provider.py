"""A provider that costs little, and sends each paced event in a write of its own.

python -m benchmarks.provider PORT [CERTIFICATE]
"""

import asyncio
import re
import ssl
import sys
from collections.abc import Callable
from functools import partial
from typing import cast

import httptools
import uvloop
from websockets.extensions.permessage_deflate import enable_server_permessage_deflate
from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.server import ServerProtocol

from benchmarks.replies import SHAPES, WORD, Shape, chat_chunk

_ORDER = re.compile(rb"order (\d+) ([\d.]+) (\d+);")
_LANE = re.compile(rb'"stream_id": ?"\w+"')
_DATA = re.compile(rb"data: (.*)}\n")
_HANG_UP = re.compile(r"^/close-after-(\d+)/")  # seconds
_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncache-control: no-cache\r\n"
    b"x-request-id: req_%d\r\nx-connection: %d\r\ntransfer-encoding: chunked\r\n\r\n"
)
_CALL = {
    "index": 0,
    "id": "call_1",
    "type": "function",
    "function": {"name": "look", "arguments": "{}"},
}
_TOOL_ROUND = chat_chunk({"role": "assistant", "tool_calls": [_CALL]}) + chat_chunk(
    {}, "tool_calls"
)


class Provider(asyncio.Protocol):
    served = connections = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._number = Provider.connections = Provider.connections + 1
        self._parser = httptools.HttpRequestParser(self)
        self._writable = asyncio.Event()
        self._writable.set()
        self._url, self._body = b"", bytearray()
        self._socket: ServerProtocol | None = None
        self._lanes: dict[bytes, asyncio.Task[None]] = {}

    def data_received(self, data: bytes) -> None:
        if not self._socket and data.startswith(b"GET ") and b"sec-websocket-key" in data.lower():
            extensions = enable_server_permessage_deflate(None)
            self._socket = ServerProtocol(extensions=extensions, max_size=None)
        if self._socket:
            self._on_socket_data(self._socket, data)
        else:
            self._parser.feed_data(data)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._writable.set()

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, piece: bytes) -> None:
        self._body += piece

    def on_message_complete(self) -> None:
        url, body, self._url, self._body = self._url.decode(), self._body, b"", bytearray()
        shape = next((shape for shape in SHAPES.values() if url.endswith(shape.path)), None)
        if shape is None or (order := _ORDER.search(body)) is None:
            self._transport.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            return
        Provider.served += 1
        if hang_up := _HANG_UP.search(url):
            asyncio.get_running_loop().call_later(int(hang_up[1]), self._transport.close)
        self._transport.write(_HEAD % (shape.media_type, Provider.served, self._number))
        if b'"tools"' in body[-2000:] + body[:2000] and b'"tool_call_id"' not in body:
            self._send(_TOOL_ROUND + b"data: [DONE]\n\n", last=True)
        else:
            self._task = asyncio.create_task(self._reply(shape, order, self._send))

    def _on_socket_data(self, socket: ServerProtocol, data: bytes) -> None:
        socket.receive_data(data)
        for event in socket.events_received():
            if isinstance(event, Request):
                socket.send_response(socket.accept(event))
            elif isinstance(event, Frame) and event.opcode in (Opcode.TEXT, Opcode.CONT):
                self._body += event.data
                if event.fin:
                    self._on_create(socket)
        self._flush(socket)

    def _on_create(self, socket: ServerProtocol) -> None:
        body, self._body = self._body, bytearray()
        if order := _ORDER.search(body):
            lane = b"," + named[0] if (named := _LANE.search(body[-100:])) else b""
            send = partial(self._send_messages, socket, lane)
            reply = self._reply(SHAPES["openai-responses"], order, send)
            self._lanes[lane] = asyncio.create_task(reply)

    async def _reply(self, shape: Shape, order: re.Match[bytes], send: Callable[..., None]) -> None:
        events, pause, event_bytes = int(order[1]), float(order[2]), int(order[3])
        clock = asyncio.get_running_loop().time
        word = WORD.encode()
        # Two in turn, because LiteLLM ends a stream that repeats itself.
        tokens = [shape.token.replace(word, word + b"-" * (event_bytes + n)) for n in (0, 1)]
        tokens = list(map(shape.frame, tokens))
        began = clock()
        if shape.opening:
            send(shape.opening)
        for number in range(events):
            if pause and number:
                await asyncio.sleep(began + number * pause - clock())
            await self._writable.wait()
            send(tokens[number % 2].replace(b":-1}", b":%d}" % number))
        send(shape.closing, last=True)

    def _send(self, data: bytes, last: bool = False) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"%x\r\n%s\r\n%s" % (len(data), data, b"0\r\n\r\n" * last))

    def _send_messages(
        self, socket: ServerProtocol, lane: bytes, events: bytes, last: bool = False
    ) -> None:
        """The same payloads as over HTTP, in as many writes."""
        for payload in _DATA.findall(events):
            socket.send_text(payload + lane + b"}")
        self._flush(socket)

    def _flush(self, socket: ServerProtocol) -> None:
        if (pieces := socket.data_to_send()) and not self._transport.is_closing():
            self._transport.write(b"".join(pieces))
            if not pieces[-1]:
                self._transport.close()


async def serve(port: int, certificate: str | None) -> None:
    context = None
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Provider, "127.0.0.1", port, ssl=context, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2] if sys.argv[2:] else None))
