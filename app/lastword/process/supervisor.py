"""The workers' parent. It starts them, passes signals on, and replaces one that dies."""

import contextlib
import functools
import logging
import multiprocessing
import os
import signal
import socket
import threading
from typing import TYPE_CHECKING

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from lastword.process import hangups
from lastword.process.descriptors import Inherited
from lastword.process.worker import build_app
from lastword.records.metrics.registry import Metrics
from lastword.records.metrics.workers import Board, shared_files
from lastword.records.standard_output import log_descriptor, log_to
from lastword.settings import Settings
from lastword.settings.restart import without_restart

if TYPE_CHECKING:
    from lastword.process.reload import Reread

SILENT_SECONDS = 30  # after which a worker is taken to hang
logger = logging.getLogger(__name__)


class Supervisor(Multiprocess):
    def __init__(
        self, config: uvicorn.Config, listener: socket.socket, settings: Settings, reread: "Reread"
    ) -> None:
        super().__init__(config, [listener])
        self._settings = settings
        self._reread = reread
        self._files = shared_files(settings.workers + 1)  # the last column is the parent's
        self._metrics = Metrics((), settings.max_models, Board(*self._files, settings.workers))
        hangups.take_while_held(lambda: self.signal_queue.append(signal.SIGHUP))

    def init_processes(self) -> None:
        self.processes = list(map(self._start, range(self.processes_num)))

    def keep_subprocess_alive(self) -> None:
        for column, worker in enumerate(self.processes):
            if self.should_exit.is_set() or worker.is_alive(SILENT_SECONDS):
                continue
            worker.process.join(1)  # it may be on its way out
            cause, how = _fate(code := worker.exitcode)
            worker.kill()
            worker.join()
            self.handle_signals()  # one that stopped it may have been meant for all of us
            if code == STARTUP_FAILURE:
                logger.error("worker %s could not start, so Lastword stops", worker.pid)
                self.should_exit.set()
            elif not self.should_exit.is_set():
                logger.error("worker %s %s, and is replaced", worker.pid, how)
                self._metrics.count_dead_worker(column, cause)
                self.processes[column] = self._start(column)

    def terminate_all(self) -> None:
        super().terminate_all()
        for listener in self.sockets:  # or the port would stay open once the workers have left it
            listener.close()

    def handle_hup(self) -> None:
        """Each worker reloads, and says how that went. uvicorn's own would replace them."""
        with contextlib.suppress(Exception):  # for a worker that starts later
            self._settings, _ = without_restart(self._settings, self._reread()[0])
        for worker in self.processes:
            if worker.pid is not None and worker.exitcode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGHUP)

    def handle_ttin(self) -> None:
        """uvicorn's own would add a worker, which would have no column for its metrics."""

    def handle_ttou(self) -> None:
        """And this would take one away."""

    def _start(self, column: int) -> Process:
        files = map(Inherited, (log_descriptor(), *self._files))
        self.config.app = functools.partial(_build, self._settings, self._reread, column, *files)
        worker = Process(self.config, self.sockets)
        worker.start()
        return worker


def _fate(code: int | None) -> tuple[str, str]:
    """As a label, and in words."""
    if code is None:
        return "hung", f"did not answer for {SILENT_SECONDS} s"
    if code >= 0:
        return "exited", f"exited with {code}"
    names = {number.value: number.name for number in signal.Signals}
    return "killed", f"was killed by {names.get(-code, -code)}"


def _build(
    settings: Settings,
    reread: "Reread",
    column: int,
    log: Inherited,
    journal: Inherited,
    values: Inherited,
) -> ASGIApp:
    """In the worker."""
    log_to(log.descriptor)
    Board.of_this_worker = Board(journal.descriptor, values.descriptor, column)
    threading.Thread(target=_stop_with_parent, name="parent", daemon=True).start()
    return build_app(settings, reread)


def _stop_with_parent() -> None:
    """A worker whose parent was killed would keep the port for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
