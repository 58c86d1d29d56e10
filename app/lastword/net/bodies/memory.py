"""The memory that requests' bodies share.

A body takes memory as it arrives, so a length that is only claimed costs nobody anything. Once half
of the total is in use, only a few bodies may grow at a time. Otherwise a burst would fill it with
halves of bodies, none of which could be sent on.
"""

import asyncio
from collections import OrderedDict
from typing import Self

from lastword.net.errors import LimitError

FREE_BYTES = 64 << 10  # of each request. `max_connections` bounds these
LONG_BYTES = 1 << 20
MAX_WAITING_REQUESTS = 1000
TURNS = 4
TURN_SECONDS = 1.0  # so that a slow or stalled upload holds the others up no longer


class RequestMemory:
    def __init__(self, total: int) -> None:
        self.total = total
        self.used = 0
        self._waiting: OrderedDict[Share, tuple[int, asyncio.Future[None]]] = OrderedDict()
        self._turns: dict[Share, asyncio.TimerHandle] = {}
        self._whole: set[Share] = set()  # these need no more, so their memory will come back
        # When none will, one body may pass the total, or all would wait for each other.
        self._overdrawn: Share | None = None

    async def take(self, share: "Share", size: int, patience: float) -> None:
        self._whole.discard(share)
        has_plenty = self.used + size <= self.total // 2 and not self._waiting
        if has_plenty or share is self._overdrawn or (share in self._turns and self._fits(size)):
            self.book(share, size)
            return
        if len(self._waiting) >= MAX_WAITING_REQUESTS:
            raise self._refusal(f"{MAX_WAITING_REQUESTS} are waiting")
        turn = asyncio.get_running_loop().create_future()
        self._waiting[share] = size, turn
        if share in self._turns:  # it is next, once there is room
            self._waiting.move_to_end(share, last=False)
        self._end_turn(share)
        try:
            await asyncio.wait([turn], timeout=patience)
        finally:
            if self._waiting.pop(share, None):
                self._admit()
        if not turn.done():
            raise self._refusal(f"this one has waited for queue_timeout ({patience:g} s)")

    def book(self, share: "Share", size: int) -> None:
        self.used += size
        share.booked += size

    def settle(self, share: "Share") -> None:
        self._whole.add(share)
        self._end_turn(share)

    def release(self, share: "Share") -> None:
        self.book(share, -share.booked)
        self._whole.discard(share)
        if share is self._overdrawn:
            self._overdrawn = None
        self._end_turn(share)

    def _fits(self, size: int) -> bool:
        return self.used + size <= self.total

    def _end_turn(self, share: "Share") -> None:
        if timer := self._turns.pop(share, None):
            timer.cancel()
        self._admit()

    def _admit(self) -> None:
        while self._waiting:
            share, (size, turn) = next(iter(self._waiting.items()))
            if len(self._turns) >= TURNS and self.used + size > self.total // 2:
                return
            if not self._fits(size):
                if self._whole or self._overdrawn:
                    return
                self._overdrawn = share
            del self._waiting[share]
            self.book(share, size)
            if len(self._turns) < TURNS:
                self._turns[share] = turn.get_loop().call_later(TURN_SECONDS, self._end_turn, share)
            turn.set_result(None)

    def _refusal(self, why: str) -> LimitError:
        words = f"requests fill max_request_total_bytes ({self.total} bytes), and {why}"
        return LimitError(503, "server_busy", words, "max_request_total_bytes")


class Share:
    """What one request has of that memory. The last `with` block to end releases it."""

    def __init__(self, memory: RequestMemory, patience: float) -> None:
        self.booked = 0
        self._memory = memory
        self._patience = patience
        self._needed = 0
        self._holders = 0

    @property
    def is_long(self) -> bool:
        """Whether work on all that it stands for could hold the event loop."""
        return self.booked > LONG_BYTES

    def __enter__(self) -> Self:
        self._holders += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._holders -= 1
        if not self._holders:
            self.release()

    async def take(self, size: int) -> None:
        self._needed += size
        if self._needed > max(self.booked, FREE_BYTES):
            await self._memory.take(self, self._needed - self.booked, self._patience)

    async def grow_to(self, size: int) -> None:
        """At once, so no more than half of the total: all others would wait behind it."""
        await self.take(max(0, min(size, self._memory.total // 2) - self._needed))
        self.settle()

    def settle(self, change: int = 0) -> None:
        """It will take no more. `change` is memory that it has freed, or has already."""
        self._needed += change
        if self.booked or self._needed > FREE_BYTES:
            self._memory.book(self, max(self._needed, 1) - self.booked)
            self._memory.settle(self)

    def release(self) -> None:
        if self.booked:
            self._memory.release(self)
