"""Standard output is kept for the JSON log, whatever users' code prints or starts.

The log moves to a descriptor of its own, and descriptor 1 becomes standard error.
"""

import io
import os
import sys
from multiprocessing import reduction
from typing import Any

_kept: int | None = None


def keep_for_log() -> None:
    global _kept
    errors = sys.stderr.fileno() if sys.stderr else os.open(os.devnull, os.O_WRONLY)
    sys.stdout.flush()
    _kept = os.dup(1)
    os.dup2(errors, 1)
    if sys.stderr:  # on a full disk, what stayed in a buffer would make every later flush raise
        raw = io.FileIO(errors, "w", closefd=False)
        sys.stderr = io.TextIOWrapper(
            raw, sys.stderr.encoding, sys.stderr.errors, write_through=True
        )
    _print_at_once()


def log_descriptor() -> int:
    return sys.stdout.fileno() if _kept is None else _kept


class Handover:
    """A worker that is started with this among its arguments writes to its parent's log."""

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            import _winapi
            import msvcrt

            handle = msvcrt.get_osfhandle(log_descriptor())
            return _take_over, (reduction.DupHandle(handle, _winapi.FILE_GENERIC_WRITE),)
        return _take_over, (reduction.DupFd(log_descriptor()),)


def _take_over(duplicate: Any) -> Handover:
    global _kept
    descriptor: int = duplicate.detach()
    if sys.platform == "win32":
        import msvcrt

        descriptor = msvcrt.open_osfhandle(descriptor, os.O_WRONLY)
    os.set_inheritable(descriptor, False)
    _kept = descriptor
    _print_at_once()
    return Handover()


def _print_at_once() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
