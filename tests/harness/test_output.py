import json
from dataclasses import dataclass
from datetime import date
from types import MappingProxyType
from typing import Literal

import pydantic
import pytest

from lastword_harness import Tool, TurnError, events
from lastword_harness.testing import Say
from tests.harness.turns import ADD, CUT, adder, assert_settled, of, play, scripted


class Trip(pydantic.BaseModel):
    city: str
    day: date


class Tree(pydantic.BaseModel):
    branches: list["Tree"]


@dataclass
class Point:
    x: int


GIVEN = {"city": "Oslo", "day": "2030-01-02"}
TRIP = Trip(**GIVEN)


def gives(given, *others):
    return Say(calls=[*others, ("final_result", given)])


@pytest.mark.parametrize(
    ("wanted", "given", "value"),
    [
        (Trip, GIVEN, TRIP),
        (Point, {"x": 1}, Point(1)),
        (list[Trip], {"value": [GIVEN]}, [TRIP]),
        (Tree, {"value": {"branches": [{"branches": []}]}}, Tree(branches=[Tree(branches=[])])),
        (Trip | Point, {"value": {"x": 1}}, Point(1)),
        (bool, {"value": False}, False),
        (int | None, {"value": None}, None),
        (Literal["yes", "no"], {"value": "no"}, "no"),
        ({"type": "object", "required": ["x"]}, {"x": 1}, {"x": 1}),
        (MappingProxyType({"type": "array"}), {"value": []}, []),
    ],
)
async def test_a_typed_result(wanted, given, value):
    agent = scripted(gives(given))
    result = await agent.ask("Go", output=wanted)
    assert (result.output, result.outcome) == (value, "completed")
    assert json.loads(result.text) == given.get("value", given)
    assert agent.model.calls[0].tools[-1].input_schema["type"] == "object"
    assert result.session["messages"][-1] == {"role": "assistant", "content": result.text}
    assert_settled(result.session)


async def test_it_works_with_tools_and_is_no_business_of_the_gate():
    gated = []
    agent = scripted(
        Say(calls=[ADD]), gives(GIVEN), on_tool_call=lambda use, _: gated.append(use.name)
    )
    seen, _ = await play(agent, output=Trip)
    assert (seen[-1].output, gated) == (GIVEN, ["add"])


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (gives({"city": "Oslo"}), "'day' is a required property"),
        (gives(GIVEN | {"day": "soon"}), "valid date"),
        (Say("Oslo, I think."), "final_result"),
        (Say('{"city": "Oslo"}'), "'day' is a required property"),
        (Say('{"city": "Oslo", "day": "soon"}'), "valid date"),
        (Say(""), "final_result"),
    ],
)
async def test_a_bad_result_is_sent_back_a_bounded_number_of_times(bad, words):
    agent = scripted(bad, bad, gives(GIVEN), limits={"max_tool_rounds": 1})
    assert (await agent.ask("Go", output=Trip)).output == TRIP
    assert words in str(agent.model.calls[1].messages[-1]["content"])

    agent = scripted(bad, bad, bad, gives(GIVEN))
    seen, session = await play(agent, output=Trip)
    assert (seen[-1].type, seen[-1].outcome, len(agent.model.calls)) == ("error", "invalid", 3)
    assert_settled(session)


@pytest.mark.parametrize("text", ["[1]", '{"value": [1]}', "```json\n[1]\n```", "```\n[1]```\n"])
async def test_json_that_is_written_out_is_accepted(text):
    assert (await scripted(text).ask("Go", output=list[int])).output == [1]


@pytest.mark.parametrize("text", ["NaN", "1e999", "[" * 100_000], ids=len)
async def test_what_is_not_json_is_not_a_result(text):
    with pytest.raises(TurnError, match="no valid result"):
        await scripted(text, limits={"max_corrections": 0}).ask("Go", output=float)


@pytest.mark.parametrize("outcome", ["incomplete", "refusal"])
async def test_no_result_comes_from_an_unfinished_reply(outcome):
    say = Say("12", calls=[("final_result", {"value": 12})], outcome=outcome)
    with pytest.raises(TurnError) as raised:
        await scripted(say).ask("Go", output=int)
    result = raised.value.result
    assert (result.outcome, result.text, result.output) == (outcome, "12", None)


async def test_no_result_comes_from_a_broken_round():
    broken = Say(calls=[("final_result", {"value": 12})], outcome=CUT.outcome)
    assert (await scripted(broken, gives({"value": 123})).ask("Go", output=int)).output == 123


async def test_a_result_waits_for_an_approval_of_the_same_round():
    agent = scripted(gives(GIVEN, ADD), gives(GIVEN), tools=[adder(needs_approval=True)])
    result = await agent.ask("Go", output=Trip)
    assert (result.stop_reason, result.output) == ("approval_required", None)
    turn = agent.resume(result.session, {"call_1_1": True}, output=Trip)
    assert (await turn.result()).output == TRIP


async def test_the_name_is_taken_only_when_a_result_is_asked_for():
    agent = scripted(gives({}), "Hi", tools=[Tool("final_result", {}, lambda *_: "Mine")])
    seen, _ = await play(agent)
    assert of(seen, events.ToolResult)[0].output == "Mine"
    with pytest.raises(TurnError, match="two tools are called 'final_result'"):
        await agent.ask("Go", output=int)
