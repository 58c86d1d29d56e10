"""Padding for a client that would give up on a long silence, or whose load balancer would."""

import asyncio
from time import monotonic

from lastword.relay.client import Client
from lastword.relay.headers import Headers
from lastword_auditor.dialects.base import Dialect


class KeepAlive:
    """The first padding commits the reply to status 200, so it comes only after a full interval."""

    def __init__(self, client: Client, dialect: Dialect, query: bytes, interval: float) -> None:
        self.upstream_head: Headers | None = None  # better than ours, once there is one
        self.in_array = dialect.streams_an_array(query.decode("latin-1"))
        self.paused = False
        self._client = client
        self._padding = dialect.keep_alive
        self._task = asyncio.create_task(self._pad(interval))

    def stop(self) -> None:
        self._task.cancel()

    async def _pad(self, interval: float) -> None:
        client = self._client
        await asyncio.sleep(interval)  # the time that the upload took was no silence
        while True:
            left = interval if self.paused else client.written_at + interval - monotonic()
            if left > 0:
                await asyncio.sleep(left)
                continue
            if client.status is None:
                media_type = b"application/json" if self.in_array else b"text/event-stream"
                ours = [(b"content-type", media_type), (b"cache-control", b"no-cache")]
                await client.start(200, self.upstream_head or ours)
            await client.write(self._padding)
