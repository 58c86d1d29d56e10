"""Standard output is kept for the JSON log, whatever users' code prints or starts.

The log moves to a descriptor of its own, and descriptor 1 becomes standard error.
"""

import io
import os
import sys

_kept: int | None = None


def keep_for_log() -> None:
    errors = sys.stderr.fileno() if sys.stderr else os.open(os.devnull, os.O_WRONLY)
    sys.stdout.flush()
    log_to(os.dup(1))
    os.dup2(errors, 1)
    if sys.stderr:  # on a full disk, what stayed in a buffer would make every later flush raise
        raw = io.FileIO(errors, "w", closefd=False)
        sys.stderr = io.TextIOWrapper(
            raw, sys.stderr.encoding, sys.stderr.errors, write_through=True
        )


def log_descriptor() -> int:
    return sys.stdout.fileno() if _kept is None else _kept


def log_to(descriptor: int) -> None:
    """A worker is given its parent's."""
    global _kept
    _kept = descriptor
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
