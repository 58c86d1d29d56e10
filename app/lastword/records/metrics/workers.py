"""Metrics with several workers: each keeps its own in a file, and a scrape adds the files up.

A dead worker's counters stay, so totals never go back. Its gauge goes, as its streams did.
"""

import os
import sys
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from prometheus_client.mmap_dict import MmapedDict
from prometheus_client.values import MultiProcessValue

from lastword.records.metrics.families import Family, Rows, Value

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # where prometheus-client makes its files
_OURS = "lastword"  # in the names of our files, since users' tools may keep metrics here too
_KEY = msgspec.json.Decoder(tuple[str, int, dict[str, str], str])  # of a value in those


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


class SharedFolder:
    """One worker's side of it. A cleaner of temporary files may remove any of it, at any time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = _new_name()
        self._own_files: set[Path] = set()
        # prometheus-client starts new files whenever this name changes.
        self._value_class = MultiProcessValue(lambda: self._name)  # type: ignore[no-untyped-call]

    @classmethod
    def of_this_worker(cls) -> "SharedFolder | None":
        folder = os.environ.get(FOLDER_VARIABLE)
        return cls(Path(folder)) if folder else None

    def new_value(self, family: Family, labels: str, place: int) -> Value:
        key = family.name, place, ["labels"], [labels], ""
        value: Value = self._value_class(family.kind, *key, multiprocess_mode="livesum")
        return value

    def added_up(self, families: Sequence[Family]) -> dict[str, Rows]:
        """Each family's rows, over all workers."""
        self.ensure()
        _forget_dead_workers(self.path)
        totals: dict[str, float] = defaultdict(float)
        for file in self.path.glob(f"*_{_OURS}*.db"):
            with suppress(FileNotFoundError):
                for key, value, _, _ in MmapedDict.read_all_values_from_file(file):  # type: ignore[no-untyped-call]
                    totals[key] += value
        widths = {family.name: family.width for family in families}
        rows: dict[str, dict[str, list[float]]] = {name: {} for name in widths}
        for key, total in totals.items():
            name, place, labels, _ = _KEY.decode(key)
            rows[name].setdefault(labels["labels"], [0.0] * widths[name])[place] = total
        return dict(rows)

    def ensure(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if sys.platform != "win32" and self.path.lstat().st_uid != os.geteuid():
            raise PermissionError(f"{self.path} now belongs to another user")

    def has_lost_files(self) -> bool:
        self.ensure()
        known, self._own_files = self._own_files, set(self.path.glob(f"*_{self._name}.db"))
        return not known <= self._own_files

    def start_again(self) -> None:
        """With new files, and every value at 0. Prometheus takes that for a restart."""
        for gauges in self.path.glob(f"gauge_*_{self._name}.db"):
            gauges.unlink(missing_ok=True)
        self._name, self._own_files = _new_name(), set()


def _new_name() -> str:
    return f"{_OURS}{uuid.uuid4().hex}_{os.getpid()}"


def _forget_dead_workers(folder: Path) -> None:
    if sys.platform == "win32":  # there, signal 0 is not a harmless question
        return
    for gauges in folder.glob("gauge_live*.db"):
        try:
            os.kill(int(gauges.stem.rpartition("_")[2]), 0)
        except OSError:
            gauges.unlink(missing_ok=True)
