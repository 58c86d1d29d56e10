"""Calling a user's function, which may be sync or async."""

import asyncio
import contextvars
import inspect
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from lastword_harness.support.hosting import HOSTING

T = TypeVar("T")
MAX_ABANDONED_CALLS = 256  # of one sync function. Each keeps a thread, which can't be stopped
CLEAN_UP_SECONDS = 2  # for work that was cancelled
_abandoned: defaultdict[object, set[Future[Any]]] = defaultdict(set)
_begun: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A sync function runs off the event loop."""
    if inspect.iscoroutinefunction(function):
        return await _awaited(function, lambda: function(*args, **kwargs))
    abandoned = _abandoned[_code_of(function)]
    if len(abandoned) >= MAX_ABANDONED_CALLS:
        raise RuntimeError(f"{MAX_ABANDONED_CALLS} earlier calls of it have still not returned")
    future = _in_thread(lambda: function(*args, **kwargs))
    try:
        value = await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        abandoned.add(future)
        future.add_done_callback(abandoned.discard)
        raise
    return await _awaited(function, lambda: value) if inspect.isawaitable(value) else value


async def call_with_optional(function: Callable[..., Any], argument: Any) -> Any:
    """Pass `argument` only to a function that needs one."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return await call(function, argument)
    except ValueError:  # a built-in with no signature
        pass
    return await call(function)


async def on_loop(loop: asyncio.AbstractEventLoop, begin: Callable[[], Awaitable[T]]) -> T:
    """Unlike `run_coroutine_threadsafe`, it never begins work that was cancelled as it waited."""
    if loop is asyncio.get_running_loop():
        return await begin()
    future: Future[T] = Future()

    async def run() -> None:
        task = asyncio.current_task()
        assert task is not None
        future.add_done_callback(lambda _: _cancel_if(future, loop, task))
        with suppress(InvalidStateError):
            try:
                if not future.cancelled():
                    future.set_result(await begin())
            except (SystemExit, KeyboardInterrupt) as error:  # either would end that loop
                future.set_exception(RuntimeError(f"it raised {error!r}"))
            except BaseException as error:
                future.set_exception(error)

    loop.call_soon_threadsafe(lambda: _begin(run()))
    return await asyncio.wrap_future(future)


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=CLEAN_UP_SECONDS)


def is_ours(module: object) -> bool:
    return str(module).partition(".")[0] in ("lastword", "lastword_harness")


@asynccontextmanager
async def within(seconds: float | None, what: str) -> AsyncIterator[None]:
    """A deadline whose error says what passed it."""
    try:
        async with asyncio.timeout(seconds) as deadline:
            yield
    except TimeoutError:
        if deadline.expired():
            raise TimeoutError(f"{what} gave no result within {seconds:g} s") from None
        raise


def is_interruption(error: BaseException) -> bool:
    """Whether we are being stopped. A function may also raise another task's cancellation."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return bool(task and task.cancelling())
    return isinstance(error, KeyboardInterrupt | GeneratorExit)


async def _awaited(function: Callable[..., Any], begin: Callable[[], Awaitable[T]]) -> T:
    written, run_code = _written(function), HOSTING.get().run_code
    if run_code is None or is_ours(getattr(written, "__module__", "")):
        return await begin()
    result: T = await run_code(getattr(written, "__qualname__", type(written).__name__), begin)
    return result


def _begin(work: Coroutine[Any, Any, None]) -> None:
    _begun.add(task := asyncio.create_task(work))
    task.add_done_callback(_begun.discard)


def _cancel_if(future: Future[T], loop: asyncio.AbstractEventLoop, task: asyncio.Task[Any]) -> None:
    if future.cancelled() and not loop.is_closed():
        loop.call_soon_threadsafe(task.cancel)


def _written(function: Callable[..., Any]) -> object:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return function


def _code_of(function: Callable[..., Any]) -> object:
    """The same for every closure and bound method that is made from it."""
    return getattr(written := _written(function), "__code__", type(written))


def _in_thread(work: Callable[[], Any]) -> Future[Any]:
    """Its own thread: in the loop's small pool, tools that hang would stop DNS and each other."""
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except (StopIteration, SystemExit) as error:  # either would harm the event loop
                future.set_exception(RuntimeError(f"it raised {error!r}"))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future
