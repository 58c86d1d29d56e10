"""A bound on memory that many replies share. They give up at it, where a body would wait."""

from dataclasses import dataclass


@dataclass(slots=True)
class MemoryBudget:
    free: int  # bytes. Whoever takes it below 0 must give its share back
