"""A shutdown that loses no reply in silence.

    signal ─▶ /readyz fails ─(shutdown_delay)─▶ the port closes, and new work is refused
    ─(shutdown_grace)─▶ the rest is stopped with an error ─▶ uvicorn closes

uvicorn's own would mark late replies `Connection: close`, which makes Node's fetch take a stream
that broke off for a whole one.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable, Set
from time import monotonic
from typing import Protocol, TypeAlias

from lastword.net.errors import HttpError

SHUTDOWN = "lastword.shutdown"  # its key in the lifespan's state
LAST_WORDS_SECONDS = 2  # for work that was stopped to tell its client so
SINKS_SECONDS = 2  # at the very end, for all the records that are not yet written
_POLL_SECONDS = 0.05

ClosePort: TypeAlias = Callable[[], Awaitable[Set[asyncio.Task[None]]]]  # gives those that got in


class Work(Protocol):
    def stop(self) -> None:
        """End now, with an error that the client sees."""

    def abandon(self) -> None:
        """End without waiting for the client."""


def shutting_down() -> HttpError:
    return HttpError(503, "shutdown", "this instance is shutting down: try again")


class Shutdown:
    def __init__(self, delay: float, grace: float) -> None:
        self.under_way: set[Work] = set()
        self.is_ready = True
        self._takes_work = True
        self._let_in: Set[asyncio.Task[None]] = set()
        self._delay = delay
        self._grace = grace
        self._hurried = False
        self._task: asyncio.Task[None] | None = None

    def refuse_if_closing(self) -> None:
        if not (self._takes_work or asyncio.current_task() in self._let_in):
            raise shutting_down()

    def begin(self, close_port: ClosePort, leave: Callable[[], object], impatient: bool) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._drain(close_port, leave))
        elif impatient:  # a second Ctrl-C
            self._hurried = True

    def _is_idle(self) -> bool:
        return not self.under_way and all(request.done() for request in self._let_in)

    async def _drain(self, close_port: ClosePort, leave: Callable[[], object]) -> None:
        self.is_ready = False
        await wait(self._delay, until=lambda: self._hurried)
        ends = monotonic() + self._grace
        self._let_in, self._takes_work = await close_port(), False
        await wait(ends - monotonic(), until=lambda: self._hurried or self._is_idle())
        self._let_in = set()
        for work in list(self.under_way):
            work.stop()
        await wait(LAST_WORDS_SECONDS, until=lambda: not self.under_way)
        for work in list(self.under_way):
            work.abandon()
        leave()


def run_together(jobs: Iterable[Callable[[], object]], seconds: float) -> None:
    """They share one deadline, and one that stalls takes no time from the others."""
    deadline = monotonic() + seconds
    threads = [threading.Thread(target=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - monotonic()))


async def wait(seconds: float, until: Callable[[], bool]) -> None:
    deadline = monotonic() + seconds
    while not until() and monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
