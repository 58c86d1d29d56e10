"""The idle connections to one origin."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from time import monotonic

from lastword.net.transport.connection import UpstreamConnection

MAX_IDLE_CONNECTIONS = 256
# A firewall may forget an idle connection and tell nobody. Once a request has failed on an old one,
# they are kept for a while no longer than httpx itself would keep them.
CAUTIOUS_IDLE_SECONDS = 4.0
CAUTION_SECONDS = 3600

# A request that crosses the upstream's close may fail. So no connection is used at about the age
# at which the upstream last closed one. Until it has, that is the age of uvicorn and Node.
USUAL_CLOSING_AGE = 5.0
MARGIN_SECONDS = 1.0


class _Idle:
    """A connection's receiver while it is in the pool."""

    def __init__(self, connection: UpstreamConnection, on_closed: Callable[[float], None]) -> None:
        self.connection = connection
        self._on_closed = on_closed
        self._since = monotonic()
        connection.receiver = self

    @property
    def age(self) -> float:
        return monotonic() - self._since

    def feed(self, data: bytes) -> None:
        self.feed_end(None)  # some servers say 408 as they close

    def feed_end(self, error: Exception | None) -> None:
        self.connection.close()
        self._on_closed(self.age)


class Pool:
    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._cautious_until = -math.inf
        self._idle: deque[_Idle] = deque()  # oldest first
        self._closing_age = USUAL_CLOSING_AGE
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def take(self) -> tuple[UpstreamConnection, float] | None:
        """The sound connection that was used last, if there is one, and how long it was idle."""
        while self._idle:
            idle = self._idle.pop()
            connection, age = idle.connection, idle.age
            if not self._is_risky(age) and connection.is_reusable():
                return connection, age
            connection.close()
        return None

    def note_failure(self, age: float) -> bool:
        """A request got no reply on a connection of that age. True if that makes it cautious."""
        if is_old := age > CAUTIOUS_IDLE_SECONDS:
            self._cautious_until = monotonic() + CAUTION_SECONDS
        return is_old

    def put(self, connection: UpstreamConnection) -> None:
        if self._closed:
            connection.close()
            return
        self._idle.append(_Idle(connection, self._note_closing_age))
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

    def _is_risky(self, age: float) -> bool:
        if age > CAUTIOUS_IDLE_SECONDS and monotonic() < self._cautious_until:
            return True
        return abs(age - self._closing_age) <= MARGIN_SECONDS

    def _note_closing_age(self, age: float) -> None:
        if age > 1.5 * MARGIN_SECONDS:  # or one restart of the upstream would end all reuse
            self._closing_age = age

    def _expire(self) -> None:
        self._timer = None
        while self._idle and self._timer is None:
            if (left := self._idle_seconds - self._idle[0].age) > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._expire)
            else:
                self._close_oldest()

    def _close_oldest(self) -> None:
        self._idle.popleft().connection.close()
