"""The idle connections to one origin."""

import asyncio
from collections import deque

from lastword.transport.connection import Connection

MAX_IDLE_CONNECTIONS = 256

# Below the 5 s after which uvicorn and Node close an idle connection. A POST that crosses such a
# close fails, and cannot be sent again.
IDLE_SECONDS = 4.0


class Pool:
    def __init__(self) -> None:
        self._idle: deque[tuple[float, Connection]] = deque()  # by expiry, soonest first
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def take(self) -> Connection | None:
        """The sound connection that was used last, if there is one."""
        while self._idle:
            _, connection = self._idle.pop()
            if connection.is_reusable():
                return connection
            connection.close()
        return None

    def put(self, connection: Connection) -> None:
        if self._closed:
            connection.close()
            return
        self._idle.append((asyncio.get_running_loop().time() + IDLE_SECONDS, connection))
        if len(self._idle) > MAX_IDLE_CONNECTIONS:
            self._close_oldest()
        if self._timer is None:
            self._expire()

    def close(self) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
        while self._idle:
            self._close_oldest()

    def _expire(self) -> None:
        loop = asyncio.get_running_loop()
        while self._idle and self._idle[0][0] <= loop.time():
            self._close_oldest()
        self._timer = loop.call_at(self._idle[0][0], self._expire) if self._idle else None

    def _close_oldest(self) -> None:
        _, connection = self._idle.popleft()
        connection.close()
