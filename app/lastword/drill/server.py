"""The drill as an ASGI application, which plays scripts to clients, and its server."""

import asyncio
import logging
import math
import socket
from collections.abc import Callable
from dataclasses import replace

import uvicorn
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from lastword.drill.background import Generations, resume
from lastword.drill.dialects import PATH_ENDINGS, dialect_at
from lastword.drill.dialects.base import DrillDialect, DrillRequest, encode, reply_id
from lastword.drill.orders import BadRequest, Order, Orders
from lastword.drill.scripts import JSON, PING_SECONDS, Script, json_script, write_script
from lastword.drill.sockets import DrillSocket, DrillSocketProtocol, in_messages
from lastword.drill.stats import Stats

MAX_BODY_BYTES = 128 * 2**20
# Longer than clients keep an idle connection, so that closing one never races with its reuse.
KEEP_ALIVE_SECONDS = 3600
NOT_FOUND = (
    f"The drill answers a POST to a path that ends in {', '.join(PATH_ENDINGS)}, "
    "a GET for a recent generation in the background, a WebSocket on /responses, "
    "and GET /drill/stats."
)
NO_REPLAY = "This capture was made over HTTP, and is replayed only there."


class Drill:
    def __init__(self, orders: Orders, replay: Script | None = None) -> None:
        self._replay = replay
        self._orders = orders
        self._stats = Stats()
        self._generations = Generations()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._upgrade(scope, receive, send)
            return
        body = await _read_body(receive)
        if body is None:
            return
        method, path = scope["method"], scope["path"]
        request = DrillRequest(path, scope["query_string"].decode("latin-1"), body)
        headers = Headers(scope=scope)
        if self._replay and not path.endswith("/drill/stats"):
            self._stats.requests += 1
            await _play(self._replay, receive, send)
        elif method == "POST" and (dialect := dialect_at(path)):
            script = self._script(dialect, lambda: self._begin(dialect, request, headers))
            await self._generate(script, receive, send)
        elif method == "GET" and (kept := self._generations.at(path)):
            call, order = kept
            script = self._script(
                type(call),
                lambda: resume(call, order, request.query, self._orders.take(headers, call.model)),
            )
            await self._generate(script, receive, send)
        elif method == "GET" and path.endswith("/drill/stats"):
            await _play(json_script(vars(self._stats)), receive, send)
        else:
            await _play(json_script({"error": {"message": NOT_FOUND}}, 404), receive, send)

    async def _upgrade(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()  # websocket.connect
        replay = self._replay and in_messages(self._replay)
        if replay or (scope["path"].endswith("/responses") and not self._replay):
            player = DrillSocket(self._orders, self._stats, Headers(scope=scope), send, replay)
            await player.serve(receive)
            return
        # On a 426, Codex asks again over HTTP.
        status, message = (426, NO_REPLAY) if self._replay else (404, NOT_FOUND)
        headers, body = Headers(JSON).raw, encode({"error": {"message": message}})
        await send({"type": "websocket.http.response.start", "status": status, "headers": headers})
        await send({"type": "websocket.http.response.body", "body": body})

    async def _generate(self, script: Script, receive: Receive, send: Send) -> None:
        self._stats.in_flight += 1
        try:
            played = await _play(script, receive, send)
            self._stats.abandoned += not played
        finally:
            self._stats.in_flight -= 1

    def _begin(
        self, dialect: type[DrillDialect], request: DrillRequest, headers: Headers
    ) -> tuple[DrillDialect, Order]:
        if len(request.body) > MAX_BODY_BYTES:
            raise BadRequest(f"the request body is over {MAX_BODY_BYTES} bytes")
        call = dialect(request)
        order = self._orders.take(headers, call.model)
        call.id = reply_id(request, order.attempt)
        if call.in_background:
            self._generations.keep(call, order)
        return call, order

    def _script(
        self, dialect: type[DrillDialect], read: Callable[[], tuple[DrillDialect, Order]]
    ) -> Script:
        try:
            call, order = read()
            script, outcome = write_script(call, order)
        except BadRequest as mistake:
            self._stats.count_rejected()
            script, outcome = json_script(dialect.error(400, str(mistake)), 400), "error"
            labels = {}
        else:
            self._stats.count(order.fault, outcome)
            labels = {"x-drill-fault": order.fault.value}
        labels |= dialect.headers(f"req_drill_{self._stats.requests}", script.status)
        return replace(script, headers=script.headers | labels | {"x-drill-outcome": outcome})


async def _read_body(receive: Receive) -> bytes | None:
    """The body, of which little is kept beyond the limit, or None if the client left."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        if len(body) <= MAX_BODY_BYTES:
            body += message.get("body", b"")
        if not message.get("more_body"):
            return bytes(body)
    return None


async def _play(script: Script, receive: Receive, send: Send) -> bool:
    """Plays the script. False if the client left before it had been sent every chunk."""
    # After the body, the only thing left to receive is the client's departure.
    departure = asyncio.ensure_future(receive())

    async def stays(seconds: float) -> bool:
        if seconds:
            await asyncio.wait([departure], timeout=None if seconds == math.inf else seconds)
        else:
            await asyncio.sleep(0)
        return not departure.done()

    async def write(chunk: bytes, more: bool = True) -> None:
        await send({"type": "http.response.body", "body": chunk, "more_body": more})

    try:
        if not await stays(script.delay):
            return script.delay == math.inf
        headers = [(name.encode(), value.encode()) for name, value in script.headers.items()]
        await send({"type": "http.response.start", "status": script.status, "headers": headers})
        for index, chunk in enumerate(script.chunks):
            wait = script.waits[index] if script.waits else script.pause * bool(index)
            if (index or wait) and not await stays(wait):
                return False
            await write(chunk)
        if script.end == "finish":
            await write(b"", more=False)
        elif script.end == "stall":
            while await stays(PING_SECONDS if script.ping else math.inf):
                await write(script.ping)
        # A drop is a return with the body unfinished: uvicorn flushes what it has, and closes.
        return True
    finally:
        departure.cancel()


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # A stalled reply would never finish by itself.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


def serve(drill: Drill, listener: socket.socket) -> None:
    """Answers on the socket until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        drill,
        lifespan="off",
        ws=DrillSocketProtocol,
        ws_max_size=MAX_BODY_BYTES,
        ws_ping_interval=None,  # a stall is silent
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    logging.getLogger("uvicorn.error").addFilter(
        lambda record: "without completing response" not in record.getMessage()
    )
    _Server(config).run([listener])
