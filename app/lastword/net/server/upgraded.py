"""A client's connection after its 101."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from lastword.net.duplex import CLOSING_SECONDS
from lastword.net.server.cycle import ClientConnection

MAX_UNREAD_BYTES = 256 << 10  # reading then pauses
LONGEST_SILENCE_SECONDS = 3900  # both ways. Providers close a socket after an hour
_LOOKS = 65  # in that time
_LAST_READ_SECONDS = 1


class Upgraded:
    """A `ClientDuplex`, whose docstrings say what its methods do."""

    has_stalled = False
    _timer: asyncio.TimerHandle

    def __init__(
        self, connection: ClientConnection, patience: float, on_gone: Callable[[], None]
    ) -> None:
        """`on_gone` is for a handler that is busy, and does not read to the end by itself."""
        self._connection = connection
        self._transport = connection.transport
        self._patience = patience
        self._on_gone: Callable[[], None] | None = on_gone
        self._pieces: deque[bytes] = deque()
        self._unread = 0
        self._is_paused = self._is_lost = False
        self._news = asyncio.Event()
        self._quiet_looks = -1
        self._look()

    def feed(self, data: bytes) -> None:
        self._quiet_looks = 0
        self._pieces.append(data)
        self._unread += len(data)
        self._news.set()
        if self._unread > MAX_UNREAD_BYTES and not self._is_paused:
            self._is_paused = True
            self._transport.pause_reading()

    def lose(self) -> None:
        self._is_lost = True
        self._news.set()
        self._timer.cancel()
        if self._on_gone is not None:
            self._timer = self._connection.loop.call_later(_LAST_READ_SECONDS, self._on_gone)

    async def read(self) -> bytes | None:
        while not (self._pieces or self._is_lost):
            if self._is_paused and not self._transport.is_closing():
                self._is_paused = False
                self._transport.resume_reading()
            self._news.clear()
            await self._news.wait()
        data, self._unread = b"".join(self._pieces), 0
        self._pieces.clear()
        return data if data or not self._is_lost else None

    def write(self, data: bytes) -> bool:
        self._quiet_looks = 0
        if not self._transport.is_closing():
            self._transport.write(data)
        return self._connection.caught_up is None

    async def drain(self) -> None:
        if caught_up := self._connection.caught_up:
            timer = self._connection.loop.call_later(self._patience, self._give_up)
            try:
                await caught_up.wait()
            finally:
                timer.cancel()

    async def aclose(self) -> None:
        await self.drain()
        with suppress(TimeoutError, OSError):
            async with asyncio.timeout(CLOSING_SECONDS):
                if not self._transport.is_closing():
                    self._transport.write_eof()
                while await self.read() is not None:
                    pass

    def close(self) -> None:
        self._on_gone = None
        self._timer.cancel()
        (self._transport.abort if self._connection.caught_up else self._transport.close)()

    def _look(self) -> None:
        self._quiet_looks += 1
        seconds = LONGEST_SILENCE_SECONDS / _LOOKS
        self._timer = self._connection.loop.call_later(seconds, self._look)
        if self._quiet_looks > _LOOKS:
            self._give_up()

    def _give_up(self) -> None:
        self.has_stalled = True
        self._transport.abort()
