"""The load over WebSockets: clients that check that every response arrives whole."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from websockets.asyncio.client import ClientConnection, connect

from benchmarks.load import PATIENCE_SECONDS, BrokenStreamError, Tally, Target
from benchmarks.replies import SHAPES, WORD, order

_SHAPE = SHAPES["openai-responses"]
_WORD = WORD.encode()
_LANE = re.compile(rb'"stream_id": ?"(\w+)"')


@dataclass(frozen=True)
class Way:
    """How a client uses its sockets."""

    path: str = _SHAPE.path
    compression: str | None = None
    lanes: int = 0  # named ones, on each socket


@asynccontextmanager
async def opened(target: Target, way: Way, streams: int) -> AsyncIterator[list[ClientConnection]]:
    """Enough sockets for that many responses at once."""
    async with AsyncExitStack() as stack:
        sockets = []
        for _ in range(streams // (way.lanes or 1)):
            opening = connect(
                f"ws://127.0.0.1:{target.port}{target.prefix}{way.path}",
                additional_headers={"authorization": "Bearer sk-bench"},
                compression=way.compression,
                ping_interval=None,
                proxy=None,
            )
            sockets.append(socket := await stack.enter_async_context(opening))
            if way.compression and not socket.protocol.extensions:
                raise BrokenStreamError("compression was not agreed")
        yield sockets


async def converse(
    sockets: list[ClientConnection],
    target: Target,
    way: Way,
    *,
    events: int,
    pause: float = 0,
    requests: int = 1,
    ramp: float = 0,
    prompt_bytes: int = 0,
) -> Tally:
    """What `drive` does over HTTP, with a lane in place of each connection."""
    tally, prompt = Tally(), order(events, pause, 0, prompt_bytes)
    lanes = [f"lane{n}" for n in range(way.lanes)] or [""]

    async def client(number: int, socket: ClientConnection) -> None:
        creates = [_create(prompt, target.model, lane) for lane in lanes]

        async def ask(place: int, create: bytes) -> None:
            # Each lane has its own moment, or their events would share reads.
            await asyncio.sleep(ramp * (number + place / len(lanes)) / len(sockets))
            await socket.send(create, text=True)

        for _ in range(requests):
            asking = (ask(place, create) for place, create in enumerate(creates))
            await asyncio.gather(_hear(socket, len(lanes), events, tally), *asking)

    async with asyncio.timeout(PATIENCE_SECONDS):
        await asyncio.gather(*(client(number, socket) for number, socket in enumerate(sockets)))
    return tally


def _create(prompt: str, model: str, lane: str) -> bytes:
    named = {"stream_id": lane} if lane else {}
    return _SHAPE.request(prompt, model, type="response.create", **named)


async def _hear(socket: ClientConnection, responses: int, events: int, tally: Tally) -> None:
    words: Counter[bytes] = Counter()
    while responses:
        message = await socket.recv(decode=False)
        lane = named[1] if (named := _LANE.search(message)) else b""
        words[lane] += message.count(_WORD)
        if _SHAPE.last_word in message or b'"error"' in message:
            if words[lane] != events or _SHAPE.last_word not in message:
                raise BrokenStreamError(f"{words[lane]} of {events} events: {message[:600]!r}")
            responses -= 1
            tally.requests += 1
            tally.events += events
