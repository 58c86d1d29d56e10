"""Lastword's own messages. A thread writes them, so a reader that stalls never stalls the relay."""

import logging
import os
import queue
import sys
import threading
import time
from typing import Any

MAX_WAITING_MESSAGES = 1000
MAX_MESSAGE_LENGTH = 32_000
CLOSING_SECONDS = 1


class StderrHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._descriptor = sys.stderr.fileno()
        self._waiting: queue.Queue[str] = queue.Queue(MAX_WAITING_MESSAGES)
        self._dropped = 0
        threading.Thread(target=self._run, name="stderr", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)[:MAX_MESSAGE_LENGTH]
            if self._dropped:
                text = f"lastword: WARNING: {self._dropped} messages were dropped\n{text}"
            self._waiting.put_nowait(f"{text}\n")
            self._dropped = 0
        except queue.Full:
            self._dropped += 1
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        deadline = time.monotonic() + CLOSING_SECONDS
        while self._waiting.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)

    def _run(self) -> None:
        while True:
            data = self._waiting.get().encode(errors="backslashreplace")
            while data:
                try:  # not through `sys.stderr`, whose lock the interpreter needs to exit
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                    time.sleep(0.05)
                except OSError:
                    break
            self._waiting.task_done()


def set_level(level: str) -> None:
    for name, number in _levels(level).items():
        logging.getLogger(name).setLevel(number)


def _levels(level: str) -> dict[str, int]:
    number = logging.getLevelNamesMapping()[level.upper()]
    of_reloads = logging.INFO if number == logging.WARNING else number  # they are asked for
    return {
        "lastword": number,
        "lastword_harness": number,
        "lastword.process.reload": of_reloads,
        "": max(number, logging.WARNING),  # below, libraries log URLs and headers, which hold keys
    }


def logging_config(level: str) -> dict[str, Any]:
    """Standard output is for the replies' JSON lines alone."""
    ours = {name: {"level": number} for name, number in _levels(level).items()}
    others = ours.pop("")
    handler = StderrHandler if sys.stderr else logging.NullHandler
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"plain": {"format": "lastword: %(levelname)s: %(message)s"}},
        "handlers": {"stderr": {"()": handler, "formatter": "plain"}},
        "loggers": ours,
        "root": {"handlers": ["stderr"], **others},
    }
