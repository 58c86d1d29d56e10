"""Metrics with several workers: each keeps its own in a file, and a scrape adds the files up.

A dead worker's counters stay, so totals never go back. Its gauge goes, as its streams did.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# prometheus-client reads this when it is first imported, so it must be set before a worker starts.
FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


@contextmanager
def sharing_metrics(workers: int) -> Iterator[None]:
    """The folder is always new, or an earlier run's files would be added in."""
    os.environ.pop(FOLDER_VARIABLE, None)
    if workers == 1:
        yield
        return
    with tempfile.TemporaryDirectory(prefix="lastword-metrics-") as folder:
        os.environ[FOLDER_VARIABLE] = folder
        yield


def shared_folder() -> Path | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    return Path(folder) if folder else None


def forget_dead_workers(folder: Path) -> None:
    if sys.platform == "win32":  # there, signal 0 is not a harmless question
        return
    for gauges in folder.glob("gauge_live*.db"):
        try:
            os.kill(int(gauges.stem.rpartition("_")[2]), 0)
        except OSError:
            gauges.unlink(missing_ok=True)
