"""A sink takes records off the byte path: a thread of its own writes them, in batches.

A reader or a database that stalls must never stall the relay, so what doesn't fit is dropped,
counted and said.
"""

import asyncio
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import ClassVar

from lastword.records.record import Record

MAX_WAITING_RECORDS = 10_000
MAX_BATCH = 500
FRESHNESS_SECONDS = 1  # that a reader waits for this process's own records
QUIET_SECONDS = 60  # between two warnings
logger = logging.getLogger(__name__)


class Sink(ABC):
    name: ClassVar[str]  # its label in the metrics
    batch_seconds: ClassVar[float]  # the rest after a write, in which the next batch gathers
    chore_seconds: ClassVar[float | None] = None  # it wakes this often with nothing to write

    def __init__(self, on_drop: Callable[[int], None]) -> None:
        self.taken = self.settled = 0  # counts of records: queued, and written or given up
        self._on_drop = on_drop
        self._unsaid, self._why = 0, ""
        self._quiet_until = 0.0
        self._dropping = threading.RLock()
        self._waiting: deque[Record] = deque()
        self._work = threading.Event()
        self._hurry = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)
        self._thread.start()

    @abstractmethod
    def write(self, batch: list[Record]) -> None:
        """It calls `drop` for what it can't write."""

    def do_chores(self) -> None:  # noqa: B027
        """Called after every batch."""

    def add(self, record: Record) -> None:
        if len(self._waiting) >= MAX_WAITING_RECORDS:
            self.drop(1, f"{MAX_WAITING_RECORDS} were waiting")
            return
        self.taken += 1
        self._waiting.append(record)
        if not self._work.is_set():
            self._work.set()

    def drop(self, count: int, why: str) -> None:
        with self._dropping:
            self._on_drop(count)
            self._unsaid, self._why = self._unsaid + count, why
            if time.monotonic() >= self._quiet_until:
                self._say_drops()

    def unwritten(self) -> int:
        return self.taken - self.settled

    def give_up(self) -> None:
        """At the exit, when no later warning will follow, and perhaps no scrape."""
        if count := self.unwritten():
            self.drop(count, "time ran out at the shutdown")
        self._say_drops()

    async def catch_up(self) -> None:
        """So that a client can look up the reply that it has just had."""
        wanted, deadline = self.taken, time.monotonic() + FRESHNESS_SECONDS
        while self.settled < wanted and time.monotonic() < deadline:
            self._hurry.set()
            await asyncio.sleep(0.005)

    def close(self, patience: float = 2) -> None:
        self._is_closing = True
        self._work.set()
        self._hurry.set()
        self._thread.join(patience)

    def _say_drops(self) -> None:
        with self._dropping:
            if count := self._unsaid:
                self._unsaid, self._quiet_until = 0, time.monotonic() + QUIET_SECONDS
                logger.warning("the sink %s dropped %d records: %s", self.name, count, self._why)

    def _run(self) -> None:
        while self._waiting or not self._is_closing:
            self._work.clear()
            self._hurry.clear()
            if count := min(len(self._waiting), MAX_BATCH):
                if not self._survive("failed at a batch", partial(self._write_next, count)):
                    self.drop(count, "their batch failed")
                self.settled += count
            if not self._is_closing:
                self._survive("failed at its chores", self.do_chores)
            if count < MAX_BATCH and not self._is_closing:
                self._hurry.wait(self.batch_seconds)
                if not (self._waiting or self._is_closing):
                    self._work.wait(self.chore_seconds)

    def _write_next(self, count: int) -> None:
        self.write([self._waiting.popleft() for _ in range(count)])

    def _survive(self, failure: str, work: Callable[[], None]) -> bool:
        """False if it raised. The thread must not die, or every later record would be lost."""
        try:
            work()
        except Exception as error:
            logger.error("%s %s: %s", self._thread.name, failure, type(error).__name__)
            return False
        return True
