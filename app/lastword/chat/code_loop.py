"""A second event loop, for users' async code. If that blocks, the relay and the leases go on.

There is one for all of it, since a module's connection pool belongs to the loop that first used it.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any

from lastword_harness.run.nest import NEST
from lastword_harness.support.calling import on_loop

BLOCKED_SECONDS = 1
_BLOCKS = (
    "%s has blocked for %d s, and other async tools wait for it: await what is slow, "
    "or write it with a plain def"
)
logger = logging.getLogger(__name__)


class CodeLoop:
    def __init__(self) -> None:
        self._running = 0
        self._watching: asyncio.Task[None] | None = None

    async def run(self, name: str, begin: Callable[[], Awaitable[Any]]) -> Any:
        if asyncio.get_running_loop() is self._loop:
            return await begin()
        label = f"{name}, in tool {nest.use.name}," if (nest := NEST.get(None)) else name

        def named() -> Awaitable[Any]:
            if task := asyncio.current_task():
                task.set_name(label)
            return begin()

        self._running += 1
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._watch())
        try:
            return await on_loop(self._loop, named)
        finally:
            self._running -= 1

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, name="users-code", daemon=True).start()
        return loop

    async def _watch(self) -> None:
        while self._running:
            answer = asyncio.ensure_future(on_loop(self._loop, lambda: asyncio.sleep(0)))
            await asyncio.sleep(BLOCKED_SECONDS)
            if not answer.done():
                task = asyncio.current_task(self._loop)
                logger.warning(_BLOCKS, task.get_name() if task else "async code", BLOCKED_SECONDS)
                await answer
