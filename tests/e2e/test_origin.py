"""Who asked, under which trace, and whether they left during the provider's silence."""

import threading

import httpx
import pytest

from tests.e2e.conftest import ANSWER, WORD, asking, record_of, reply_on, unique
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CONFIG = """
caller_from_user_agent = true
[upstreams.touchy]
base_url = "{url}"
silence_threshold = 0.05
[upstreams.hasty]
base_url = "{url}"
idle_timeout = 0.1
[agents.default]
model = "touchy/m"
"""


@pytest.fixture(scope="module")
def service(provider):
    with Service(upstream=provider.url, config=CONFIG.format(url=provider.url)) as service:
        yield service


def found(service, **filters):
    return httpx.get(f"{service.url}/api/streams", params=filters).json()["streams"]


@pytest.mark.parametrize(
    ("agent", "client"),
    [
        ("codex_exec/0.130.0 (Debian 12; x86_64)", "codex_exec"),
        ("GeminiCLI-tui/v0.9/gemini-2.5-pro (linux)", "GeminiCLI-tui"),
        ("AsyncOpenAI/Python 3.76.1", "AsyncOpenAI/Python"),
        ("curl", "curl"),
        ("a" * 1000, "a" * 64),
        ("<b>", None),
        ("", None),
    ],
)
def test_the_program_is_named_without_its_version(service, up, ask, agent, client):
    up.script(Reply(ANSWER))
    record = service.record(ask(headers={"user-agent": agent}))
    assert (record["client"], record["caller"]) == (client, client)
    assert service.total("deliveries_total", caller=client or "unnamed") >= 1


def test_the_header_beats_the_program(service, up, ask):
    up.script(Reply(ANSWER))
    record = service.record(ask(headers={"user-agent": "curl/8", "x-lastword-caller": "batch"}))
    assert (record["client"], record["caller"]) == ("curl", "batch")


@pytest.mark.parametrize(
    ("header", "is_valid"),
    [
        (f"00-{TRACE}-{PARENT}-01", True),
        (f"01-{TRACE}-{PARENT}-00-more", True),
        (f"00-{TRACE}-{PARENT}-01-more", False),
        (f"ff-{TRACE}-{PARENT}-01", False),
        (f"00-{'0' * 32}-{PARENT}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (f"00-{TRACE.upper()}-{PARENT}-01", False),
        (TRACE, False),
    ],
)
def test_a_valid_traceparent_gives_the_trace_id(service, up, ask, header, is_valid):
    up.script(Reply(ANSWER))
    record = service.record(ask(headers={"traceparent": header}))
    assert record["trace_id"] == (TRACE if is_valid else None)
    assert (record in found(service, trace_id=TRACE)) == is_valid
    assert up.requests[0].headers["traceparent"] == header


def test_an_agents_rounds_have_the_trace_and_the_program_of_their_request(service, up):
    up.script(Reply(ANSWER))
    trace = unique()[1:]
    with httpx.Client(base_url=service.url, headers={"user-agent": "shop/1"}) as client:
        for headers in ({"traceparent": f"00-{trace}-{PARENT}-01"}, {}):
            client.post("/api/chat", json={"message": "Hi"}, headers=headers).raise_for_status()
    rounds = found(service, caller="default")
    assert [(each["trace_id"], each["client"]) for each in rounds] == [
        (None, "shop"),
        (trace, "shop"),
    ]


@pytest.mark.parametrize(
    ("upstream", "reply"),
    [
        ("touchy", Reply([WORD], ending="stall")),
        ("touchy", Reply([": ping\n\n"] * 6000, pause=0.01)),
        ("touchy", Reply(head_gate=threading.Event())),
        ("openai", Reply([WORD], ending="stall")),
    ],
)
def test_the_silence_that_a_client_leaves_in_is_the_longest_gap(service, up, ask, upstream, reply):
    up.script(reply, Reply(ending="stall"))
    caller, is_long = unique(), upstream == "touchy"
    before = service.total("left_in_silence_total")
    with asking(service, upstream, headers=[f"x-lastword-caller: {caller}"]) as sock:
        eventually(lambda: up.requests)
        if reply.head_gate is None:
            with reply_on(sock) as begun:
                begun.read(1)
        assert service.record(ask("hasty"))["outcome"] == "timeout"  # so 0.1 s have passed
    record = record_of(service, caller)
    assert (record["outcome"], record["fault"]) == (
        "cancelled",
        "upstream" if is_long else "client",
    )
    assert record["longest_gap_seconds"] >= 0.09
    assert record["left_in_silence"] == is_long
    assert (record in found(service, left_in_silence=True)) == is_long
    assert service.total("left_in_silence_total") == before + is_long
    models = httpx.get(f"{service.url}/api/streams/summary").json()["models"]
    assert sum(row["left_in_silence"] for row in models) == before + is_long
