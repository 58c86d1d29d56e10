"""What was held of a reply, while it goes out to a client that may be slow."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from lastword.net.downstream import Downstream
from lastword.relay.delivery.held import Held


class Backlog:
    """Its pieces end anywhere in an event, so nothing else may be written while it `is_going`."""

    def __init__(self, downstream: Downstream) -> None:
        self.is_going = False
        self.has_gone = False
        self._downstream = downstream
        self._pieces: deque[bytes] = deque()

    def begin(self, pieces: deque[bytes], held: Held) -> None:
        self._pieces, self._held, self.is_going = pieces, held, True
        if not pieces:
            self._end()

    async def write(self, drain: Callable[[], Awaitable[None]]) -> None:
        while self._pieces:
            self._downstream.write(self._pieces.popleft())
            await drain()
            if self._pieces:  # a write to a client that has left never waits, so we would not hear
                await asyncio.sleep(0)
        self._end()

    def write_at_once(self) -> None:
        """Where the upstream's next chunk could overtake it."""
        while self._pieces:
            self._downstream.write(self._pieces.popleft())
        self._end()

    def _end(self) -> None:
        if self.is_going:
            self.is_going, self.has_gone = False, True
            self._held.release()
