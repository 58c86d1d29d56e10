"""What a healthy event costs in `rescue`, against `guard`, by what a rescue would need of it."""

import asyncio
from dataclasses import replace

from benchmarks.contenders import Contender, Field, check_audit
from benchmarks.figures import Figures
from benchmarks.relay import cost

GUARD = "`guard`"
KINDS = ("`rescue`", "`rescue` at temperature 0", "`rescue` with `continuation`")
_CONTINUING = "[upstreams.openai]\ncontinuation = true\n"


async def healthy_events(figures: Figures, runs: int) -> None:
    with Field() as field:
        plain, cold = (field.lastword("--mode=rescue", tls=True) for _ in range(2))
        repeatable = replace(cold, target=replace(cold.target, fields={"temperature": 0}))
        continuing = field.lastword("--mode=rescue", tls=True, settings=_CONTINUING)
        contenders = {
            GUARD: field.lastword(tls=True),
            **dict(zip(KINDS, (plain, repeatable, continuing), strict=True)),
        }
        for _ in range(runs):
            # Side by side, since the machine's speed varies more from turn to turn than they do.
            paced = await asyncio.gather(*map(_paced, contenders.values()))
            for (name, contender), seconds in zip(contenders.items(), paced, strict=True):
                figures.add("healthy event", name, seconds * 1e6)
                cpu, tally = await cost(contender, streams=4, events=5000, requests=4)
                figures.add("unpaced event", name, cpu / tally.events * 1e6)
        for contender in contenders.values():
            check_audit(contender)


async def _paced(contender: Contender) -> float:
    await cost(contender, streams=25, events=3, pause=0.1)
    cpu, tally = await cost(contender, streams=25, events=200, pause=0.02, ramp=0.22)
    return cpu / tally.events
