"""The demo's table of verdicts, its summary, and a rescue."""

import asyncio
import json
import os
import sys
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from lastword.cli.demo.servers import IDLE_SECONDS, Child, DemoFailed, proxy_and_drill
from lastword.cli.demo.traffic import (
    CHAT,
    SECONDS_BETWEEN_CALLS,
    TOUR,
    UPSTREAMS,
    DemoCall,
    DemoReply,
    everyday_calls,
    new_client,
    rescued_words,
    send,
)
from lastword.drill.faults import Fault

DEEDS = {
    Fault.NONE: "answered",
    Fault.CUT: "stopped half way",
    Fault.CUT_MID_EVENT: "stopped in mid-event",
    Fault.RESET: "dropped the connection",
    Fault.STALL: f"went silent for {IDLE_SECONDS} s",
    Fault.ERROR_EVENT: "reported overload",
    Fault.QUIET_ERROR: "failed quietly",
    Fault.RATE_LIMIT: "hit a rate limit",
    Fault.SERVER_ERROR: "had a server error",
    Fault.UNAVAILABLE: "was unavailable",
    Fault.TOKEN_LIMIT: "ran out of tokens",
    Fault.REFUSAL: "refused",
    Fault.EMPTY: "answered nothing",
    Fault.BAD_ARGUMENTS: "garbled a tool call",
}
BOLD, RED, GREEN, YELLOW = "1", "31", "32", "33"
ROWS_BETWEEN_REMINDERS = 20
RESCUED = """\
The pause was the cut. Lastword asked again, checked that the new answer repeated the words
already shown, and went on from there. The client got live text and one whole answer.
"""
NEXT_STEPS = """\
What to try next:
  lastword demo --keep-running   keep this going, with the status page and a chat page
  lastword drill                 see what your own client does with the model "fault-cut"
  lastword serve                 audit real traffic: base_url="http://localhost:8080/openai/v1"\
"""


async def show(keep_running: bool) -> None:
    _say("Starting Lastword, and behind it a drill: a stand-in provider that breaks on request.\n")
    async with new_client() as client, proxy_and_drill(client) as (url, proxy):
        await _table(client, url, proxy, TOUR)
        _say(_summary((await client.get(f"{url}/metrics")).raise_for_status().text))
        await _rescue(client, url, proxy)
        if not keep_running:
            _say(NEXT_STEPS)
            return
        _say(f"Running until Ctrl-C. The metrics are at {url}/metrics")
        _say(f'Try your own client with base_url="{url}/openai/v1" and model="fault-cut".')
        calls = everyday_calls()
        while True:  # or the address would scroll away
            _say(_paint(f"\nThe status page is at {url}/", BOLD))
            _say(_paint(f"The chat page is at {url}/chat\n", BOLD))
            await _table(client, url, proxy, islice(calls, ROWS_BETWEEN_REMINDERS))


async def _table(
    client: httpx.AsyncClient, url: str, proxy: Child, calls: Iterable[DemoCall]
) -> None:
    _say(_paint(_row("dialect", "what the drill did", "HTTP said", "Lastword's verdict"), BOLD))
    for call in calls:
        reply = await send(client, f"{url}/{UPSTREAMS[call.dialect]}", call)
        while (record := json.loads(await proxy.line()))["id"] != reply.stream_id:
            if record.get("outcome"):
                status = str(record["status"] or "nothing")
                _say(_row(record["dialect"], "(your own request)", status, _verdict(record)))
        _say(_row(call.dialect, _deed(call), _http(reply), _verdict(record)))
        await asyncio.sleep(SECONDS_BETWEEN_CALLS)


async def _rescue(client: httpx.AsyncClient, url: str, proxy: Child) -> None:
    _say(_paint("Now a rescue. The drill cuts this answer half way, in the mode `rescue`:", BOLD))
    _say("  ", end="")
    async for word in rescued_words(client, f"{url}/{UPSTREAMS[CHAT]}"):
        _say(word, end="")
    while (record := json.loads(await proxy.line())).get("mode") != "rescue":
        pass
    _say("")
    for number, attempt in enumerate(record["attempts"], 1):
        how = f", by {attempt['rescue']}" if attempt["rescue"] else ""
        _say(f"  attempt {number}: {_verdict(attempt)}{how}")
    if not record["rescued"]:
        raise DemoFailed(f"the answer was not rescued: {record['not_retried']}")
    _say(RESCUED)


def _row(dialect: str, deed: str, http: str, verdict: str) -> str:
    return f"  {dialect:<20}{deed:<24}{http:<16}{verdict}"


def _deed(call: DemoCall) -> str:
    if call.fault is not Fault.NONE:
        return DEEDS[call.fault]
    if call.tool:
        return "called a tool"
    return DEEDS[call.fault] if call.streamed else "answered, not streamed"


def _http(reply: DemoReply) -> str:
    if reply.broke_off:
        return f"{reply.status}, broke off"
    return "200 OK" if reply.status == 200 else str(reply.status)


def _verdict(record: dict[str, Any]) -> str:
    if record["outcome"] in ("completed", "tool_use", "paused"):
        return _paint(record["outcome"], GREEN)
    return _paint(record["outcome"], RED if record["fault"] == "upstream" else YELLOW)


def _summary(metrics: str) -> str:
    outcomes = _by_outcome(metrics, "lastword_outcomes_total")
    silent = _by_outcome(metrics, "lastword_silent_failures_total")
    lines = ["", _paint("lastword_outcomes_total, from the proxy's /metrics:", BOLD)]
    lines += [f"  {outcome:<20}{count:>3}" for outcome, count in outcomes.most_common()]
    lines += [
        "",
        f"{silent.total()} of {outcomes.total()} replies were the provider's failure, "
        "though HTTP said 200.",
        "Those are lastword_silent_failures_total.",
        "",
    ]
    return "\n".join(lines)


def _by_outcome(metrics: str, name: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            if sample.name == name and sample.value:
                counts[sample.labels["outcome"]] += int(sample.value)
    return counts


def _paint(text: str, style: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR")
    return text if plain else f"\x1b[{style}m{text}\x1b[0m"


def _say(text: str, end: str = "\n") -> None:
    print(text, end=end, flush=True)
