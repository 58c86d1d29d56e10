"""A sink takes records off the byte path: a thread of its own writes them, in batches.

A reader or a database that stalls must never stall the relay, so what doesn't fit is dropped, and
counted.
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
logger = logging.getLogger(__name__)


class Sink(ABC):
    batch_seconds: ClassVar[float]  # the rest after a write, in which the next batch gathers
    chore_seconds: ClassVar[float | None] = None  # it wakes this often with nothing to write

    def __init__(self, on_drop: Callable[[int], None]) -> None:
        self.taken = self.settled = 0  # counts of records: queued, and written or given up
        self._on_drop = on_drop
        self._waiting: deque[Record] = deque()
        self._work = threading.Event()
        self._hurry = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)
        self._thread.start()

    @abstractmethod
    def write(self, batch: list[Record]) -> None:
        """It counts what it has to drop."""

    def do_chores(self) -> None:  # noqa: B027
        """Called after every batch."""

    def add(self, record: Record) -> None:
        if len(self._waiting) >= MAX_WAITING_RECORDS:
            self._on_drop(1)
            return
        self.taken += 1
        self._waiting.append(record)
        if not self._work.is_set():
            self._work.set()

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

    def _run(self) -> None:
        while self._waiting or not self._is_closing:
            self._work.clear()
            self._hurry.clear()
            if count := min(len(self._waiting), MAX_BATCH):
                if not self._survive("dropped a batch", partial(self._write_next, count)):
                    self._on_drop(count)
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
