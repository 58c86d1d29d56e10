"""The requests that the demo sends."""

import asyncio
import json
import random
import sys
import uuid
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import httpx

from lastword.drill.answers import STAND_IN_TOOL
from lastword.drill.dialects import DIALECTS
from lastword.drill.faults import Fault

CHAT, RESPONSES, MESSAGES, GEMINI = (
    "openai-chat",
    "openai-responses",
    "anthropic-messages",
    "gemini",
)
UPSTREAMS = {CHAT: "openai", RESPONSES: "openai", MESSAGES: "anthropic", GEMINI: "gemini"}
# Each model's seconds between events.
MODELS = {"demo-small": 0.005, "demo-medium": 0.015, "demo-large": 0.03}
CALLERS = ("support-chat", "search", "nightly-batch")
# A proxy with its usual deadlines would wait minutes for the others.
PROMPT_FAULTS = [f for f in Fault if f not in (Fault.NONE, Fault.STALL, Fault.PINGS, Fault.HANG)]
FAULTY_SHARE = 1 / 8
SECONDS_BETWEEN_CALLS = 0.2
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class DemoCall:
    dialect: str
    fault: Fault = Fault.NONE
    streamed: bool = True
    tool: bool = False
    model: str = "demo-small"
    caller: str = CALLERS[0]
    words: int = 24


@dataclass(frozen=True)
class DemoReply:
    stream_id: str | None
    status: int
    broke_off: bool


TOUR = (
    DemoCall(CHAT),
    DemoCall(RESPONSES),
    DemoCall(MESSAGES, tool=True),
    DemoCall(GEMINI),
    DemoCall(CHAT, Fault.CUT),
    DemoCall(MESSAGES, Fault.CUT_MID_EVENT),
    DemoCall(RESPONSES, Fault.QUIET_ERROR),
    DemoCall(CHAT, streamed=False),
    DemoCall(GEMINI, Fault.CUT),
    DemoCall(MESSAGES, Fault.ERROR_EVENT),
    DemoCall(RESPONSES, Fault.STALL),
    DemoCall(GEMINI, tool=True),
    DemoCall(CHAT, Fault.BAD_ARGUMENTS),
    DemoCall(RESPONSES, Fault.TOKEN_LIMIT),
    DemoCall(MESSAGES),
    DemoCall(GEMINI, Fault.REFUSAL),
    DemoCall(CHAT, Fault.RESET),
    DemoCall(MESSAGES, Fault.RATE_LIMIT),
)


def everyday_calls() -> Iterator[DemoCall]:
    """Mostly sound calls, without end."""
    dice = random.Random()
    while True:
        yield DemoCall(
            dialect=dice.choice(list(UPSTREAMS)),
            fault=dice.choice(PROMPT_FAULTS) if dice.random() < FAULTY_SHARE else Fault.NONE,
            streamed=dice.random() < 0.85,
            tool=dice.random() < 0.2,
            model=dice.choice(list(MODELS)),
            caller=dice.choice(CALLERS),
            words=dice.randint(5, 40),
        )


def new_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(trust_env=False, timeout=PATIENCE_SECONDS)


async def send(client: httpx.AsyncClient, base_url: str, call: DemoCall) -> DemoReply:
    tool = STAND_IN_TOOL if call.tool else None
    path, body = DIALECTS[call.dialect].example(call.model, call.streamed, tool)
    headers = {
        "x-lastword-caller": call.caller,
        "x-drill-fault": call.fault.value,
        "x-drill-words": str(call.words),
        "x-drill-pause": str(MODELS[call.model]),
    }
    async with client.stream("POST", base_url + path, json=body, headers=headers) as response:
        try:
            await response.aread()
            broke_off = False
        except httpx.TransportError:
            broke_off = True
    return DemoReply(response.headers.get("x-lastword-stream-id"), response.status_code, broke_off)


async def rescued_words(client: httpx.AsyncClient, base_url: str) -> AsyncIterator[str]:
    """The text of a chat in `rescue` as it comes. The drill cuts the first attempt."""
    path, body = DIALECTS[CHAT].example("demo-small", streamed=True)
    headers = {
        "x-lastword-caller": CALLERS[0],
        "x-lastword-mode": "rescue",
        "x-drill-fault": Fault.CUT.value,
        "x-drill-attempts": "1",
        "x-drill-id": uuid.uuid4().hex,
    }
    body["temperature"] = 0  # so Lastword may ask again, and compare
    async with client.stream("POST", base_url + path, json=body, headers=headers) as response:
        async for line in response.raise_for_status().aiter_lines():
            if line.startswith("data: {"):
                for choice in json.loads(line.removeprefix("data: ")).get("choices", ()):
                    yield choice["delta"].get("content") or ""


async def feed(proxy_url: str) -> None:
    """Sends everyday calls to a proxy's upstream `drill` for ever, through restarts of either."""
    base_url, last_news = f"{proxy_url.rstrip('/')}/drill", None
    async with new_client() as client:
        for call in everyday_calls():
            try:
                status = (await send(client, base_url, call)).status
                news = "sending traffic"
                if status == 404:
                    news = "got a 404: does the proxy have an upstream named drill?"
            except httpx.TransportError as error:
                news = f"can't reach the proxy ({type(error).__name__}), and will keep trying"
            if news != last_news:
                print(f"lastword demo: {news}", file=sys.stderr)
                last_news = news
            await asyncio.sleep(SECONDS_BETWEEN_CALLS)
