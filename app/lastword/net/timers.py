"""Timers that cost less than `asyncio.timeout`, of which a request would need four."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from time import monotonic
from types import TracebackType


class Interrupt:
    """Once `fire` is called, the `with` block that is running ends in `TimeoutError`."""

    _task: asyncio.Task[object] | None = None
    _cancel: asyncio.Handle | None = None
    _has_cancelled = False

    def __enter__(self) -> None:
        self._task = asyncio.current_task()

    def fire(self) -> bool:
        """False if no block is running, or if it has been cut short already."""
        if self._task is None or self._cancel is not None:
            return False
        # Not at once: if the block ended first, the cancellation would strike whatever follows it.
        self._cancel = asyncio.get_running_loop().call_soon(self._strike, self._task)
        return True

    def disarm(self) -> None:
        """The block has done its work, and only has to clean up."""
        if not self._has_cancelled:
            self._task = None
            if self._cancel is not None:
                self._cancel.cancel()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.disarm()
        task, self._task = self._task, None
        if task is not None and task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise TimeoutError from None

    def _strike(self, task: asyncio.Task[object]) -> None:
        self._has_cancelled = task.cancel()


class TimeoutQueue:
    """One timer for all waits of one length. They fall due in the order in which they began."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._due: OrderedDict[Callable[[], None], float] = OrderedDict()
        self._is_timing = False

    def begin(self, give_up: Callable[[], None]) -> None:
        """Or begin again."""
        self._due.pop(give_up, None)
        self._due[give_up] = monotonic() + self.seconds
        if not self._is_timing:
            self._look()

    def end(self, give_up: Callable[[], None]) -> None:
        self._due.pop(give_up, None)

    def expire_oldest(self) -> bool:
        """Before its time. False if nothing is waiting."""
        if (give_up := next(iter(self._due), None)) is not None:
            del self._due[give_up]
            give_up()
        return give_up is not None

    def _look(self) -> None:
        now, self._is_timing = monotonic(), True  # what a callback begins waits for the next look
        try:
            while self._due and next(iter(self._due.values())) <= now:
                self.expire_oldest()
        finally:
            self._is_timing = bool(self._due)
            if self._due:
                left = next(iter(self._due.values())) - monotonic()
                asyncio.get_running_loop().call_later(left, self._look)


async def keep_alive(
    interval: float, written_at: Callable[[], float], pad: Callable[[], Awaitable[None]]
) -> None:
    """Pads a silence, on which a client or its load balancer would give up, until it is cancelled.

    Silence counts from now, since a slow upload was none.
    """
    left = interval
    while True:
        await asyncio.sleep(left)
        if (left := written_at() + interval - monotonic()) <= 0:
            await pad()
            left = interval
