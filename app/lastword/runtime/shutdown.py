"""A shutdown that loses no reply in silence.

    signal ─▶ /readyz fails ─(shutdown_delay)─▶ new work is refused ─(shutdown_grace)─▶ the rest is
    stopped with an error ─▶ uvicorn closes

uvicorn's own would close the port first, and mark late replies `Connection: close`, which makes
Node's fetch take a stream that broke off for a whole one.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterable
from time import monotonic
from types import FrameType
from typing import Protocol

from lastword.net.downstream import was_turned_away
from lastword.net.errors import HttpError

LAST_WORDS_SECONDS = 2  # for work that was stopped to tell its client so
SINKS_SECONDS = 2  # at the very end, for all the records that are not yet written
_POLL_SECONDS = 0.05
_NOTICE_SECONDS = 0.25  # for a busy proxy to get a refusal, and send nothing that the exit cuts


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
        self.when_closing: set[Callable[[], None]] = set()  # a socket has no end of its own
        self.is_ready = True
        self.takes_work = True
        self._delay = delay
        self._grace = grace
        self._hurried = False
        self._task: asyncio.Task[None] | None = None

    def refuse_if_closing(self) -> None:
        """Only for a request that has had no effect yet, since it may be sent again."""
        if not self.takes_work:
            was_turned_away.set(True)
            raise shutting_down()

    def take_signals(self) -> None:
        """Put the draining ahead of the server's handlers, which must be in place already."""
        if threading.current_thread() is not threading.main_thread():
            return
        loop = asyncio.get_running_loop()
        servers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

        def on_signal(number: int, frame: FrameType | None) -> None:
            if callable(close := servers[signal.Signals(number)]):
                impatient = number == signal.SIGINT
                loop.call_soon_threadsafe(self._begin, lambda: close(number, None), impatient)

        for number in servers:
            signal.signal(number, on_signal)

    def _begin(self, close: Callable[[], object], impatient: bool) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._drain(close))
        elif impatient:  # a second Ctrl-C
            self._hurried = True

    async def _drain(self, close: Callable[[], object]) -> None:
        self.is_ready = False
        await _wait(self._delay, until=lambda: self._hurried)
        self.takes_work = False
        for wind_down in list(self.when_closing):
            wind_down()
        noticed = monotonic() + _NOTICE_SECONDS
        await _wait(self._grace, until=lambda: self._hurried or not self.under_way)
        for work in list(self.under_way):
            work.stop()
        await _wait(LAST_WORDS_SECONDS, until=lambda: not self.under_way)
        for work in list(self.under_way):
            work.abandon()
        await asyncio.sleep(noticed - monotonic())
        close()


def run_together(jobs: Iterable[Callable[[], object]], seconds: float) -> None:
    """They share one deadline, and one that stalls takes no time from the others."""
    deadline = monotonic() + seconds
    threads = [threading.Thread(target=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - monotonic()))


async def _wait(seconds: float, until: Callable[[], bool]) -> None:
    deadline = monotonic() + seconds
    while not until() and monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
