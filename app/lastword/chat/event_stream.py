"""A turn's events as an HTTP reply."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from time import monotonic
from typing import Any, cast

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from lastword.relay.service import Relay
from lastword.store.database import DatabaseError
from lastword.store.session_rows import Numbered
from lastword_auditor import Outcome
from lastword_harness import events
from lastword_harness.frontends.base import Encoder

KEEP_ALIVE_SECONDS = 15
_HEADERS = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class EventStream(Response):
    """It notices at once when the client leaves, since that frees the session for a new message."""

    media_type = "text/event-stream"

    def __init__(
        self,
        batches: AsyncIterator[list[Numbered]] | None,
        encoder: Encoder,
        headers: Mapping[str, str],
        relay: Relay,
        after: int = 0,
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({**_HEADERS, **headers})
        self._batches = batches
        self._encoder = encoder
        self._relay = relay
        self._has_ended = False
        self._last_id = after
        self._written_at = monotonic()
        self._scope = asyncio.timeout(None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        helpers = [asyncio.create_task(self._watch(receive)), asyncio.create_task(self._pad())]
        self._relay.shutdown.under_way.add(self)
        try:
            with suppress(TimeoutError):
                async with self._scope:
                    await self._stream()
                    await send({"type": "http.response.body"})
        finally:
            self._relay.shutdown.under_way.discard(self)
            for helper in helpers:
                helper.cancel()

    def stop(self) -> None:
        """A turn that runs here ends with its own error. One elsewhere can be resumed."""

    def abandon(self) -> None:
        if not self._scope.expired():
            self._scope.reschedule(0)

    async def _stream(self) -> None:
        encoder = self._encoder
        if self._batches is None:
            await self._write(encoder.start() + encoder.nothing())
            return
        await self._write(encoder.start())
        with suppress(DatabaseError):
            async with aclosing(cast(Any, self._batches)) as batches:
                async for batch in batches:
                    self._last_id, last = batch[-1]
                    self._has_ended = isinstance(last, events.Done | events.Error)
                    await self._write(b"".join([encoder.encode(*pair) for pair in batch]))
        if not self._has_ended:  # most clients take a clean end for a whole answer
            lost = events.Error(
                "the rest of the turn can't be read: reload its session", Outcome.ERROR
            )
            await self._write(encoder.encode(self._last_id, lost))

    async def _write(self, data: bytes) -> None:
        if data:
            self._written_at = monotonic()
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def _watch(self, receive: Receive) -> None:
        await until_disconnect(receive)
        self.abandon()

    async def _pad(self) -> None:
        interval = self._relay.settings.keep_alive or KEEP_ALIVE_SECONDS
        while True:
            await asyncio.sleep(self._written_at + interval - monotonic())
            if monotonic() >= self._written_at + interval:
                await self._write(b": keep-alive\n\n")
