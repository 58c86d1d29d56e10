import json
import subprocess
import sys

import pytest

from lastword_harness import HarnessError, Tool, create_session, events, reduce_all
from lastword_harness.sessions.open_rounds import MAX_DEFERRED
from lastword_harness.testing import Say
from tests.harness.turns import (
    ADD,
    adder,
    assert_settled,
    follow,
    of,
    parts,
    play,
    roles,
    scripted,
    through_json,
)
from tests.support.programs import ROOT

PAY = ("pay", ADD[1])
FIRST, SECOND, THIRD = "call_1_1", "call_1_2", "call_1_3"


@pytest.fixture
def runs():
    return []


@pytest.fixture
def bank(runs):
    tools = [adder(runs), adder(runs, "pay", needs_approval=True), Tool("browser", {}, None)]
    return lambda *script, **config: scripted(*script, tools=tools, **config)


async def resume(agent, session, *approvals, **options):
    return await follow(agent.resume(through_json(session), *approvals, **options), session)


def results(session):
    found = [part for message in session["messages"] for part in parts(message, "tool_result")]
    return [(part["content"], part.get("isError", False)) for part in found]


async def test_a_turn_waits_and_goes_on_when_every_decision_is_in(bank, runs):
    agent = bank(Say(calls=[PAY, ADD, PAY]), "Paid")
    seen, session = await play(agent)
    assert [request.id for request in of(seen, events.ApprovalRequest)] == [FIRST, THIRD]
    assert (seen[-1].stop_reason, runs) == ("approval_required", [SECOND])

    seen, session = await resume(agent, session, {THIRD: True})
    assert (seen[-1].stop_reason, len(agent.model.calls)) == ("approval_required", 1)
    with pytest.raises(HarnessError, match="waiting for approval"):
        agent.resume(session, {THIRD: True})

    seen, session = await resume(agent, session, {FIRST: True})
    assert (seen[-1].text, runs) == ("Paid", [SECOND, THIRD, FIRST])
    assert results(session) == [("3", False)] * 3
    assert_settled(session)


async def test_another_process_resumes(bank, runs):
    result = await bank(Say(calls=[PAY])).ask("Go")
    assert [call["id"] for call in result.waiting] == [FIRST]
    program = """
import asyncio, json, sys
from lastword_harness import load_session
from tests.harness.turns import adder, scripted
agent = scripted("Paid", tools=[adder(name="pay", needs_approval=True)])
turn = agent.resume(load_session(sys.stdin.read()), {"call_1_1": True})
print(json.dumps(asyncio.run(turn.result()).session))
"""
    stored = json.dumps(result.session).encode()
    output = subprocess.check_output([sys.executable, "-c", program], input=stored, cwd=ROOT)
    session = json.loads(output)
    assert (results(session), runs) == ([("3", False)], [])
    assert session["messages"][-1]["content"] == "Paid"


@pytest.mark.parametrize("said", [False, "Too much.", "true", 1, None])
async def test_only_true_approves(bank, runs, said):
    agent = bank(Say(calls=[PAY]), "Fine")
    _, session = await play(agent)
    _, session = await resume(agent, session, {FIRST: said})
    reason = said if isinstance(said, str) else ""
    assert (results(session), runs) == (
        [(f"The user denied this call. {reason}".strip(), True)],
        [],
    )


async def test_a_new_message_withdraws_the_call(bank, runs):
    agent = bank(Say(calls=[PAY]), "Fine")
    _, session = await play(agent)
    seen, session = await play(agent, "Never mind", session)
    assert [event.type for event in seen[:2]] == ["tool_result", "message"]
    assert roles(session["messages"]) == ["user", "assistant", "tool", "user", "assistant"]
    assert results(session)[0][0].startswith("Not run") and not runs
    with pytest.raises(HarnessError, match="waiting for approval"):
        agent.resume(session, {FIRST: True})


async def test_a_client_message_that_runs_no_turn_leaves_the_call_waiting(bank):
    agent = bank(Say(calls=[PAY]))
    _, session = await play(agent)
    turn = agent.send_client_message(session, {"kind": "ack", "actionId": "a"})
    assert [event async for event in turn] == []
    assert turn.session == session


async def test_a_call_that_was_running_when_its_process_died_is_never_run_again(bank, runs):
    agent = bank(Say(calls=[PAY, PAY]), "Paid")
    _, session = await play(agent)
    session = reduce_all(session, [events.Approval(FIRST, True)])
    with pytest.raises(HarnessError, match="waiting for approval"):
        agent.resume(session, {FIRST: True})
    _, session = await resume(agent, session, {SECOND: True})
    assert runs == [SECOND]
    assert "may or may not have run" in results(session)[0][0]


async def test_the_gate_and_the_schema_come_before_a_person_and_the_gate_after_too(bank, runs):
    verdicts = [False, True, False]
    agent = bank(Say(calls=[PAY, ("pay", {}), PAY]), "No", on_tool_call=lambda *_: verdicts.pop(0))
    seen, session = await play(agent)
    assert [request.id for request in of(seen, events.ApprovalRequest)] == [THIRD]
    _, session = await resume(agent, session, {THIRD: True})
    assert [failed for _, failed in results(session)] == [True] * 3 and not runs


async def test_approval_can_depend_on_the_input(runs):
    tool = adder(runs, needs_approval=lambda given: given["a"] > 100)
    agent = scripted(Say(calls=[ADD, ("add", {"a": 101, "b": 0})]), tools=[tool])
    assert [call["id"] for call in (await agent.ask("Go")).waiting] == [SECOND]
    assert runs == [FIRST]


async def test_the_round_limit_counts_across_approvals(bank):
    agent = bank(Say(calls=[ADD]), Say(calls=[PAY]), limits={"max_tool_rounds": 2})
    _, session = await play(agent)
    seen, _ = await resume(agent, session, {"call_2_1": True})
    assert seen[-1].stop_reason == "max_tool_rounds"


async def test_the_caller_runs_a_tool_that_has_no_function(bank):
    agent = bank(Say(calls=[("browser", {})] * 2), "Seen")
    seen, session = await play(agent)
    assert (seen[-1].type, seen[-1].outcome) == ("done", "tool_use")
    _, session = await resume(agent, session, results={SECOND: KeyError("gone")})
    seen, session = await resume(agent, session, results={FIRST: {"width": 5}})
    assert results(session) == [('{"width":5}', False), ("'gone'", True)]
    assert seen[-1].text == "Seen"


async def test_a_result_cannot_stand_in_for_an_approval(bank):
    agent = bank(Say(calls=[PAY, ("browser", {})]))
    _, session = await play(agent)
    with pytest.raises(HarnessError, match="waiting for a result"):
        agent.resume(session, results={FIRST: "Paid"})
    with pytest.raises(HarnessError, match="waiting for approval"):
        agent.resume(session, {SECOND: True})
    with pytest.raises(HarnessError, match="needs an approval or a result"):
        agent.resume(session)


async def test_neither_the_gate_nor_the_rule_can_change_what_is_approved():
    tool = adder(needs_approval=lambda given: given.update(a=100) or True)
    gate = lambda call, context: call.input.update(b=100)  # noqa: E731
    agent = scripted(Say(calls=[ADD]), "Three.", tools=[tool], on_tool_call=gate)
    _, session = await play(agent)
    _, session = await resume(agent, session, {FIRST: True})
    assert results(session) == [("3", False)]


async def test_a_call_that_a_stop_comes_before_was_not_run(bank, runs):
    turn = bank(Say(calls=[ADD])).send(create_session(), "Go")
    async for event in turn:
        if event.type == "tool_use":
            turn.stop()
    assert (parts(turn.session["messages"][-1], "tool_result")[0]["status"], runs) == (
        "not_run",
        [],
    )


async def test_a_deferred_call_is_decided_beside_a_round_that_waits(runs):
    reserved = adder(runs, needs_approval=True, approvers={"role": "staff"})
    tools = [reserved, adder(runs, "pay", needs_approval=True)]
    agent = scripted(Say(calls=[ADD, PAY]), Say(calls=[PAY]), "Both done.", tools=tools)
    _, session = await play(agent)
    _, session = await play(agent, "And again", session)
    with pytest.raises(HarnessError, match="waiting for approval"):
        agent.resume(session, {SECOND: True})  # the user was asked, and wrote something else
    seen, session = await resume(agent, session, {FIRST: True}, inputs={FIRST: {"a": 5, "b": 5}})
    assert (seen[-1].stop_reason, results(session)[0]) == ("approval_required", ("10", False))
    seen, session = await resume(agent, session, {"call_2_1": True})
    assert (seen[-1].text, runs) == ("Both done.", [FIRST, "call_2_1"])
    assert_settled(session)


async def test_only_so_many_rounds_wait():
    tools = [adder(needs_approval=True, approvers={"role": "staff"})]
    agent, session = (
        scripted(*[Say(calls=[ADD])] * (MAX_DEFERRED + 2), tools=tools),
        create_session(),
    )
    for _ in range(MAX_DEFERRED + 2):
        session = (await agent.ask("Go", session=session)).session
    assert (len(session["deferred"]), results(session)[-1][1]) == (MAX_DEFERRED, True)
