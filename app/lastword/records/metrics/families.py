"""Metric families on prometheus-client's values, and their text for a scrape.

The library's own classes check and escape every label anew at each scrape, which holds the GIL for
most of a second once there are hundreds of models. Here a series's labels are written once.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Literal, Protocol, TypeAlias

from prometheus_client.values import MutexValue

Kind: TypeAlias = Literal["counter", "gauge", "histogram"]
Rows: TypeAlias = Mapping[str, Sequence[float]]  # each series's numbers, by its labels as text

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600)
BYTES = (0, 1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20)
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


class Value(Protocol):
    def inc(self, amount: float) -> None: ...

    def get(self) -> float: ...


# Makes the value at one place in the row of a family's series.
NewValue: TypeAlias = Callable[["Family", str, int], Value]


def in_memory(family: "Family", labels: str, place: int) -> Value:
    return MutexValue(family.kind, family.name, "", (), (), "")  # type: ignore[no-untyped-call]


class Family:
    """A series is a row of values: one, or for a histogram one for each bucket and then the sum."""

    def __init__(
        self, kind: Kind, name: str, about: str, labels: Sequence[str], new_value: NewValue
    ) -> None:
        self.kind = kind
        self.name = name
        self.labels = labels
        self._bounds = BYTES if name.endswith("_bytes") else SECONDS
        self.width = len(self._bounds) + 2 if kind == "histogram" else 1
        self._about = about
        self._new_value = new_value
        self._series: dict[str, list[Value]] = {}
        # Finding a series costs more than updating it, and the labels are bounded.
        self._row = cache(self._find_row)
        self.value: Callable[..., Value] = cache(lambda *labels: self._find_row(*labels)[0])

    def observe(self, amount: float, *labels: str) -> None:
        row = self._row(*labels)
        row[bisect_left(self._bounds, amount)].inc(1)
        row[-1].inc(amount)

    def rows(self) -> Rows:
        """Of this process alone."""
        return {labels: [v.get() for v in row] for labels, row in self._series.copy().items()}

    def text(self, rows: Rows) -> bytes:
        return "".join(self._lines(rows)).encode()

    def _lines(self, rows: Rows) -> Iterator[str]:
        name, bounds = self.name, (*(repr(float(bound)) for bound in self._bounds), "+Inf")
        yield f"# HELP {name} {self._about}\n# TYPE {name} {self.kind}\n"
        for labels, row in rows.items():
            if self.kind != "histogram":
                yield f"{name}{{{labels}}} {row[0]}\n"
                continue
            counts = list(accumulate(row[:-1]))
            for bound, count in zip(bounds, counts, strict=True):
                yield f'{name}_bucket{{le="{bound}",{labels}}} {count}\n'
            yield f"{name}_count{{{labels}}} {counts[-1]}\n{name}_sum{{{labels}}} {row[-1]}\n"

    def _find_row(self, *values: str) -> list[Value]:
        pairs = sorted(zip(self.labels, values, strict=True))
        labels = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in pairs)
        labels = labels.encode(errors="replace").decode()
        row = self._series.get(labels)
        row = row or [self._new_value(self, labels, place) for place in range(self.width)]
        return self._series.setdefault(labels, row)  # another thread may have been quicker
