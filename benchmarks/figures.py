"""The samples of a run, and their medians."""

import json
import statistics
import sys
from pathlib import Path


class Figures:
    """They are saved as they come, so that a long run can be made in parts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._samples: dict[str, dict[str, list[float]]] = {}
        self._renewed: set[tuple[str, str]] = set()
        if path.exists():
            self._samples = json.loads(path.read_text())

    def add(self, figure: str, contender: str, value: float) -> None:
        samples = self._samples.setdefault(figure, {})
        if (figure, contender) not in self._renewed:
            self._renewed.add((figure, contender))
            samples[contender] = []
        samples[contender].append(value)
        print(f"{figure:<28} {contender:<30} {value:>12,.2f}", file=sys.stderr)
        self._path.write_text(json.dumps(self._samples))

    def samples(self, figure: str, contender: str) -> list[float]:
        return self._samples.get(figure, {}).get(contender, [])

    def median(self, figure: str, contender: str) -> float:
        """NaN if it was not measured."""
        return statistics.median(self.samples(figure, contender) or [float("nan")])
