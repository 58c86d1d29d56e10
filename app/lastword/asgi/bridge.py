"""Has an ASGI application answer a `Request`, through its `Downstream`."""

import asyncio
from typing import Any

from starlette.types import ASGIApp, Message

from lastword.http.downstream import ClientLeft, Downstream
from lastword.http.request import Request


async def call_asgi(
    app: ASGIApp, request: Request, downstream: Downstream, state: dict[str, Any]
) -> None:
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": request.http_version,
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "raw_path": request.raw_path,
        "query_string": request.query,
        "headers": request.headers,
        "state": state,
    }
    channel = _Channel(downstream)
    await app(scope, channel.receive, channel.send)


class _Channel:
    def __init__(self, downstream: Downstream) -> None:
        self._downstream = downstream
        self._has_more_body = True
        self._is_over = asyncio.Event()

    async def receive(self) -> Message:
        if not self._has_more_body:
            self._downstream.watch(self._is_over.set)
            await self._is_over.wait()
            return {"type": "http.disconnect"}
        try:
            piece = await self._downstream.read()
        except ClientLeft:
            return {"type": "http.disconnect"}
        self._has_more_body = piece is not None
        return {"type": "http.request", "body": piece or b"", "more_body": self._has_more_body}

    async def send(self, message: Message) -> None:
        downstream, is_last = self._downstream, False
        if message["type"] == "http.response.start":
            headers = [(name.lower(), value) for name, value in message.get("headers", ())]
            downstream.start(message["status"], headers)
        else:
            downstream.write(message.get("body", b""))
            if is_last := not message.get("more_body"):
                downstream.end()
        await downstream.drain()
        if is_last:
            self._is_over.set()
