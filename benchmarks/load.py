"""The load: raw HTTP clients that check that every stream arrives whole."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import cast

import httptools

from benchmarks.replies import MODEL, SHAPES, WORD, order

PATIENCE_SECONDS = 180
_WORD = WORD.encode()


class BrokenStreamError(Exception):
    pass


@dataclass(frozen=True)
class Target:
    port: int
    prefix: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    dialect: str = "openai-chat"
    model: str = MODEL
    fields: Mapping[str, object] = field(default_factory=dict)  # more of the request


@dataclass
class Tally:
    requests: int = 0
    events: int = 0
    reads: int = 0  # far fewer than the events means that the proxy fell behind, or buffers
    flowing: int = 0  # streams that have had an event, and have not ended
    longest_gap: float = 0
    first_bytes: list[float] = field(default_factory=list)


class Connection(asyncio.Protocol):
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._parser = httptools.HttpResponseParser(self)
        self._ended: asyncio.Future[None] | None = None

    async def ask(self, request: bytes, events: int, last_word: bytes) -> None:
        self._ended = asyncio.get_running_loop().create_future()
        self._words, self._tail, self._heard_at = 0, b"", perf_counter()
        self.transport.write(request)
        await self._ended
        self._tally.flowing -= 1
        status = self._parser.get_status_code()
        if status != 200 or self._words != events or last_word not in self._tail:
            raise BrokenStreamError(f"{status}, {self._words} of {events} events: {self._tail!r}")
        self._tally.requests += 1

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._tally.reads += 1
        self._parser.feed_data(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self._ended is not None and not self._ended.done():
            self._ended.set_exception(BrokenStreamError("the connection closed"))

    def on_body(self, piece: bytes) -> None:
        tally, now = self._tally, perf_counter()
        if words := (self._tail[1 - len(_WORD) :] + piece).count(_WORD):
            if self._words:
                tally.longest_gap = max(tally.longest_gap, now - self._heard_at)
            else:
                tally.first_bytes.append(now - self._heard_at)
                tally.flowing += 1
            self._heard_at = now
            self._words += words
            tally.events += words
        self._tail = (self._tail + piece[-600:])[-600:]

    def on_message_complete(self) -> None:
        assert self._ended is not None
        self._ended.set_result(None)


async def drive(
    target: Target,
    *,
    streams: int,
    events: int,
    pause: float = 0,
    requests: int = 1,
    seconds: float = math.inf,
    ramp: float = 0,
    event_bytes: int = 0,
    prompt_bytes: int = 0,
    ends_together: bool = False,
    tally: Tally | None = None,
) -> Tally:
    """Each of `streams` connections makes `requests` requests, or stops after `seconds`."""
    counts, shape = tally or Tally(), SHAPES[target.dialect]
    loop, deadline = asyncio.get_running_loop(), perf_counter() + seconds

    async def client(number: int) -> None:
        await asyncio.sleep(delay := ramp * number / streams)
        length = events - int(delay / pause) if ends_together else events
        prompt = order(length, pause, event_bytes, prompt_bytes)
        request = _request(target, shape.request(prompt, target.model, **target.fields))
        _, connection = await loop.create_connection(
            lambda: Connection(counts), "127.0.0.1", target.port
        )
        try:
            for _ in range(requests):
                await connection.ask(request, length, shape.last_word)
                if perf_counter() > deadline:
                    break
        finally:
            connection.transport.close()

    async with asyncio.timeout(PATIENCE_SECONDS):
        await asyncio.gather(*map(client, range(streams)))
    return counts


def _request(target: Target, body: bytes) -> bytes:
    headers = {
        "host": f"127.0.0.1:{target.port}",
        "authorization": "Bearer sk-bench",
        "content-type": "application/json",
        "content-length": str(len(body)),
        **target.headers,
    }
    line = f"POST {target.prefix}{SHAPES[target.dialect].path} HTTP/1.1"
    return "\r\n".join([line, *map(": ".join, headers.items()), "", ""]).encode() + body
