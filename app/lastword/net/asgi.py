"""Has FastAPI answer a request through its `Downstream`, and gives its routes what ASGI lacks."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope

from lastword.net.downstream import ClientLeft, ClientRequest, Downstream
from lastword.net.headers import Headers, date_header

_ORIGIN = re.compile(rb"^https?://[^/]*(?=/[^/]|/$)")
# Keys in the scope's state.
REQUEST = "lastword.request"
SUCCESSOR = "lastword.successor"


async def call_asgi(
    app: ASGIApp,
    request: ClientRequest,
    downstream: Downstream,
    state: dict[str, Any],
    root: str = "",
) -> None:
    """`root` is the path below which it is served, and which `request` no longer has."""
    state = {**state, REQUEST: request}
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": request.http_version,
        "method": request.method,
        "scheme": request.scheme,
        "root_path": root,
        "path": root + request.path,
        "raw_path": request.raw_path,
        "query_string": request.query,
        "headers": request.headers,
        "state": state,
    }
    channel = _Channel(downstream)
    await app(scope, channel.receive, channel.send)
    if successor := state.pop(SUCCESSOR, None):
        await successor(downstream)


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
            downstream.start(message["status"], [*_without_origin(headers), date_header()])
        else:
            downstream.write(message.get("body", b""))
            if is_last := not message.get("more_body"):
                downstream.end()
        await downstream.drain()
        if is_last:
            self._is_over.set()


def _without_origin(headers: Headers) -> Headers:
    """FastAPI's redirects name the scheme and host that it sees, and a proxy's may be others."""
    return [
        (name, _ORIGIN.sub(b"", value) if name == b"location" else value) for name, value in headers
    ]


def request_of(scope: Scope) -> ClientRequest:
    request: ClientRequest = scope["state"][REQUEST]
    return request


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def hand_over(scope: Scope, successor: Callable[[Downstream], Awaitable[None]]) -> None:
    """In place of a reply. Once FastAPI has returned, `successor` answers, with no ASGI between."""
    scope["state"][SUCCESSOR] = successor
