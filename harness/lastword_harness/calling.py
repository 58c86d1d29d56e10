"""Calling a user's function, which may be sync or async."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A sync function runs off the event loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await asyncio.wrap_future(_in_thread(lambda: function(*args, **kwargs)))
    return await value if inspect.isawaitable(value) else value


async def call_with_optional(function: Callable[..., Any], argument: Any) -> Any:
    """Pass `argument` only to a function that needs one."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return await call(function, argument)
    except ValueError:  # a built-in with no signature
        pass
    return await call(function)


def is_interruption(error: BaseException) -> bool:
    """Whether we are being stopped. A function may also raise another task's cancellation."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return bool(task and task.cancelling())
    return isinstance(error, KeyboardInterrupt | GeneratorExit)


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
