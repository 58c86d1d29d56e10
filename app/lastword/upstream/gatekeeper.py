"""Holds a gate to its limits of time and memory. The gate itself has no clock."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

from lastword.net.budget import MemoryBudget
from lastword.settings import UpstreamSettings
from lastword.upstream.call import Receiver
from lastword_auditor.wire import OPENING_SECONDS, Gate, Judged, NotRetried, Wait

BOOKING_BYTES = 32 << 10  # ahead, so that few chunks need a booking
LATE_SHARE = 0.2  # of `keep_back_timeout`


class Gatekeeper:
    """For each gate of one call in turn. Time counts from the last event that was let through."""

    def __init__(
        self, receiver: Receiver, settings: UpstreamSettings, budget: MemoryBudget
    ) -> None:
        self._receiver = receiver
        self._seconds, self._bytes = settings.keep_back_timeout, settings.max_hold_bytes
        self._budget = budget
        self._booked = 0
        self._until, self._shown_at = 0, monotonic()
        self._waits: Wait | None = None  # what the timer was last set for
        self._due = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._release: asyncio.Task[None] | None = None

    def follow(self, gate: Gate, chunk: bytes, events: list[Judged]) -> None:
        if not gate.has_shown:
            gate.is_late = monotonic() - self._shown_at > LATE_SHARE * self._seconds
        gate.take(chunk, events)
        if len(gate.body) > self._booked:
            self._book(gate)
        if gate.until != self._until and gate.until:
            self._until, self._shown_at = gate.until, monotonic()
            if gate.is_open:
                self._receiver.on_open()
        if gate.waits is not self._waits:
            self._watch(gate)

    def limit_wait(self, on_time: Callable[[], None]) -> None:
        """For a join's proof. A receiver that has sat out a longer stall times no events."""
        left = self._shown_at + self._seconds - monotonic()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(left if left > 0 else self._seconds, on_time)

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._due, self._waits = None, math.inf, None

    async def settle(self) -> None:
        """At an attempt's end."""
        self.stop_timer()
        if self._release is not None:
            await self._release

    def close(self) -> None:
        self.stop_timer()
        self._give_back()
        if self._release is not None:
            self._release.cancel()

    def _book(self, gate: Gate) -> None:
        size = len(gate.body)
        more = size - self._booked + min(size, BOOKING_BYTES)
        self._booked += more
        self._budget.free -= more
        if self._budget.free < 0 or size > self._bytes:
            gate.open(NotRetried.TOO_LARGE)
            self._give_back()

    def _give_back(self) -> None:
        self._budget.free += self._booked
        self._booked = 0

    def _watch(self, gate: Gate) -> None:
        """A timer that is set already stays, unless it would be late."""
        due = self._shown_at + self._seconds
        if gate.waits is Wait.CALL:
            due = min(due, monotonic() + OPENING_SECONDS)
        if gate.waits is not None and due < self._due:
            self.stop_timer()
            loop, self._due = asyncio.get_running_loop(), due
            self._timer = loop.call_later(due - monotonic(), self._on_time, gate)
        self._waits = gate.waits

    def _on_time(self, gate: Gate) -> None:
        is_late = self._due >= self._shown_at + self._seconds
        self.stop_timer()
        if gate.waits is Wait.CALL or (gate.waits is not None and is_late):
            gate.give_up_waiting()
            self.follow(gate, b"", [])
            self._release = asyncio.create_task(self._receiver.on_release())
        self._watch(gate)
