"""Messages to bytes. A long one goes out in fragments, as fast as its reader takes them."""

import asyncio
from collections import deque
from functools import lru_cache

from websockets.frames import Frame, Opcode

from lastword.net.duplex import Outlet

FRAGMENT_BYTES = 512 << 10
_USUAL_BYTES = 2048
_CLOSE = Opcode.CLOSE  # quicker to look up
_NOT_QUEUED = (Opcode.PING, Opcode.PONG)  # they may stand between two fragments


class Sender:
    """Whoever is told False must `drain` before sending more. That bounds the queue."""

    def __init__(self, outlet: Outlet, masks: bool) -> None:
        self.is_behind = False  # as of the last `send` or `drain`
        self._outlet = outlet
        self._has_closed = False
        self._masks = masks
        self._queue: deque[tuple[Opcode, bytes]] = deque()
        self._task: asyncio.Task[None] | None = None

    def send(self, opcode: Opcode, *messages: bytes) -> bool:
        if self._has_closed:
            return True
        self._has_closed = opcode is _CLOSE
        pieces: list[bytes] = []
        for message in messages:
            size = len(message)
            if size > FRAGMENT_BYTES or (self._task and opcode not in _NOT_QUEUED):
                self._queue.append((opcode, message))
                self._task = self._task or asyncio.create_task(self._send_queued())
            elif self._masks or size > _USUAL_BYTES:
                pieces.append(Frame(opcode, message).serialize(mask=self._masks))
            else:
                pieces += _header(opcode, size), message
        is_ready = self._outlet.write(b"".join(pieces)) and self._task is None
        self.is_behind = not is_ready
        return is_ready

    async def drain(self) -> None:
        while self._task is not None:
            await asyncio.wait([self._task])
        await self._outlet.drain()
        self.is_behind = self._task is not None

    def close(self) -> None:
        self._has_closed = True
        self._queue.clear()
        if self._task is not None:
            self._task.cancel()
            self._task = None

    async def _send_queued(self) -> None:
        while self._queue:
            opcode, message = self._queue.popleft()
            for start in range(0, len(message) or 1, FRAGMENT_BYTES):
                end = start + FRAGMENT_BYTES
                frame = Frame(opcode, message[start:end], fin=end >= len(message))
                self._outlet.write(frame.serialize(mask=self._masks))
                opcode = Opcode.CONT
                await self._outlet.drain()
                await asyncio.sleep(0)
        self._task = None


@lru_cache(maxsize=_USUAL_BYTES)
def _header(opcode: Opcode, size: int) -> bytes:
    return Frame(opcode, bytes(size)).serialize(mask=False).removesuffix(bytes(size))
