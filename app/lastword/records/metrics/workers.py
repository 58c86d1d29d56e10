"""Metrics with several workers: each counts in a column of shared memory, and a scrape adds up.

The journal says which value has which place in the columns. A worker that replaces another takes
its column over, so totals never go back.
"""

import mmap
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence

from lastword.records.journal import Journal
from lastword.records.metrics.families import Family, Rows, Value, in_memory

MAX_VALUES = 2_000_000  # in a column. Only those in use take memory
_VALUES = "values"
_DOUBLE_BYTES = 8


def shared_files(columns: int) -> tuple[int, int]:
    """The descriptors of a new `Board`."""
    journal, values = _nameless_file(), _nameless_file()
    os.ftruncate(values, columns * MAX_VALUES * _DOUBLE_BYTES)
    return journal, values


class Board:
    """One process's side of it."""

    of_this_worker: "Board | None" = None

    def __init__(self, journal: int, values: int, column: int) -> None:
        self.journal = Journal(journal)
        self.on_no_room: Callable[[float], None] = lambda _: None
        self._values = memoryview(mmap.mmap(values, 0)).cast("d")
        self._start = column * MAX_VALUES
        self._adding = threading.Lock()  # the sinks' threads count too

    def new_value(self, family: Family, labels: str, place: int) -> Value:
        row = self.journal.place(_VALUES, f"{family.name} {place} {labels}", MAX_VALUES)
        if row is None:
            self.on_no_room(1)
            return in_memory(family, labels, place)
        return _Cell(self._values, self._start + row, self._adding)

    def added_up(self, families: Sequence[Family]) -> dict[str, Rows]:
        """Each family's rows, over all workers."""
        keys = self._keys()
        starts = range(0, len(self._values), MAX_VALUES)
        totals = map(sum, zip(*(self._values[at : at + len(keys)] for at in starts), strict=True))
        widths = {family.name: family.width for family in families}
        rows: dict[str, dict[str, list[float]]] = {name: {} for name in widths}
        for key, total in zip(keys, totals, strict=True):
            name, place, labels = key.split(" ", 2)
            if name in widths:  # a later worker may run newer code
                rows[name].setdefault(labels, [0.0] * widths[name])[int(place)] = total
        return dict(rows)

    def clear(self, family: Family, column: int) -> None:
        for row, key in enumerate(self._keys()):
            if key.startswith(f"{family.name} "):
                self._values[column * MAX_VALUES + row] = 0.0

    def _keys(self) -> list[str]:
        return list(self.journal.places(_VALUES))[:MAX_VALUES]


class _Cell:
    __slots__ = ("_adding", "_at", "_values")

    def __init__(self, values: "memoryview[float]", at: int, adding: threading.Lock) -> None:
        self._values, self._at, self._adding = values, at, adding

    def inc(self, amount: float) -> None:
        with self._adding:
            self._values[self._at] += amount

    def get(self) -> float:
        return self._values[self._at]


def _nameless_file() -> int:
    """On no disk, if the system allows: a write to a map of a file on a full one is SIGBUS."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("lastword-metrics")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    if sys.platform != "win32":  # there, writes through one handle take turns anyway
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
    return descriptor
