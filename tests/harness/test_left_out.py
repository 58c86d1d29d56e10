"""What a request lacks of its session, why, and who is told."""

import subprocess
import sys

import pytest

from lastword_harness import Agent, HttpModel, Limits, ModelOptions, tool
from tests.e2e.hosted import calls, fails, says
from tests.harness.test_files import PNG
from tests.harness.test_long_sessions import chat, clerk
from tests.harness.turns import play, scripted
from tests.support.upstream import Upstream

TOLD = "Earlier parts of this conversation are left out"
TRACEBACK = 'Traceback: File "vision/image.py", line 3'


@pytest.fixture
def up():
    with Upstream() as upstream:
        yield upstream


def session_of(tokens):
    said = [{"role": role, "content": "abc" * 492} for role in ("user", "assistant")]
    return {"id": "s", "messages": said * (tokens // 1000)}


def agent_at(up, name="m", profile=None, limits=None, **config):
    model = HttpModel(name, base_url=up.url, profile=profile)
    return Agent(model, limits=Limits(retry_backoff=0, **limits or {}), **config)


OPENAI = {"like_host": "api.openai.com"}


@pytest.mark.parametrize(
    ("name", "config", "most"),
    [
        ("gpt-4", {"profile": OPENAI}, 6144),
        ("gpt-4", {"profile": OPENAI, "options": ModelOptions(max_tokens=4096)}, 4096),
        ("gpt-5", {"profile": OPENAI}, 300_000),
        ("gpt-5", {"profile": OPENAI, "limits": {"context_tokens": 20_000}}, 20_000),
        ("m", {"profile": {"context_window": 4000}}, 3000),
        ("gpt-4", {}, 128_000),  # at a server of one's own
    ],
)
async def test_the_history_is_fitted_to_the_models_window(up, name, config, most):
    up.script(says("Hi."))
    async with agent_at(up, name, summarise=False, **config) as agent:
        await agent.ask("Go", session=session_of(350_000))
    assert most // 2 < 500 * len(up.requests[0].json()["messages"]) <= most + 500


def test_a_short_session_loads_no_price_list(up):
    up.script(says("Hi."))
    code = (
        "import sys; from lastword_harness import *; "
        f"Agent(HttpModel('gpt-4', base_url='{up.url}')).ask_sync('Go'); "
        "assert 'genai_prices' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_session_that_just_fits_is_sent_whole():
    agent = scripted("Hi.", tools=[], limits={"context_tokens": 10_100})
    result = await agent.ask("Go", session=session_of(10_000))
    assert (len(agent.model.calls[0].messages), result.left_out) == (21, None)


@pytest.mark.parametrize(
    ("config", "outcome", "is_covered"),
    [
        ({}, "completed", True),
        ({}, "transport_closed", False),
        ({"summarise": False}, "completed", False),
        ({"summarise": False, "trim": lambda messages, budget: messages[-3:]}, "completed", False),
    ],
)
async def test_the_model_and_the_caller_hear_of_dropped_turns(config, outcome, is_covered):
    agent, sent = clerk(**config), []
    reply, agent.model.summary_outcome = agent.model.reply, outcome
    agent.model.reply = lambda request, on_delta: sent.append(request) or reply(request, on_delta)
    seen, _ = await chat(agent, 20)
    opening, *view = sent[-1].messages
    dropped = 41 - len(view)
    assert seen[-1].left_out == {"messages": dropped, "summarised": dropped * is_covered}
    assert (TOLD in opening["content"]) != is_covered


async def test_the_note_stays_the_same_so_that_a_cache_can_hold():
    agent = scripted("1", "2", summarise=False, limits={"context_tokens": 5000})
    for tokens in (20_000, 30_000):
        await agent.ask("Go", session=session_of(tokens))
    first, second = (call.messages[0] for call in agent.model.calls)
    assert first == second and TOLD in first["content"]


async def test_a_prompt_that_leaves_no_room_is_not_summarised_into_nothing():
    agent = scripted("Hi.", prompt="x" * 6000, limits={"context_tokens": 1000})
    result = await agent.ask("Go", session=session_of(2000))
    assert (result.left_out, "memory" in result.session) == (
        {"messages": 4, "summarised": 0},
        False,
    )


async def test_the_caller_hears_of_a_file_that_the_profile_rules_out(up):
    up.script(calls("draw"), says("I can't see it."))
    tools = [tool(lambda label: PNG, name="draw")]
    async with agent_at(up, profile={"files": []}, tools=tools) as agent:
        assert (await agent.ask("Go")).left_out == {"files": ["image"]}


@pytest.mark.parametrize(
    ("status", "words", "is_left_out", "stays_out"),
    [
        (503, TRACEBACK, False, False),
        (500, TRACEBACK, False, False),
        (400, 'Oops: File "a.py", line 3', False, False),
        (401, "No key file", False, False),
        (500, "image input is not supported - hint: provide the mmproj", True, False),
        (400, "This model does not support images.", True, True),
        (404, "No endpoints found that support image input", True, True),
    ],
)
async def test_only_a_refusal_leaves_a_file_out(up, status, words, is_left_out, stays_out):
    up.script(says("Seen."))
    async with agent_at(up) as agent:
        _, session = await play(agent, files=[PNG])
        up.script(lambda r: fails(status, words) if b"image_url" in r.body else says("Blind."))
        seen, session = await play(agent, "Go on.", session)
        assert seen[-1].outcome == ("completed" if is_left_out else "error")
        assert not is_left_out or seen[-1].left_out == {"files": ["image"]}
        up.script(says("Hi."))
        seen, _ = await play(agent, "Again.", session)
    assert (b"image_url" not in up.requests[-1].body) == bool(seen[-1].left_out) == stays_out


@pytest.mark.parametrize(("status", "is_kept"), [(400, True), (503, False)])
async def test_an_outage_teaches_no_limit_and_leaves_no_summary(up, status, is_kept):
    up.script(fails(status, "the maximum context length was passed"), says("Hi."))
    async with agent_at(up) as agent:
        result = await agent.ask("Go", session=session_of(8000))
    assert (result.left_out["summarised"] > 0, "memory" in result.session) == (True, is_kept)


async def test_an_outage_does_not_turn_reasoning_summaries_off(up):
    up.script(fails(503, "Your organization must be verified to generate reasoning summaries."))
    model = HttpModel("gpt-5", base_url=up.url, dialect="openai-responses")
    async with Agent(model, options=ModelOptions(thinking=True), limits=Limits(retries=0)) as agent:
        await play(agent)
        await play(agent)
    assert ["summary" in r.json()["reasoning"] for r in up.requests] == [True, True]
