"""One JSON line for each reply, written by a thread: a full pipe must never stop the relay."""

import os
import threading
from collections import deque
from collections.abc import Callable

import msgspec

from lastword.telemetry.record import Record

MAX_WAITING_RECORDS = 10_000
BATCH_SECONDS = 0.02
# A pipe keeps writes up to this size whole, so workers' lines don't run into each other.
ATOMIC_WRITE_BYTES = 4096
MAX_LOGGED_DIAGNOSTICS = 10


class ReplyLog:
    def __init__(self, descriptor: int, on_drop: Callable[[int], None]) -> None:
        self._descriptor = descriptor
        self._on_drop = on_drop
        self._waiting: deque[Record] = deque()
        self._work = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="reply-log", daemon=True)
        self._thread.start()

    def add(self, record: Record) -> None:
        if len(self._waiting) >= MAX_WAITING_RECORDS:
            self._on_drop(1)
            return
        self._waiting.append(record)
        if not self._work.is_set():
            self._work.set()

    def close(self, patience: float = 2) -> None:
        self._closing.set()
        self._work.set()
        self._thread.join(patience)

    def _run(self) -> None:
        while not self._closing.is_set():
            self._work.wait()
            self._work.clear()
            self._flush()
            self._closing.wait(BATCH_SECONDS)
        self._flush()

    def _flush(self) -> None:
        batch = b""
        while self._waiting:
            line = log_line(self._waiting.popleft())
            if batch and len(batch) + len(line) > ATOMIC_WRITE_BYTES:
                self._write(batch)
                batch = b""
            batch += line
        self._write(batch)

    def _write(self, lines: bytes) -> None:
        while lines:
            try:
                lines = lines[os.write(self._descriptor, lines) :]
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                threading.Event().wait(BATCH_SECONDS)
            except OSError:
                self._on_drop(lines.count(b"\n"))
                return


def log_line(record: Record) -> bytes:
    summary = record.summary()
    diagnostics = summary["diagnostics"] or ()
    if len(diagnostics) > MAX_LOGGED_DIAGNOSTICS:
        errors_first = sorted(diagnostics, key=lambda found: found.severity != "error")
        summary["diagnostics"] = errors_first[:MAX_LOGGED_DIAGNOSTICS]
        summary["dropped_diagnostics"] += len(diagnostics) - MAX_LOGGED_DIAGNOSTICS
    line = msgspec.json.encode(summary)
    if not line.isascii():  # some log readers break lines at these, too
        for separator in "\x85\u2028\u2029":
            line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line + b"\n"
