"""SIGHUP means "reload". One that comes too early waits, and one that comes too late is ignored.

Left alone, either would kill the process. A worker begins with its parent's signal mask.
"""

import signal
import threading
from collections.abc import Callable

_EXISTS = hasattr(signal, "SIGHUP")  # not on Windows


def hold() -> None:
    if _EXISTS:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})


def take(handler: Callable[[], object] | None) -> None:
    """With None, they are ignored: a handler would not last until Python has exited."""
    if _EXISTS and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGHUP, (lambda *_: handler()) if handler else signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})


def take_while_held(handler: Callable[[], object]) -> None:
    """For the workers' parent, which must go on holding them for the workers that it starts."""

    def wait() -> None:
        while signal.sigwait({signal.SIGHUP}):
            handler()

    if _EXISTS:
        threading.Thread(target=wait, name="hangups", daemon=True).start()
