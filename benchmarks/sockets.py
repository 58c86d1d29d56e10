"""What Responses cost over a WebSocket, against the same payloads over HTTP."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.contenders import Contender, Field, check_audit
from benchmarks.figures import Figures
from benchmarks.load import Tally
from benchmarks.relay import OPEN_STREAMS, SETTLING_SECONDS, cost
from benchmarks.socket_load import Way, converse, opened

HTTP = " over HTTP"
PLAIN, DEFLATE, LANES, TUNNEL = "", ", compressed", ", in named lanes", ", unaudited"
WAYS = {
    PLAIN: Way(),
    DEFLATE: Way(compression="deflate"),
    LANES: Way(lanes=5),
    TUNNEL: Way("/v1/realtime"),
}
IDLE, IDLERS = "An idle socket", (PLAIN, DEFLATE, TUNNEL)
_PACED = {"events": 200, "pause": 0.02, "ramp": 0.22}


@dataclass(frozen=True)
class Comparison:
    figure: str
    ways: tuple[str, ...]
    streams: int
    shape: Mapping[str, Any]
    mode: str = "guard"
    limit: float | None = None  # for the plain way's ratio

    def count(self, tally: Tally) -> int:
        return tally.requests if "prompt_bytes" in self.shape else tally.events


COMPARISONS = (
    Comparison("A message in `guard`", (PLAIN, DEFLATE, LANES), 25, _PACED, limit=1.25),
    Comparison("A message in `observe`", (PLAIN, TUNNEL), 25, _PACED, "observe", limit=1.25),
    Comparison("A message in a burst", (PLAIN, DEFLATE), 4, {"events": 5000, "requests": 2}),
    Comparison("A short response", (PLAIN,), 4, {"events": 5, "requests": 200, "prompt_bytes": 0}),
    Comparison(
        "The same with a 1 MB prompt",
        (PLAIN, DEFLATE),
        4,
        {"events": 5, "requests": 15, "prompt_bytes": 1_000_000},
    ),
)


async def against_http(figures: Figures, runs: int) -> None:
    with Field() as field:
        started: dict[tuple[str, str], Contender] = {}
        for comparison in COMPARISONS:
            mode, names = comparison.mode, (HTTP, *comparison.ways)
            for name in names:
                if (mode, name) not in started:
                    started[mode, name] = _lastword(field, mode)
            for _ in range(runs):
                # Side by side, since the machine's speed varies from turn to turn.
                costs = (_cost(started[mode, name], name, comparison) for name in names)
                for name, seconds in zip(names, await asyncio.gather(*costs), strict=True):
                    figures.add(comparison.figure, name, seconds * 1e6)
        for (_, name), contender in started.items():
            if name != TUNNEL:
                check_audit(contender)
    for name in IDLERS:
        with Field() as field:
            figures.add(IDLE, name, await _idle_bytes(_lastword(field), WAYS[name]) / 1e3)


def _lastword(field: Field, mode: str = "guard") -> Contender:
    ours = field.lastword(f"--mode={mode}", tls=True)
    return replace(ours, target=replace(ours.target, dialect="openai-responses"))


async def _cost(contender: Contender, name: str, comparison: Comparison) -> float:
    """A first response opens the connections, so that no handshake is counted."""
    server, target, streams = contender.server, contender.target, comparison.streams
    if name == HTTP:
        await cost(contender, streams=streams, events=3, pause=0.1)
        cpu, tally = await cost(contender, streams=streams, **comparison.shape)
    else:
        async with opened(target, way := WAYS[name], streams) as sockets:
            await converse(sockets, target, way, events=3, pause=0.1)
            await asyncio.sleep(SETTLING_SECONDS)
            before = server.cpu_seconds()
            tally = await converse(sockets, target, way, **comparison.shape)
            await asyncio.sleep(SETTLING_SECONDS)
            cpu = server.cpu_seconds() - before
    return cpu / comparison.count(tally)


async def _idle_bytes(contender: Contender, way: Way) -> float:
    """Each socket has carried a response. A first few load what is loaded only once."""
    sizes = []
    for count in (4, 4 + OPEN_STREAMS):
        async with opened(contender.target, way, count) as sockets:
            for socket in sockets:
                await converse([socket], contender.target, way, events=5)
            await asyncio.sleep(SETTLING_SECONDS)
            sizes.append(contender.server.resident_bytes())
    return (sizes[1] - sizes[0]) / OPEN_STREAMS
