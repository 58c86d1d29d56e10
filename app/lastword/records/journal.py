"""Named lists of distinct values, which only grow, and on whose order all workers agree."""

import json
import mmap
import os
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress


class Journal:
    """Workers append to one file, and take no lock that a dead one could keep."""

    def __init__(self, descriptor: int | None = None) -> None:
        self._descriptor = descriptor  # None in a process that is alone
        self._lists: dict[str, dict[str, int]] = defaultdict(dict)
        self._read_to = 0
        self._reading = threading.Lock()

    def places(self, name: str) -> Mapping[str, int]:
        """Each value's place in its list."""
        with self._reading:
            for line in self._new_lines():
                with suppress(ValueError):  # its writer was killed halfway
                    self._note(*json.loads(line))
            return self._lists[name]

    def place(self, name: str, value: str, cap: int) -> int | None:
        """It is added if there is room among the first `cap`."""
        if value not in (places := self.places(name)) and len(places) < cap:
            if self._descriptor is None:
                with self._reading:
                    self._note(name, value)
            else:
                with suppress(OSError):
                    os.write(self._descriptor, f"\n{json.dumps([name, value])}\n".encode())
        place = self.places(name).get(value, cap)
        return place if place < cap else None

    def _note(self, name: str, value: str) -> None:
        self._lists[name].setdefault(value, len(self._lists[name]))

    def _new_lines(self) -> list[bytes]:
        """Through a map, since the workers share the descriptor's position."""
        if self._descriptor is None or os.fstat(self._descriptor).st_size == self._read_to:
            return []
        with suppress(OSError), mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as file:
            start, self._read_to = self._read_to, file.rfind(b"\n") + 1
            return list(filter(None, file[start : self._read_to].split(b"\n")))
        return []
