"""What a healthy event costs in `rescue`, against `guard`, by what a rescue would need of it."""

from dataclasses import replace

from benchmarks.contenders import Field, check_audit
from benchmarks.figures import Figures
from benchmarks.relay import cost

GUARD = "`guard`"
KINDS = ("`rescue`", "`rescue` at temperature 0", "`rescue` with `continuation`")
_CONTINUING = "[upstreams.openai]\ncontinuation = true\n"


async def healthy_events(figures: Figures, runs: int) -> None:
    with Field() as field:
        plain = field.lastword("--mode=rescue", tls=True)
        repeatable = replace(plain, target=replace(plain.target, fields={"temperature": 0}))
        continuing = field.lastword("--mode=rescue", tls=True, settings=_CONTINUING)
        contenders = {
            GUARD: field.lastword(tls=True),
            **dict(zip(KINDS, (plain, repeatable, continuing), strict=True)),
        }
        for _ in range(runs):
            for name, contender in contenders.items():
                await cost(contender, streams=50, events=3, pause=0.1)
                cpu, tally = await cost(contender, streams=50, events=200, pause=0.02, ramp=0.22)
                figures.add("healthy event", name, cpu / tally.events * 1e6)
                cpu, tally = await cost(contender, streams=4, events=5000, requests=4)
                figures.add("unpaced event", name, cpu / tally.events * 1e6)
        for contender in contenders.values():
            check_audit(contender)
