"""The proxies, side by side, over TLS. Within each run the contenders take turns."""

import asyncio
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.contenders import Contender, Field, check_audit
from benchmarks.figures import Figures
from benchmarks.load import Tally, drive
from benchmarks.replies import SHAPES

PEERS = ("nginx", "LiteLLM", "Portkey", "TensorZero", "Lastword")
WARM_UP = {"Portkey": 4000, "LiteLLM": 100}  # requests; the first has a JIT
OPEN_STREAMS = 500
SETTLING_SECONDS = 0.6  # what is written in batches counts too


async def side_by_side(figures: Figures, runs: int) -> None:
    with Field() as field:
        main = {name: start() for name, start in _starters(field).items()}
        ours = main["Lastword"]
        others = {
            "Lastword, observe": field.lastword("--mode=observe", tls=True),
            "nginx, plain": field.nginx(tls=False),
            "Lastword, plain": field.lastword(),
        }
        for dialect in list(SHAPES)[1:]:
            others[f"Lastword, {dialect}"] = replace(
                ours, target=replace(ours.target, dialect=dialect)
            )
        for name, contender in (main | others).items():
            await drive(
                contender.target, streams=40, events=5, requests=WARM_UP.get(name, 400) // 40 + 1
            )

        for _ in range(runs):
            for name, contender in (main | others).items():
                # Or only those that waited longest for their turn would pay for 50 handshakes.
                await cost(contender, streams=50, events=3, pause=0.1)
                cpu, tally = await cost(contender, streams=50, events=200, pause=0.02, ramp=0.22)
                figures.add("event", name, cpu / tally.events * 1e6)
                figures.add("events in a read", name, tally.events / tally.reads)
            for figure, size in (("request", 0), ("large request", 200_000)):
                for name, contender in main.items():
                    await cost(contender, streams=4, events=2, pause=0.02)
                    shape = {"events": 5, "requests": 1000, "seconds": 2, "prompt_bytes": size}
                    cpu, tally = await cost(contender, streams=4, **shape)
                    figures.add(figure, name, cpu / tally.requests * 1e6)
            await _first_bytes(figures, {"no proxy": field.direct(), **main})
        for name in ("Lastword, observe", "Lastword, plain"):
            check_audit(others[name])
        check_audit(ours)


async def fresh_processes(figures: Figures, runs: int) -> None:
    for _ in range(runs):
        for name in PEERS:
            with Field() as field:
                contender = _starters(field)[name]()
                figures.add("start", name, contender.server.start_seconds)
                await drive(contender.target, streams=4, events=5, requests=10)
                figures.add("idle memory", name, contender.server.resident_bytes() / 1e6)
                streams = (
                    OPEN_STREAMS // 5 if name == "LiteLLM" else OPEN_STREAMS
                )  # or it falls behind
                memory, _ = await hold_open(contender, streams, pause=2, ramp=4)
                figures.add("memory", name, memory / 1e3)


async def cost(contender: Contender, **shape: Any) -> tuple[float, Tally]:
    before = contender.server.cpu_seconds()
    tally = await drive(contender.target, **shape)
    await asyncio.sleep(SETTLING_SECONDS)
    return contender.server.cpu_seconds() - before, tally


async def hold_open(
    contender: Contender, streams: int, pause: float, ramp: float, window: float = 0
) -> tuple[float, float]:
    """Bytes for each open stream, and CPU seconds for each event once all are open."""
    server, tally = contender.server, Tally()
    idle = server.resident_bytes()
    # With time to spare, for a proxy that falls behind the ramp.
    events = round((ramp + window + 4 + ramp / 4) / pause) + 1
    shape: dict[str, Any] = {"events": events, "pause": pause, "ramp": ramp, "tally": tally}
    load = asyncio.create_task(
        drive(contender.target, streams=streams, ends_together=True, **shape)
    )
    while tally.flowing < streams and not load.done():
        await asyncio.sleep(0.05)
    cpu, seen = server.cpu_seconds(), tally.events
    await asyncio.sleep(window)
    cpu, seen = server.cpu_seconds() - cpu, tally.events - seen
    memory, were_open = server.resident_bytes() - idle, tally.flowing
    await load
    if were_open < streams:
        raise RuntimeError(f"only {were_open} of {streams} streams were open at once")
    return memory / streams, cpu / max(seen, 1)


async def _first_bytes(figures: Figures, contenders: dict[str, Contender]) -> None:
    direct: dict[str, float] = {}
    for name, contender in contenders.items():
        tally = await drive(contender.target, streams=1, events=5, requests=1000, seconds=3)
        cuts = statistics.quantiles(tally.first_bytes, n=100, method="inclusive")
        found = {"first byte p50": cuts[49], "first byte p99": cuts[98]}
        direct = direct or found
        for figure, seconds in found.items():
            figures.add(figure, name, (seconds - (0 if found is direct else direct[figure])) * 1e3)


def _starters(field: Field) -> dict[str, Callable[[], Contender]]:
    ours = partial(field.lastword, tls=True)
    starters = (field.nginx, field.litellm, field.portkey, field.tensorzero, ours)
    return dict(zip(PEERS, starters, strict=True))
