"""What an agent's user is shown of a reply under way: all of it, or what a gate lets through."""

import asyncio
import sys
from collections import deque
from typing import TypeAlias

from lastword_auditor.wire import Gate
from lastword_harness.models.base import DeltaKind, OnDelta

Deltas: TypeAlias = list[tuple[DeltaKind, str]]


class LiveDraft:
    def __init__(self, on_delta: OnDelta) -> None:
        self._on_delta = on_delta
        self._gate: Gate | None = None
        self._waiting: deque[tuple[int, Deltas]] = deque()  # with where they end in the body
        self._shown = 0
        self._turn = asyncio.Lock()  # a gate's timer shows them too

    def begin(self, gate: Gate | None) -> None:
        self._gate, self._shown = gate, 0
        self._waiting.clear()

    def go_on(self, gate: Gate, so_far: Deltas) -> None:
        """`so_far` are the deltas of all that the gate has let through."""
        self._gate = gate
        self._waiting = deque([(0, so_far[self._shown :])])

    def add(self, deltas: Deltas, end: int) -> None:
        if deltas:
            self._waiting.append((end, deltas))

    @property
    def has_news(self) -> bool:
        return bool(self._waiting) and not (self._gate and self._waiting[0][0] > self._gate.until)

    async def show(self) -> None:
        async with self._turn:
            while self.has_news:
                deltas = self._waiting.popleft()[1]
                self._shown += len(deltas)
                for kind, text in deltas:
                    await self._on_delta(kind, text)

    async def end(self, last: Deltas, is_answer: bool) -> None:
        self.add(last, sys.maxsize)
        if is_answer:
            self._gate = None
        await self.show()
