"""What an agent makes of each case from the field: hosted in a service, and through `HttpModel`."""

import json

import pytest

from lastword_harness import Agent, HttpModel, Limits, ModelOptions, events
from tests.auditor import streams
from tests.auditor.test_signs import FALLBACK, with_token
from tests.e2e.conftest import unique
from tests.e2e.hosted import Client
from tests.harness.turns import play
from tests.support.service import Service
from tests.support.shared import SHARED
from tests.support.upstream import Reply, eventually

AFTERWARDS = "It is refunded."
TOOLS = """
from pathlib import Path


def refund(order: str) -> str:
    with Path(__file__).with_name("runs").open("a") as runs:
        runs.write(f"{order}\\n")
    return "refunded"
"""
AGENT = """
[upstreams.{name}]
base_url = "{url}"
dialect = "{dialect}"
{settings}

[agents.{name}]
model = "{name}/m"
tools = ["tools.py:refund"]
retries = 0
max_tokens = {limit}
"""
LIMIT = 100
# Besides one agent for each dialect, these have a chat upstream with other settings.
SETTINGS = {
    "exacting": {"strict": True},
    "wary": {"fail_on": ["leaked_tool_call", "repetition", "empty_answer"]},
    "lenient": {"tolerate": ["invalid_event", "invalid_tool_arguments"]},
}


def agent_cases():
    paths = (*SHARED.glob("cases/*.json"), *SHARED.glob("field/*.json"))
    cases = {path.stem: json.loads(path.read_bytes()) for path in paths}
    absent = pytest.mark.skip(reason="../shared/cases is absent")
    return [
        pytest.param(case, id=name)
        for name, case in sorted(cases.items())
        if "agent" in case["expect"]
    ] or [pytest.param(None, id="absent", marks=absent)]


def dialect_of(agent):
    return streams.CHAT.name if agent in SETTINGS else agent


def streamed(events):
    return Reply(list(map(streams.frame, events)))


@pytest.fixture(scope="module")
def hosted(provider, tmp_path_factory):
    """Runs a turn of the agent of that name, and gives its last event and the orders refunded."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "tools.py").write_text(TOOLS)
    tables = [
        AGENT.format(
            name=name,
            url=provider.url,
            dialect=dialect_of(name),
            limit=LIMIT,
            settings="\n".join(f"{k} = {json.dumps(v)}" for k, v in SETTINGS.get(name, {}).items()),
        )
        for name in (*streams.BY_NAME, *SETTINGS)
    ]
    (folder / "site.toml").write_text("".join(tables))
    flags = ("--config", folder / "site.toml", "--database", f"sqlite:///{folder}/sessions.db")
    with Service(*flags, upstream=provider.url) as service, Client(service) as client:

        def turn(name):
            (folder / "runs").write_text("")
            last = client.turn(unique(), agent=name, message="Refund A-17.")[-1]
            return last, (folder / "runs").read_text().split()

        yield turn


async def in_library(url, name):
    runs = []

    def refund(order: str) -> str:
        runs.append(order)
        return "refunded"

    model = HttpModel("m", base_url=url, dialect=dialect_of(name), **SETTINGS.get(name, {}))
    options = ModelOptions(max_tokens=LIMIT)
    async with Agent(model, tools=[refund], limits=Limits(retries=0), options=options) as agent:
        seen, _ = await play(agent)
    return events.to_json(seen[-1]), runs


@pytest.fixture(params=["hosted", "library"])
def turn(request, hosted, up):
    async def turn(name, *replies):
        up.script(*replies, streamed(streams.BY_NAME[dialect_of(name)].stream(text=AFTERWARDS)))
        return hosted(name) if request.param == "hosted" else await in_library(up.url, name)

    return turn


@pytest.mark.parametrize("case", agent_cases())
@pytest.mark.slow
async def test_a_case(turn, up, case):
    framing = "raw" if case.get("raw") else "chunked"
    reply = Reply(case["chunks"], case["status"], case["headers"], case["ending"], framing)
    last, runs = await turn(case["dialect"], reply)
    expected = case["expect"]["agent"]
    assert runs == expected.get("runs", [])
    assert len(up.requests) == 1 + bool(runs)
    if expected.get("fails"):
        assert (last["type"], last["outcome"]) == ("error", case["expect"]["outcome"])
    else:
        assert (last["type"], last.get("outcome")) == ("done", "completed"), last
        assert last["text"] == (AFTERWARDS if runs else expected["text"])


@pytest.mark.parametrize("dialect", streams.DIALECTS)
async def test_a_whole_reply_serves_where_a_stream_was_asked_for(turn, dialect):
    body = json.dumps(dialect.whole(text="Hi"))
    last, _ = await turn(dialect.name, Reply([body], headers={"content-type": "application/json"}))
    assert (last["outcome"], last["text"]) == ("completed", "Hi")


async def test_events_with_no_names_serve(turn):
    frames = [f"data: {json.dumps(event)}\n\n" for event in streams.MESSAGES.stream(text="Hi")]
    last, _ = await turn(streams.MESSAGES.name, Reply(frames))
    assert (last["outcome"], last["text"]) == ("completed", "Hi")


async def test_a_call_that_comes_twice_in_a_lone_choice_runs_once(turn):
    call = {"id": "c1", "function": {"name": "refund", "arguments": '{"order": "A-17"}'}}
    twice = [call | {"index": 0}, call | {"index": 1}]
    chunk = streams.CHAT.chunk("tool_calls", index=2, tool_calls=twice)
    last, runs = await turn(streams.CHAT.name, streamed([chunk]))
    assert (last["text"], runs) == (AFTERWARDS, ["A-17"])


@pytest.mark.parametrize("dialect", streams.DIALECTS)
async def test_an_answer_that_used_all_its_tokens_is_incomplete(turn, dialect):
    body = streams.sse(dialect.stream()).replace(b": 5}", b": %d}" % LIMIT)
    last, _ = await turn(dialect.name, Reply([body]))
    assert last["outcome"] == "incomplete"


def refund_of(order, index):
    start, *rest = streams.MESSAGES.call(json.dumps({"order": order}), index)
    start["content_block"] |= {"id": f"c{index}", "name": "refund"}
    return [start, *rest]


async def test_what_came_before_a_fallback_block_is_neither_run_nor_sent_back(turn, up):
    claude = streams.MESSAGES
    blocks = [
        *claude.block({"type": "thinking", "thinking": "Hm", "signature": "s"}),
        *claude.text("First, ", 1),
        *claude.call(index=2, kind="server_tool_use"),
        *refund_of("A-17", 3),
        *claude.block(FALLBACK, index=4),
        *refund_of("B-22", 5),
    ]
    last, runs = await turn(claude.name, streamed(claude.around(*blocks, reason="tool_use")))
    assert (last["text"], runs) == (AFTERWARDS, ["B-22"])
    sent_back = up.requests[1].json()["messages"][1]["content"]
    assert [block["type"] for block in sent_back] == ["text", "fallback", "tool_use"]


def paused(part, token):
    return streamed([with_token(streams.GEMINI.chunk(part, finish="CONTINUATION"), token)])


async def test_gemini_goes_on_from_its_token(turn, up):
    halves = paused({"text": "Ye"}, "t1"), paused({"text": "s. "}, "t2")
    last, _ = await turn(streams.GEMINI.name, *halves)
    assert (last["outcome"], last["text"]) == ("completed", f"Yes. {AFTERWARDS}")
    first, *later = (request.json() for request in up.requests)
    assert later == [first | {"continuationToken": token} for token in ("t1", "t2")]


async def test_a_call_before_a_pause_runs_once_the_answer_is_whole(turn, up):
    call = {"functionCall": {"name": "refund", "args": {"order": "A-17"}}}
    ending = streamed([streams.GEMINI.chunk(finish="STOP")])
    last, runs = await turn(streams.GEMINI.name, paused(call, "t"), ending)
    assert (last["text"], runs) == (AFTERWARDS, ["A-17"])
    assert b"continuationToken" not in up.requests[2].body


MENTION = streams.CHAT.stream(text="It writes <tool_call> tags.")
LOOP = [streams.CHAT.chunk(content="and so on ")] * 1000


@pytest.mark.parametrize(
    ("agent", "events", "code"),
    [
        ("exacting", [b"data: null\n\n", *streams.CHAT.stream()], "invalid_event"),
        ("wary", MENTION, "leaked_tool_call"),
        ("wary", [*LOOP, streams.CHAT.chunk("stop")], "repetition"),
    ],
)
async def test_a_setting_makes_a_warning_fail_the_turn(turn, agent, events, code):
    assert (await turn(streams.CHAT.name, streamed(events)))[0]["outcome"] == "completed"
    last, _ = await turn(agent, streamed(events))
    assert (last["type"], last["outcome"]) == ("error", "invalid")
    assert code in json.dumps(last)


async def test_a_loop_that_fail_on_rejects_is_not_read_to_its_end(turn, up):
    last, _ = await turn("wary", Reply([streams.sse(LOOP)], ending="stall"))
    assert (last["type"], last["outcome"]) == ("error", "invalid")
    await eventually(up.requests[0].peer_closed.is_set)


@pytest.mark.parametrize(
    "events",
    [
        [b'data: {"choices": [{"delta": {"content": "Not \n\n', *streams.CHAT.stream()],
        streams.CHAT.stream(arguments=streams.CUT_ARGUMENTS),
    ],
)
async def test_no_setting_makes_an_agent_act_on_part_of_a_reply(turn, events):
    last, runs = await turn("lenient", streamed(events))
    assert (last["type"], last["outcome"], runs) == ("error", "invalid", [])


async def test_a_redirect_fails_an_agent_since_it_follows_none(turn, up):
    last, _ = await turn(streams.CHAT.name, Reply(status=307, headers={"location": "/v2"}))
    assert (last["type"], last["outcome"], len(up.requests)) == ("error", "error", 1)
