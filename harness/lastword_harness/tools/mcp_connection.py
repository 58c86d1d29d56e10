"""One connection to an MCP server.

The `mcp` client must be left by the task that entered it, and cancels that task when it fails. So
it lives in a task of its own, and turns only borrow it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from mcp import Client

T = TypeVar("T")
Connect = Callable[[], AbstractAsyncContextManager["Client"]]

CONNECT_TIMEOUT = 60
CLOSE_TIMEOUT = 10


class Connection:
    def __init__(self, connect: Connect, after: "Connection | None" = None) -> None:
        self._client: Client | None = None
        self._problem = "the connection was closed"
        self._settled = asyncio.Event()  # it is open, or never will be
        self._ending = asyncio.Event()
        self._task = asyncio.create_task(self._own(connect, after))
        self._task.add_done_callback(lambda _: self._settled.set())

    @property
    def is_over(self) -> bool:
        return self._ending.is_set() or self._task.done()

    @property
    def is_open(self) -> bool:
        return self._client is not None and not self.is_over

    async def request(self, send: Callable[["Client"], Awaitable[T]]) -> T:
        await self._settled.wait()
        if self._client is None or self.is_over:
            raise ConnectionError(self._problem)
        try:
            return await send(self._client)
        except Exception as error:
            if is_lost(error):
                self._ending.set()
            raise

    async def aclose(self) -> None:
        self._ending.set()
        if not self._settled.is_set():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _own(self, connect: Connect, after: "Connection | None") -> None:
        try:
            if after:  # the old process may hold what the new one needs
                await after.aclose()
                after = None
            async with asyncio.timeout(CONNECT_TIMEOUT) as deadline, connect() as self._client:
                deadline.reschedule(None)
                self._settled.set()
                try:
                    await self._ending.wait()
                finally:
                    self._ending.set()
                    deadline.reschedule(asyncio.get_running_loop().time() + CLOSE_TIMEOUT)
        except Exception as error:
            self._problem = reason(error)


def is_lost(error: BaseException) -> bool:
    """Whether the connection is of no more use, as opposed to one request having been refused."""
    from mcp import MCPError, types

    if isinstance(error, MCPError):
        return error.code == types.CONNECTION_CLOSED or "session" in error.message.lower()
    return isinstance(error, ConnectionError)


def reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
