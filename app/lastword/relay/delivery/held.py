"""Bytes that wait for a client, under one cap for each reply and one for all of them."""

from collections import deque

from lastword.net.budget import MemoryBudget
from lastword_auditor.wire import Ending

PIECE_BYTES = 64 << 10


class Held:
    def __init__(self, budget: MemoryBudget, limit: int) -> None:
        self.size = 0
        self._budget = budget
        self._limit = limit
        self._booked = 0
        self._pieces: deque[bytes] = deque()
        self._last_piece = bytearray()

    def book(self, size: int) -> Ending | None:
        """Take memory for bytes that have come. Gives the cap that they pass, if any."""
        self._booked += size
        self._budget.free -= size
        if self._booked > self._limit:
            return Ending.MAX_HOLD_BYTES
        return Ending.MAX_HOLD_TOTAL_BYTES if self._budget.free < 0 else None

    def add(self, data: bytes) -> None:
        self.size += len(data)
        # In pieces, so that tiny chunks cost no more than their bytes, and huge ones no long write.
        for start in range(0, len(data), PIECE_BYTES):
            self._last_piece += data[start : start + PIECE_BYTES]
            if len(self._last_piece) >= PIECE_BYTES:
                self._close_piece()

    def take_all(self) -> deque[bytes]:
        """They stay booked until `release`."""
        if self._last_piece:
            self._close_piece()
        pieces, self._pieces, self.size = self._pieces, deque(), 0
        return pieces

    def release(self) -> None:
        self._pieces.clear()
        self._last_piece.clear()
        self._budget.free += self._booked
        self._booked = self.size = 0

    def _close_piece(self) -> None:
        self._pieces.append(bytes(self._last_piece))
        self._last_piece.clear()
