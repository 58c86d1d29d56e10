import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastword_auditor import Outcome
from lastword_harness import Agent, Tool, TurnError, trim_oldest
from lastword_harness.content.sizes import estimate
from lastword_harness.models.base import Failure, Reply
from lastword_harness.testing import Say, ScriptedModel
from tests.harness.turns import ADD, assert_paired, parts, play, roles, scripted


def history(*turns):
    """Each turn is the sizes of its tool results."""
    messages = []
    for number, sizes in enumerate(turns):
        messages.append({"role": "user", "content": f"Question {number}"})
        for at, size in enumerate(sizes):
            id = f"{number}-{at}"
            call = {"type": "tool_use", "id": id, "name": "f", "input": {}}
            result = {"type": "tool_result", "toolUseId": id, "name": "f", "content": "x" * size}
            messages.append({"role": "assistant", "content": [call]})
            messages.append({"role": "tool", "content": [result]})
        messages.append({"role": "assistant", "content": f"Answer {number}"})
    return messages


def size(messages):
    return sum(map(estimate, messages))


class Narrow(ScriptedModel):
    """A provider whose context is smaller than the agent believes."""

    refused = 0

    async def reply(self, request, on_delta):
        if size(request.messages) <= 2000:
            return await super().reply(request, on_delta)
        self.refused += 1
        return Reply(outcome=Outcome.ERROR, failure=Failure("too long", too_long=True))


TURNS = st.lists(st.lists(st.integers(0, 20_000), max_size=4), min_size=1, max_size=6)


@given(TURNS, st.integers(200, 20_000))
def test_the_default_view_fits_and_keeps_the_question_and_every_pair(turns, budget):
    messages = history(*turns)[:-1]
    before = copy.deepcopy(messages)
    view = trim_oldest(messages, budget)
    assert messages == before
    assert size(view) <= budget
    assert view == messages or size(messages) > budget
    assert view[0]["role"] == "user"
    assert {"role": "user", "content": f"Question {len(turns) - 1}"} in view
    assert_paired(view)


def test_the_views_start_stays_put_so_that_a_cache_can_hold():
    starts = {trim_oldest(history(*[[300]] * n), 10_000)[0]["content"] for n in range(100, 140)}
    assert len(starts) <= 4


async def test_the_model_gets_a_view_and_the_session_keeps_everything():
    old = history(*[[3000]] * 20)
    agent = scripted("Hi", limits={"context_tokens": 5000}, prompt="x" * 6000, summarise=False)
    _, session = await play(agent, "New", {"id": "s", "messages": old})
    _, *view = agent.model.calls[0].messages
    assert 1000 < size(view) < 3000
    assert view == session["messages"][-1 - len(view) : -1]
    assert session["messages"][:-2] == old


async def test_one_huge_turn_keeps_its_question_and_latest_round():
    big = Tool("big", {}, lambda *_: "é" * 50_000)
    agent = Agent(Narrow(*[Say(calls=[("big", {})])] * 3, "Done"), tools=[big])
    seen, session = await play(agent)
    note, *view = agent.model.calls[-1].messages
    assert "Their effects stand" in note["content"]
    assert seen[-1].left_out == {"messages": 4, "summarised": 0, "shortened": 1}
    assert (seen[-1].text, roles(view)) == ("Done", ["user", "assistant", "tool"])
    assert "Cut to fit" in parts(view[-1], "tool_result")[0]["content"]
    assert parts(session["messages"][-2], "tool_result")[0]["content"] == "é" * 50_000


async def test_a_providers_refusal_shrinks_the_view_for_the_rest_of_the_turn():
    model = Narrow(Say(calls=[ADD]), "3")
    agent = Agent(model, summarise=False)
    seen, _ = await play(agent, session={"id": "s", "messages": history(*[[900]] * 20)})
    assert (seen[-1].text, model.refused) == ("3", 2)


async def test_a_message_that_can_never_fit_fails_once_and_spoils_no_later_turn():
    model = Narrow("Hi")
    with pytest.raises(TurnError, match="too long") as raised:
        await Agent(model).ask("x" * 30_000)
    assert model.refused == 1
    assert (await Agent(model).ask("Short", session=raised.value.session)).text == "Hi"


@pytest.mark.parametrize(
    "cut", [*(slice(-n, None) for n in range(1, 9)), slice(0), slice(None, None, 2), slice(-1)]
)
async def test_a_custom_view_is_mended(cut):
    agent = scripted(
        Say(calls=[ADD]), "3", trim=lambda messages, budget: messages[cut], summarise=False
    )
    seen, _ = await play(agent, session={"id": "s", "messages": history([5, 5])})
    assert seen[-1].text == "3"
    for call in agent.model.calls:
        assert "user" in roles(call.messages)
        assert_paired(call.messages)


async def test_a_custom_trim_may_be_async_and_cannot_harm_the_session():
    async def summarise(messages, budget):
        messages[0]["content"] = "A summary"
        return messages

    agent = scripted("Hi", trim=summarise)
    _, session = await play(agent)
    assert agent.model.calls[0].messages[-1]["content"] == "A summary"
    assert session["messages"][0]["content"] == "Go"


async def test_a_trim_that_returns_nothing_is_named():
    with pytest.raises(TurnError, match="trim must return a list"):
        await scripted("Hi", trim=lambda *_: None).ask("Go")
