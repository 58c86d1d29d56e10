"""A turn's events as an HTTP reply."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, suppress
from time import monotonic
from typing import Any, cast

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from lastword.chat.files import FileDelivery
from lastword.chat.store.rows import Numbered
from lastword.database import DatabaseError
from lastword.net.asgi import until_disconnect
from lastword.net.compression import slices
from lastword.net.timers import Interrupt, keep_alive
from lastword.runtime.shutdown import Shutdown
from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.frontends.base import Encoder
from lastword_harness.support.long_work import run_work

KEEP_ALIVE_SECONDS = 15
WRITE_BYTES = 64 << 10  # with `snapshots`, each event of a batch repeats all the text so far
SLICE_BYTES = 1 << 20  # the server copies what it is given
_DELTAS = (events.Text, events.Thinking)
_HEADERS = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


async def with_ending(
    batches: AsyncIterator[list[Numbered]], after: int = 0
) -> AsyncGenerator[list[Numbered]]:
    """The last event is always `done` or `error`: clients take any clean end for a whole answer."""
    last = None
    with suppress(DatabaseError):
        async with aclosing(cast(Any, batches)):
            async for batch in batches:
                after, last = batch[-1]
                yield batch
    if not isinstance(last, events.Done | events.Error):
        words = "the rest of the turn can't be read: reload its session"
        yield [Numbered(after, events.Error(words, Outcome.ERROR))]


class EventStream(Response):
    """It notices at once when the client leaves, since that frees the session for a new message."""

    media_type = "text/event-stream"

    def __init__(
        self,
        batches: AsyncIterator[list[Numbered]] | None,
        encoder: Encoder,
        files: FileDelivery | None,
        headers: Mapping[str, str],
        shutdown: Shutdown,
        padding_interval: float | None,
        is_long: bool,
        after: int = 0,
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({**_HEADERS, **headers})
        self._batches = batches
        self._encoder = encoder
        self._files = files
        self._shutdown = shutdown
        self._padding_interval = padding_interval or KEEP_ALIVE_SECONDS
        self._is_long = is_long
        self._after = after
        self._written_at = monotonic()
        self._writing = asyncio.Lock()
        self._interrupt = Interrupt()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        padding = keep_alive(self._padding_interval, lambda: self._written_at, self._pad)
        helpers = [asyncio.create_task(self._watch(receive)), asyncio.create_task(padding)]
        self._shutdown.under_way.add(self)
        try:
            # A file that can't be read leaves half an event, so the connection must break.
            with suppress(TimeoutError, DatabaseError), self._interrupt:
                await self._stream()
                await send({"type": "http.response.body"})
        finally:
            self._shutdown.under_way.discard(self)
            for helper in helpers:
                helper.cancel()

    def stop(self) -> None:
        """A turn that runs here ends with its own error. One elsewhere can be resumed."""

    def abandon(self) -> None:
        self._interrupt.fire()

    async def _stream(self) -> None:
        encoder = self._encoder
        await self._write(encoder.start())
        if self._batches is None:
            await self._write(await run_work("turn", self._is_long, encoder.nothing))
            return
        async with aclosing(with_ending(self._batches, self._after)) as batches:
            async for batch in batches:
                gathered, size = [], 0
                for id, event in batch:
                    is_long = self._is_long and not isinstance(event, _DELTAS)
                    data = await run_work("turn", is_long, encoder.encode, id, event)
                    gathered.append(data)
                    if (size := size + len(data)) >= WRITE_BYTES:
                        await self._write(*gathered)
                        gathered, size = [], 0
                        await asyncio.sleep(0)
                await self._write(*gathered)

    async def _write(self, *pieces: bytes) -> None:
        async with self._writing:  # no padding in the middle of an event
            if self._files is None:
                await self._send_in_slices(b"".join(pieces))
            else:
                async for filled in self._files.filled(b"".join(pieces)):
                    await self._send_in_slices(filled)

    async def _send_in_slices(self, whole: bytes) -> None:
        for at, data in enumerate(slices(whole, SLICE_BYTES)):
            if at:
                await asyncio.sleep(0)
            self._written_at = monotonic()
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def _watch(self, receive: Receive) -> None:
        await until_disconnect(receive)
        self.abandon()

    async def _pad(self) -> None:
        await self._write(b": keep-alive\n\n")
