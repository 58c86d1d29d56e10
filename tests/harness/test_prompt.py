import asyncio
import itertools

import pytest

from lastword_harness import HarnessError, Layer
from lastword_harness.testing import Say
from tests.harness.turns import ADD, assert_settled, play, scripted


async def blocks(prompt, **options):
    agent = scripted("Hi", prompt=prompt)
    await play(agent, **options)
    return [(block.text, block.ends_cache) for block in agent.model.calls[0].system]


async def test_static_layers_come_first_and_the_last_cached_one_has_the_mark():
    prompt = [Layer("now", lambda: "D"), Layer("a", "A", True), Layer("b", "B", True), "C"]
    assert await blocks(prompt) == [("A", False), ("B", True), ("C", False), ("D", False)]


@pytest.mark.parametrize("at", range(4))
@pytest.mark.parametrize(
    "empty", [Layer("e", ""), Layer("e", " \n", cache=True), Layer("e", lambda: None)]
)
async def test_an_empty_layer_vanishes_without_shifting_the_mark(at, empty):
    prompt = [Layer("a", "A"), Layer("b", "B", cache=True), Layer("c", "C")]
    prompt.insert(at, empty)
    assert await blocks(prompt) == [("A", False), ("B", True), ("C", False)]


async def test_a_prompt_may_be_one_string_or_nothing():
    assert await blocks("A") == [("A", False)]
    assert await blocks("") == []


async def test_a_computed_layer_gets_the_turns_context():
    async def who(turn):
        return f"{turn.data} in {turn.session_id}"

    assert await blocks([Layer("who", who)], context="Ada") == [("Ada in s", False)]


async def test_a_layer_is_computed_once_for_each_turn():
    count = itertools.count()
    agent = scripted(Say(calls=[ADD]), "3", "Hi", prompt=["A", Layer("n", lambda: next(count))])
    await play(agent)
    await play(agent)
    assert [call.system_text for call in agent.model.calls] == ["A\n\n0", "A\n\n0", "A\n\n1"]


async def test_a_layer_that_raises_ends_the_turn_and_the_other_layers():
    ended = asyncio.Event()

    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    agent = scripted(prompt=[Layer("slow", slow), Layer("bad", lambda: 1 / 0)])
    seen, session = await play(agent)
    assert "ZeroDivisionError" in seen[-1].message
    assert session["messages"] == [{"role": "user", "content": "Go"}]
    assert_settled(session)
    await asyncio.wait_for(ended.wait(), 10)


def test_misuse():
    with pytest.raises(HarnessError, match="can't be cached"):
        Layer("now", lambda: "", cache=True)
    with pytest.raises(HarnessError, match="string or a function"):
        Layer("five", 5)
    with pytest.raises(HarnessError, match="two prompt layers"):
        scripted(prompt=[Layer("a", "A"), Layer("a", "B")])
