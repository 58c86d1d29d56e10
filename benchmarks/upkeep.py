"""Lastword alone, between requests: a long silence, and a scrape of many series."""

import asyncio
from dataclasses import replace

import httpx

from benchmarks.contenders import Field, check_audit
from benchmarks.figures import Figures
from benchmarks.load import drive
from benchmarks.replies import MODEL, SHAPES, order

SILENCE_SECONDS = 30
MODELS, CALLERS = 600, 1000
UPSTREAMS = ("openai", "anthropic", "gemini")  # each has labels for 200 models


async def after_silence(figures: Figures, _: int) -> None:
    """One run is enough for a count. A second upstream hangs up meanwhile, which must not show."""
    shape, connections = SHAPES["openai-chat"], []
    with Field() as field:
        ours = field.lastword(tls=True, settings="pool_idle_timeout = 55")
        for silence in (0, SILENCE_SECONDS):
            await asyncio.sleep(silence)
            for prefix in (f"/anthropic/close-after-{SILENCE_SECONDS - 1}", "/openai"):
                url = f"http://127.0.0.1:{ours.target.port}{prefix}{shape.path}"
                reply = httpx.post(url, content=shape.request(order(5), MODEL), trust_env=False)
                connections.append(int(reply.raise_for_status().headers["x-connection"]))
        check_audit(ours)
    # The provider numbers its connections, and the one that it closed had to be replaced.
    if connections[2] == connections[0]:
        raise RuntimeError("the provider did not hang up")
    figures.add("handshakes after silence", "Lastword", int(connections[3] != connections[1]))


async def scrapes(figures: Figures, runs: int) -> None:
    with Field() as field:
        ours = field.lastword()
        for number in range(CALLERS):
            target = replace(
                ours.target,
                prefix=f"/{UPSTREAMS[number % len(UPSTREAMS)]}",
                model=f"model-{number % MODELS}",
                headers={"x-lastword-caller": f"caller-{number}"},
            )
            await drive(target, streams=1, events=5)
        await asyncio.sleep(1)  # for the sinks
        for _ in range(runs):
            before = ours.server.cpu_seconds()
            text = ours.server.get("/metrics")
            figures.add("scrape", "Lastword", (ours.server.cpu_seconds() - before) * 1e3)
        if f'"model-{MODELS - 1}"' not in text or f'"caller-{CALLERS - 1}"' not in text:
            raise RuntimeError("not every model and caller got a label")
