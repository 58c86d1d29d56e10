"""One JSON line for each reply."""

import os
import time
from collections.abc import Callable

from lastword.records.record import Record
from lastword.records.sink import Sink

# A pipe keeps writes up to this size whole, so workers' lines don't run into each other.
ATOMIC_WRITE_BYTES = 4096


class ReplyLog(Sink):
    batch_seconds = 0.05

    def __init__(self, descriptor: int, on_drop: Callable[[int], None]) -> None:
        self._descriptor = descriptor
        super().__init__(on_drop)

    def write(self, batch: list[Record]) -> None:
        lines = b""
        for record in batch:
            line = record.json + b"\n"
            if lines and len(lines) + len(line) > ATOMIC_WRITE_BYTES:
                self._write(lines)
                lines = b""
            lines += line
        self._write(lines)

    def _write(self, lines: bytes) -> None:
        while lines:
            try:
                lines = lines[os.write(self._descriptor, lines) :]
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                time.sleep(self.batch_seconds)
            except OSError:
                self._on_drop(lines.count(b"\n"))
                return
