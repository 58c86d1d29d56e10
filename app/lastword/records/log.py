"""One JSON line for each reply."""

import os
import time
from collections.abc import Callable

from lastword.records.record import Record
from lastword.records.sink import Sink

# A pipe keeps writes up to this size whole, so workers' lines don't run into each other.
ATOMIC_WRITE_BYTES = 4096


class ReplyLog(Sink):
    name = "log"
    batch_seconds = 0.05

    def __init__(self, descriptor: int, on_drop: Callable[[int], None]) -> None:
        self._descriptor = descriptor
        self._is_mid_line = False  # a full disk took only part of the last one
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
        count, lines = lines.count(b"\n"), b"\n" * self._is_mid_line + lines
        while lines:
            try:
                written = os.write(self._descriptor, lines)
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                time.sleep(self.batch_seconds)
            except OSError as error:
                self.drop(min(count, lines.count(b"\n")), f"standard output: {error.strerror}")
                return
            else:
                self._is_mid_line = not lines.endswith(b"\n", 0, written)
                lines = lines[written:]
