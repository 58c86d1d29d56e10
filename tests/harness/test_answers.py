"""Replies that say nothing, or that write a call as text."""

import pytest

from lastword_harness import (
    Agent,
    Failure,
    File,
    HttpModel,
    Limits,
    Model,
    Reply,
    ToolContext,
    tool,
)
from lastword_harness.testing import Say
from tests.e2e.hosted import calls, says
from tests.harness.turns import play, scripted
from tests.support.upstream import Upstream

LEAK = '<tool_call>{"name": "refund", "arguments": {"label": "a"}}</tool_call>'


def refund(label: str) -> str:
    return "refunded"


@pytest.fixture
def up():
    with Upstream() as upstream:
        yield upstream


async def ending(up, *script, tools=(refund,), **settings):
    up.script(*script)
    model = HttpModel("m", base_url=up.url, **settings)
    async with Agent(model, tools=tools, limits=Limits(retry_backoff=0)) as agent:
        return (await play(agent))[0][-1]


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n",
        LEAK,
        f"{LEAK} It is refunded.",
        "<function=refund> Done.",
        '[TOOL_CALLS][{"name": "made_up"}]',
    ],
)
async def test_what_is_no_answer_is_tried_again_and_then_fails(up, text):
    assert (await ending(up, says(text), says("Hi."))).text == "Hi."
    last = await ending(up, says(text))
    assert (last.type, last.outcome, len(up.requests)) == ("error", "invalid", 2 + 3)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (f"Like this:\n```\n{LEAK}\n```", {}),
        ("Hermes puts a call such as refund between <tool_call> and </tool_call> tags.", {}),
        (LEAK, {"tools": ()}),
        (LEAK, {"tolerate": ["leaked_tool_call"]}),
        ("", {"tolerate": ["empty_answer"]}),
    ],
)
async def test_quoted_markup_and_what_is_tolerated_stand(up, text, settings):
    last = await ending(up, says(text), **settings)
    assert (last.outcome, last.text, len(up.requests)) == ("completed", text, 1)


@pytest.mark.parametrize(("then", "outcome"), [("", "invalid"), ("It is refunded.", "completed")])
async def test_silence_after_a_tool_is_no_answer(up, then, outcome):
    assert (await ending(up, calls("refund"), says(""), says(then))).outcome == outcome


@pytest.mark.parametrize(("shows", "outcome"), [("a form", "completed"), ("a file", "invalid")])
async def test_silence_stands_only_after_a_form(up, shows, outcome):
    def refund(label: str, context: ToolContext):
        return File(b"a,b") if shows == "a file" else context.surface("s", "{}")

    last = await ending(up, calls("refund"), says(""), tools=[tool(refund)])
    assert last.outcome == outcome


async def test_a_paused_reply_may_be_empty_or_have_said_it_all():
    script = Say(outcome="paused"), Say("Found.", outcome="paused"), "", ""
    assert (await play(scripted(*script)))[0][-1].outcome == "completed"


@pytest.mark.parametrize("outcome", ["invalid", "incomplete", "refusal"])
async def test_an_empty_regeneration_by_any_model_goes_back_to_the_good_answer(outcome):
    agent = scripted("Good.", *[Say(outcome=None if outcome == "invalid" else outcome)] * 3)
    _, session = await play(agent, message_id="m")
    seen, session = await play(agent, session=session, message_id="m", replaces="m")
    assert (seen[-1].outcome, session["messages"][-1]["content"]) == (outcome, "Good.")


async def test_no_field_of_a_failure_gets_a_model_tries_beyond_its_retries():
    class Stubborn(Model):
        tries = 0

        async def reply(self, request, on_delta):
            self.tries += 1
            failure = Failure("no")
            for name in Failure.__slots__[1:] if self.tries < 100 else ():
                object.__setattr__(failure, name, name != "too_long")
            return Reply(outcome="error", failure=failure)

    agent = Agent(Stubborn(), limits=Limits(retries=0))
    await play(agent)
    assert agent.model.tries == 1
