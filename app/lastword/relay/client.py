"""The client's side of one request: its body, our reply, and its leaving."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from time import monotonic
from typing import Any

import httpx
import msgspec
from starlette.types import Receive, Send

from lastword.refusal import Refusal
from lastword.relay.headers import STREAM_ID, Headers, without
from lastword.relay.interrupts import Patience
from lastword_auditor.dialects.base import Dialect

_NO_BODY = (204, 304)


class ClientLeft(Exception):
    """It left in the middle of its request's body."""


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class Client(httpx.AsyncByteStream):
    """Iterating it gives the request's body, as it arrives.

    A reply that is started and never ended breaks off: the server closes the connection without
    the last chunk, and every HTTP client raises.
    """

    def __init__(
        self, stream_id: str, receive: Receive, send: Send, on_leaving: Callable[[], None]
    ) -> None:
        self.stream_id = stream_id
        self.status: int | None = None  # once the reply has started
        self.notes: Headers = []  # our own headers, for whichever reply it gets
        self.may_retry = True  # its SDK may, that is
        self.has_stalled = False
        self.written_at = monotonic()
        self._receive = receive
        self._send = send
        self._on_leaving = on_leaving
        self._watcher: asyncio.Task[None] | None = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            more = message.get("more_body", False)
            if piece := message.get("body"):
                yield piece
        self.watch()

    async def read(self, limit: int, patience: Patience) -> bytes | None:
        """The whole body, or None if it is over the limit."""
        pieces, size, more = [], 0, True
        try:
            while more:
                patience.begin(self._give_up)
                message = await self._receive()
                if message["type"] == "http.disconnect":
                    raise ClientLeft
                pieces.append(message.get("body", b""))
                if (size := size + len(pieces[-1])) > limit:
                    return None
                more = message.get("more_body", False)
        finally:
            patience.end(self._give_up)
        self.watch()
        return b"".join(pieces)

    async def patiently(self, writing: Awaitable[None], patience: Patience) -> None:
        patience.begin(self._give_up)
        try:
            await writing
        finally:
            patience.end(self._give_up)

    def watch(self) -> None:
        """From now on, notice at once if the client leaves. A write alone would be too late."""
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._wait_until_gone())

    def close(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()
        del self._on_leaving  # it refers back to us, and would leave the request to the collector

    async def start(self, status: int, headers: Headers) -> None:
        self.watch()
        if status in _NO_BODY:
            headers = [pair for pair in headers if pair[0] != b"content-length"]
        if not self.may_retry and status >= 400 and status != 409:  # we never retry a conflict
            self.notes.append((b"x-should-retry", b"false"))
        if self.notes:
            headers = without(headers, *dict(self.notes))
        headers = [*headers, *self.notes, (STREAM_ID, self.stream_id.encode())]
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    def write(self, data: bytes) -> Awaitable[None]:
        """Waits while the client is behind, which is what slows the upstream down."""
        self.written_at = monotonic()
        return self._send({"type": "http.response.body", "body": data, "more_body": True})

    def write_now(self, data: bytes) -> Awaitable[None] | None:
        """The same with no task: it gives something to wait for only if the client is behind."""
        self.written_at = monotonic()
        sending: Any = self._send({"type": "http.response.body", "body": data, "more_body": True})
        try:
            sending.send(None)
        except StopIteration:
            return None
        sending.close()  # uvicorn waits before it writes anything, so this one can be made anew
        return self.write(data)

    def end(self, data: bytes = b"") -> Awaitable[None]:
        return self._send({"type": "http.response.body", "body": data})

    def sign(self, refusal: Refusal) -> str:
        return f"Lastword: {refusal.message} (stream {self.stream_id})"

    async def refuse(self, refusal: Refusal, dialect: Dialect) -> None:
        error = dialect.error_body(refusal.status, refusal.code, self.sign(refusal))
        body = msgspec.json.encode(error)
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"x-content-type-options", b"nosniff"),
        ]
        if refusal.status == 503:
            headers.append((b"connection", b"close"))  # so that a retry finds another instance
        await self.start(refusal.status, headers)
        await self.end(body)

    def _give_up(self) -> None:
        self.has_stalled = True
        self._on_leaving()

    async def _wait_until_gone(self) -> None:
        await until_disconnect(self._receive)
        self._on_leaving()
