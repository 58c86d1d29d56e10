"""Threads for work that is long, but takes it in steps which let go of the GIL."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Literal, TypeVar

T = TypeVar("T")
# Each has its own thread, so that a stranger's body never delays a running turn.
Kind = Literal["relay", "chat", "turn"]


async def run_work(kind: Kind, is_long: bool, work: Callable[..., T], *arguments: Any) -> T:
    """Brief work is done at once, and waits behind nobody."""
    if not is_long:
        return work(*arguments)
    return await asyncio.wrap_future(_thread(kind, os.getpid()).submit(work, *arguments))


@cache
def _thread(kind: Kind, pid: int) -> ThreadPoolExecutor:
    """One, as each more is a rival for the loop's GIL. By pid, as a fork has no threads."""
    return ThreadPoolExecutor(1, kind)
