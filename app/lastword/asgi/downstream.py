"""A `Request` and a `Downstream` from ASGI's scope, receive and send."""

import asyncio
from collections import deque
from collections.abc import Callable

from starlette.types import Message, Receive, Scope, Send

from lastword.http.downstream import ClientLeft
from lastword.http.headers import Headers
from lastword.http.request import Request


def request_of(scope: Scope) -> Request:
    return Request(
        method=scope["method"],
        path=scope["path"],
        raw_path=scope["raw_path"],
        query=scope["query_string"],
        headers=scope["headers"],
        http_version=scope["http_version"],
        scheme=scope.get("scheme", "http"),
    )


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class AsgiDownstream:
    """Every write waits for `drain`, so each token wakes a task."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._queue: deque[Message] = deque()
        self._has_more_body = True
        self._watcher: asyncio.Task[None] | None = None

    async def read(self) -> bytes | None:
        if not self._has_more_body:
            return None
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ClientLeft
        self._has_more_body = message.get("more_body", False)
        piece: bytes = message.get("body", b"")
        return piece

    def watch(self, on_gone: Callable[[], None]) -> None:
        self._watcher = self._watcher or asyncio.create_task(self._watch(on_gone))

    def start(self, status: int, headers: Headers) -> None:
        self._queue.append({"type": "http.response.start", "status": status, "headers": headers})

    def write(self, data: bytes) -> bool:
        self._queue.append({"type": "http.response.body", "body": data, "more_body": True})
        return False

    def end(self) -> None:
        if self._queue and "body" in self._queue[-1]:
            self._queue[-1]["more_body"] = False
        else:
            self._queue.append({"type": "http.response.body"})

    async def drain(self) -> None:
        while self._queue:
            await self._send(self._queue.popleft())

    def close(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()

    async def _watch(self, on_gone: Callable[[], None]) -> None:
        await until_disconnect(self._receive)
        on_gone()
