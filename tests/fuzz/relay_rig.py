"""The server, the relay and one upstream, all on the fuzzer's own event loop."""

import asyncio
import atexit
import json
import logging
import socket
from contextlib import closing, suppress
from functools import cache
from logging.handlers import BufferingHandler
from typing import NamedTuple
from unittest.mock import patch

from uvicorn.server import ServerState

import tests.conftest  # noqa: F401 (removes the machine's keys, proxies and settings)
from lastword.net.server.protocol import SHARED, HttpProtocol, Shared
from lastword.process.application import Application
from lastword.relay.routes import is_relayed
from lastword.runtime.config import build_config
from lastword.runtime.service import Service
from lastword.settings import Settings
from lastword.settings.schema import BUILT_IN_UPSTREAMS
from tests.fuzz.inputs import run

TOKEN, SERVER_KEY, JWT_SECRET = "access-token-of-the-fuzzer", "key-of-the-server", "s" * 32
NAMES = [*BUILT_IN_UPSTREAMS, "default", "plain", "lender", "down"]
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
ANSWER = json.dumps({"object": "chat.completion", "choices": [CHOICE]}).encode()
HEAD = b"HTTP/1.1 %%d X\r\ncontent-length: %d\r\n\r\n" % len(ANSWER)
PATIENCE = 8


class Arrival(NamedTuple):
    method: bytes
    target: bytes
    headers: list[tuple[bytes, bytes]]
    body: bytes

    @property
    def base(self):
        bases = (b"/bases/%b/v0" % name.encode() for name in NAMES)
        return next((base for base in bases if self.target.startswith(base)), b"/none")


def settings_for(url):
    """Every upstream is at `url`, under a base path of its own."""
    upstreams = {name: {"base_url": f"{url}/bases/{name}/v0"} for name in NAMES}
    upstreams["lender"] |= {"api_key_env": "KEY", "lend_key": True, "models": ["m*"]}
    upstreams["down"] |= {"fallbacks": ["lender/m2"], "skip_after": 1 << 30, "retry_budget": 20}
    return Settings.model_validate(
        {
            "upstreams": upstreams,
            "stream_log": False,
            "access_tokens": [TOKEN],
            "jwt_secret": JWT_SECRET,
            "allowed_origins": ["http://page.test"],
            "allow_hold": True,
            "retries": 0,
            "max_request_bytes": 4096,
            "max_request_total_bytes": 8192,
            "max_header_bytes": 4096,
            "max_json_values": 200,
        }
    )


class QuietService(Service):
    def publish(self, record):
        json.loads(record.json)
        self.metrics.count(record)


class Rig:
    async def start(self):
        self._arrivals = []
        self._upstream = await asyncio.start_server(self._serve_upstream, "127.0.0.1", 0)
        settings = settings_for(f"http://127.0.0.1:{self._upstream.sockets[0].getsockname()[1]}")
        self._service = QuietService(build_config(settings, {"KEY": SERVER_KEY}))
        app = Application(self._service)

        async def relay_alone(request, downstream):
            if is_relayed(request.raw_path):
                await app.handle(request, downstream)
            else:
                downstream.start(404, [(b"content-length", b"0")])
                downstream.end()
                await downstream.drain()

        shared = Shared(settings, relay_alone, self._service.refusals.note)
        self._server = {"server_state": ServerState(), "app_state": {SHARED: shared}}
        return self

    async def stop(self):
        await self._service.aclose()
        self._upstream.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    async def exchange(self, chunks):
        """The reply's bytes, and the requests that reached the upstream whole."""
        self._arrivals, service, log = [], self._service, BufferingHandler(1000)
        with patch.object(logging.root, "handlers", [log]):
            async with asyncio.timeout(PATIENCE):
                reply = await self._ask(chunks)
                await asyncio.gather(*self._server["server_state"].tasks)
        for record in log.buffer:
            assert not record.exc_info, logging.Formatter().format(record)
        assert not service.shutdown.under_way
        assert service.request_memory.used == 0
        assert service.hold_budget.free == service.config.settings.max_hold_total_bytes
        return reply, self._arrivals

    async def _ask(self, chunks):
        loop, reply = asyncio.get_running_loop(), b""
        client, accepted = socket.socketpair()
        await loop.connect_accepted_socket(lambda: HttpProtocol(**self._server), accepted)
        with client:
            client.setblocking(False)
            with suppress(ConnectionError):  # it was answered early
                for chunk in chunks:
                    await loop.sock_sendall(client, chunk)
                    await asyncio.sleep(0)
            with suppress(ConnectionError):
                while piece := await loop.sock_recv(client, 1 << 16):
                    reply += piece
        return reply

    async def _serve_upstream(self, reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                arrival = await read_request(reader)
                self._arrivals.append(arrival)
                status = 503 if b"/down/" in arrival.base else 200
                writer.write(HEAD % status + (b"" if arrival.method == b"HEAD" else ANSWER))


async def read_request(reader):
    start, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
    method, target, _ = start.split(b" ")
    fields = (line.split(b":", 1) for line in lines)
    headers = [(name.lower(), value.strip()) for name, value in fields]
    body = await reader.readexactly(int(dict(headers).get(b"content-length", 0)))
    more = b"transfer-encoding" in dict(headers)
    while more:
        more = int(await reader.readuntil(b"\r\n"), 16)
        body += (await reader.readexactly(more + 2))[:-2]
    return Arrival(method, target, headers, body)


@cache
def rig():
    started = run(Rig().start())
    atexit.register(lambda: run(started.stop()))
    return started
