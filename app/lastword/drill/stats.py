"""What the drill has done since its start, to compare with Lastword's metrics."""

from collections import Counter
from dataclasses import dataclass, field

from lastword.drill.faults import Fault


@dataclass
class Stats:
    requests: int = 0
    rejected: int = 0
    in_flight: int = 0
    abandoned: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)

    def count(self, fault: Fault, outcome: str) -> None:
        self.requests += 1
        self.faults[fault.value] += 1
        self.outcomes[outcome] += 1

    def count_rejected(self) -> None:
        self.requests += 1
        self.rejected += 1
        self.outcomes["error"] += 1
