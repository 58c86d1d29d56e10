"""Staying in touch with an MCP server: a connection, and a listing that may be done without.

The `mcp` client must be left by the task that entered it, and cancels that task when it fails. So
it lives in a task of its own, and turns only borrow it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, TypeVar

from lastword_harness.tools.base import Tool

if TYPE_CHECKING:
    from mcp import Client

T = TypeVar("T")
Connect = Callable[[], AbstractAsyncContextManager["Client"]]

CLOSE_TIMEOUT = 10
PATIENCE = 10  # seconds from a listing's start, for which turns wait on it
PATIENCE_WHILE_DOWN = 2
logger = logging.getLogger(__name__)

_Listing = tuple[asyncio.Task[Sequence[Tool] | None], float]  # with the loop's time at its start


class NotSentError(ConnectionError):
    """There was no connection to send the request on."""


class Connection:
    def __init__(self, connect: Connect, timeout: float) -> None:
        self.is_retired = False
        self._client: Client | None = None
        self._requests = 0
        self._problem = "the connection was closed"
        self._settled = asyncio.Event()  # it is open, or never will be
        self._ending = asyncio.Event()
        self._task = asyncio.create_task(self._own(connect, timeout))
        self._task.add_done_callback(self._ended)

    @property
    def has_opened(self) -> bool:
        return self._client is not None

    @property
    def is_closed(self) -> bool:
        return self._task.done()

    async def request(self, send: Callable[["Client"], Awaitable[T]]) -> T:
        await self._settled.wait()
        if self._client is None or self._ending.is_set():
            raise NotSentError(self._problem)
        self._requests += 1
        try:
            return await send(self._client)
        except Exception as error:
            self.is_retired |= is_lost(error)
            raise
        finally:
            self._requests -= 1
            if self.is_retired:
                self.retire()

    def retire(self) -> None:
        """It closes once idle: over HTTP, other turns' calls may still get their results."""
        self.is_retired = True
        if not self._requests:
            self._ending.set()

    async def aclose(self) -> None:
        self.is_retired = True
        self._ending.set()
        if not self._settled.is_set():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _own(self, connect: Connect, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds) as deadline, connect() as self._client:
                deadline.reschedule(None)
                self._settled.set()
                try:
                    await self._ending.wait()
                finally:
                    self._ended()
                    deadline.reschedule(asyncio.get_running_loop().time() + CLOSE_TIMEOUT)
        except Exception as error:
            self._problem = reason(error)

    def _ended(self, task: object = None) -> None:
        self.is_retired = True
        self._ending.set()
        self._settled.set()


def is_lost(error: BaseException) -> bool:
    """Whether the connection is in doubt, as opposed to one request having been refused."""
    from mcp import MCPError, types

    if isinstance(error, MCPError):  # a restarted server has no error code for a forgotten session
        return error.code == types.CONNECTION_CLOSED or "session" in error.message.lower()
    return isinstance(error, ConnectionError)


def was_not_sent(error: BaseException) -> bool:
    import httpx2

    unreached = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError
    return isinstance(error, NotSentError) or isinstance(error.__cause__, unreached)


def was_refused(error: BaseException) -> bool:
    """The client also makes errors of its own, for a reply that it can't use."""
    from mcp import MCPError, types

    refusals = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
    return isinstance(error, MCPError) and error.code in refusals


def reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return str(error) or type(error).__name__


class OptionalListing:
    """Tools that a turn can do without. A server that hangs must not hold every turn up.

    Turns share one listing, which goes on after they have stopped waiting for it.
    """

    def __init__(self, name: str, list_tools: Callable[[], Awaitable[Sequence[Tool]]]) -> None:
        self.is_down = False
        self._name = name
        self._list_tools = list_tools
        self._listings: dict[asyncio.AbstractEventLoop, _Listing] = {}

    async def tools(self) -> Sequence[Tool]:
        loop = asyncio.get_running_loop()
        if loop not in self._listings:
            self._listings[loop] = loop.create_task(self._list()), loop.time()
            self._listings[loop][0].add_done_callback(lambda _: self._listings.pop(loop))
        task, began = self._listings[loop]
        patience = PATIENCE_WHILE_DOWN if self.is_down else PATIENCE
        await asyncio.wait([task], timeout=max(0, began + patience - loop.time()))
        if task.done() and not task.cancelled():
            return task.result() or ()
        self._note_down(f"MCP server {self._name} gave no tools within {patience} s")
        return ()

    async def aclose(self) -> None:
        if listing := self._listings.get(asyncio.get_running_loop()):
            listing[0].cancel()
            await asyncio.wait([listing[0]])

    async def _list(self) -> Sequence[Tool] | None:
        try:
            tools = await self._list_tools()
        except ConnectionError as error:
            self._note_down(str(error))
            return None
        if self.is_down:
            logger.warning("MCP server %s is back", self._name)
        self.is_down = False
        return tools

    def _note_down(self, why: str) -> None:
        if not self.is_down:
            logger.warning("%s. Its tools are left out until it is back", why)
        self.is_down = True
