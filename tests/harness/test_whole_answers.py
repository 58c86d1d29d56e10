"""A program gets a whole answer or an exception, and neither has an exception's words."""

import json
import pickle

import pytest

from lastword_harness import Layer, TurnError, Workflow, WorkflowStep, create_session
from lastword_harness.testing import Say
from tests.harness.turns import ADD, adder, play, scripted

HALF = Say("Take two tablets, but never", outcome="incomplete")


async def ask(context):
    return (await context.agent.ask(context.input)).text


def with_workflow(*script, step=ask, **config):
    return scripted(*script, workflows=[Workflow("w", [WorkflowStep(step)])], **config)


@pytest.mark.parametrize(
    ("script", "outcome", "text"),
    [
        ([HALF], "incomplete", HALF.text),
        ([Say("No.", outcome="refusal")], "refusal", "No."),
        ([Say(calls=[ADD])] * 8, "incomplete", ""),
    ],
)
async def test_ask_raises_with_the_part_that_there_is(script, outcome, text):
    with pytest.raises(TurnError, match="not whole") as raised:
        await scripted(*script).ask("Go")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.outcome, error.result.text, error.session) == (
        outcome,
        text,
        error.result.session,
    )


@pytest.mark.parametrize("reply", [HALF, Say("I will add.", calls=[ADD])])
async def test_a_workflow_accepts_no_part_of_an_answer(reply):
    agent = with_workflow(reply, tools=[adder(needs_approval=True)])
    with pytest.raises(TurnError) as raised:
        await agent.run_workflow(create_session(), "w", "Go")
    assert raised.value.result.text == reply.text


async def test_a_step_may_decide_a_call_itself():
    async def decides(context):
        result = await context.agent.ask("Go")
        turn = context.agent.resume(result.session, {result.waiting[0]["id"]: True})
        return (await turn.result()).text

    tools = [adder(needs_approval=True)]
    agent = with_workflow(Say(calls=[ADD]), "3", step=decides, tools=tools)
    assert (await agent.run_workflow(create_session(), "w")).result == "3"


async def test_an_exceptions_words_are_in_no_event_and_no_session(caplog):
    def connect():
        raise ConnectionError("postgresql://shop:hunter2@db")

    agents = (
        scripted(Say(calls=[("connect", {})]), "Sorry.", tools=[connect]),
        scripted(prompt=[Layer("db", connect)]),
    )
    for agent in agents:
        seen, session = await play(agent)
        assert "ConnectionError" in str(seen)
        assert "hunter2" not in str(seen) + json.dumps(session)
    assert "hunter2" in caplog.text
