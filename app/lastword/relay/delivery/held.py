"""Bytes that wait for a client, under one cap for each reply and one for all of them."""

from collections import deque

PIECE_BYTES = 64 << 10
CAPS = ("max_hold_bytes", "max_hold_total_bytes")


class Room:
    def __init__(self, size: int) -> None:
        self.free = size


class Held:
    def __init__(self, room: Room, limit: int) -> None:
        self.size = 0
        self._room = room
        self._limit = limit
        self._booked = 0
        self._pieces: deque[bytearray] = deque()

    def book(self, size: int) -> str | None:
        """Take room for bytes that have come. Gives the setting whose cap they pass, if any."""
        self._booked += size
        self._room.free -= size
        if self._booked > self._limit:
            return "max_hold_bytes"
        return "max_hold_total_bytes" if self._room.free < 0 else None

    def add(self, data: bytes) -> None:
        self.size += len(data)
        # In pieces, so that tiny chunks cost no more than their bytes, and huge ones no long write.
        for start in range(0, len(data), PIECE_BYTES):
            if not self._pieces or len(self._pieces[-1]) >= PIECE_BYTES:
                self._pieces.append(bytearray())
            self._pieces[-1] += data[start : start + PIECE_BYTES]

    def take(self) -> bytes:
        """The next piece, or nothing."""
        piece = bytes(self._pieces.popleft()) if self._pieces else b""
        self.size -= len(piece)
        return piece

    def release(self) -> None:
        self._pieces.clear()
        self._room.free += self._booked
        self._booked = self.size = 0
