"""A workflow as a turn: its steps' agents can wait for approvals."""

import asyncio
import itertools
import json

import pytest

from lastword_harness import TurnError, Workflow, WorkflowStep, create_session, events, load_session
from lastword_harness.testing import Say
from tests.harness.turns import ADD, adder, assert_settled, follow, hanging_tool, of, scripted

ADDING = Say(calls=[ADD])


def hosting(*steps):
    return scripted(workflows=[Workflow("w", steps)])


async def begin(agent):
    session = create_session()
    return await follow(agent.send_workflow(session, "w", "Go"), session)


async def approve(agent, session, request):
    session = load_session(json.dumps(session))
    return await follow(agent.resume(session, {request.id: True}), session)


async def test_only_the_step_that_waited_runs_again():
    runs, firsts = [], []
    helper = scripted(ADDING, "Three.", tools=[adder(runs, needs_approval=True)])

    async def second(context):
        return context.previous, (await helper.ask("Add.")).text

    first = WorkflowStep(lambda: firsts.append(1) or "rejected", until=lambda result: False)
    agent = hosting(first, WorkflowStep(second))
    seen, session = await begin(agent)
    assert (seen[-1].stop_reason, runs) == ("approval_required", [])
    seen, session = await approve(agent, session, *of(seen, events.ApprovalRequest))
    assert seen[-1].output == {"result": ["rejected", "Three."], "step": "step-2", "accepted": True}
    assert (len(runs), firsts, len(helper.model.calls)) == (1, [1], 2)
    assert_settled(session)


async def test_a_turn_beside_one_that_waits_is_seen_through_and_not_repeated():
    runs = []

    async def slowly():
        await asyncio.sleep(0.05)
        runs.append("slowly")

    slow = scripted(
        Say(calls=[("slowly", {})]), Say(calls=[("final_result", {"value": 1})]), tools=[slowly]
    )
    asking = scripted(Say(calls=[ADD, ADD]), "Six.", tools=[adder(runs, needs_approval=True)])

    async def both():
        one, two = await asyncio.gather(slow.ask("One", output=int), asking.ask("Two"))
        return one.output, two.text

    agent = hosting(WorkflowStep(both))
    seen, session = await begin(agent)
    assert runs == ["slowly"]
    for request in of(seen, events.ApprovalRequest):
        seen, session = await approve(agent, session, request)
    assert (seen[-1].output["result"], len(runs)) == ([1, "Six."], 3)


async def test_a_step_that_iterates_gets_all_its_text_again():
    helper = scripted(Say("Adding. ", calls=[ADD]), "Three.", tools=[adder(needs_approval=True)])

    async def gather_text():
        turn = helper.send(create_session(), "Go")
        return "".join([event.text async for event in turn if event.type == "text"])

    agent = hosting(WorkflowStep(gather_text))
    seen, session = await begin(agent)
    seen, _ = await approve(agent, session, *of(seen, events.ApprovalRequest))
    assert seen[-1].output["result"] == "Adding. Three."


async def test_a_stop_reaches_the_steps_tool_and_the_session_says_so():
    hang, started, ended = hanging_tool()
    helper = scripted(Say(calls=[ADD]), Say(calls=[("hang", {})]), tools=[adder(), hang])
    turn = hosting(WorkflowStep(lambda: helper.ask("Go"))).send_workflow(
        session := create_session(), "w"
    )
    following = asyncio.create_task(follow(turn, session))
    await started.wait()
    turn.stop()
    seen, session = await following
    statuses = {result.name: result.status for result in of(seen, events.ToolResult)}
    assert statuses == {"add": "done", "hang": "unknown", "lastword_workflow": "unknown"}
    assert ended.is_set()


async def test_no_model_can_call_a_workflow():
    runs = []
    call = ("lastword_workflow", {"name": "w", "input": None})
    workflow = Workflow("w", [WorkflowStep(lambda: runs.append(1))])
    await scripted(Say(calls=[call]), "No.", workflows=[workflow]).ask("Go")
    assert runs == []


async def test_a_step_that_asks_something_else_gets_no_old_answer_and_runs_no_old_call():
    runs, orders = [], itertools.count()
    helper = scripted(ADDING, "Paid.", tools=[adder(runs, needs_approval=True)])
    agent = hosting(WorkflowStep(lambda: helper.ask(f"Pay order {next(orders)}.")))
    seen, session = await begin(agent)
    seen, _ = await approve(agent, session, *of(seen, events.ApprovalRequest))
    assert ("asked something else" in seen[-1].message, runs) == (True, [])


async def test_a_step_may_skip_what_it_has_done_by_now():
    runs = []
    helper = scripted(*[ADDING, "Paid."] * 3, tools=[adder(runs, needs_approval=True)])

    async def pay_the_rest():
        return [(await helper.ask(f"Pay {order}.")).text for order in range(len(runs), 3)]

    agent = hosting(WorkflowStep(pay_the_rest))
    seen, session = await begin(agent)
    while requests := of(seen, events.ApprovalRequest):
        seen, session = await approve(agent, session, *requests)
    assert (seen[-1].outcome, len(runs)) == ("completed", 3)


async def test_a_chain_of_turns_beside_one_that_waits_is_taken_up_again():
    async def slowly():
        await asyncio.sleep(0.02)

    writer = scripted(*[Say(calls=[("slowly", {})]), "Written."] * 2, tools=[slowly])
    asking = scripted(ADDING, "Three.", tools=[adder(needs_approval=True)])

    async def chain():
        return [(await writer.ask(text)).text for text in ("Draft", "Polish")]

    async def both():
        return (await asyncio.gather(asking.ask("Add"), chain()))[1]

    agent = hosting(WorkflowStep(both))
    waiting = await agent.send_workflow(create_session(), "w").result()
    result = await agent.resume(waiting.session, {waiting.waiting[0]["id"]: True}).result()
    assert result.output["result"] == ["Written."] * 2


async def test_a_steps_result_does_not_name_the_approver():
    helper = scripted(ADDING, "Three.", tools=[adder(needs_approval=True)])
    agent = hosting(WorkflowStep(lambda: helper.ask("Add")))
    waiting = await agent.send_workflow(create_session(), "w").result()
    result = await agent.resume(
        waiting.session, {waiting.waiting[0]["id"]: True}, by="u-7"
    ).result()
    assert ("Three." in str(result.output), "u-7" in str(result.output)) == (True, False)


async def test_the_model_learns_what_a_failed_workflow_had_done():
    helper = scripted(ADDING)
    agent = scripted("Yes.", workflows=[Workflow("w", [WorkflowStep(lambda: helper.ask("Add"))])])
    seen, session = await begin(agent)
    await agent.ask("Was it added?", session=session)
    assert (seen[-1].type, "add was done" in str(agent.model.calls[0].messages)) == ("error", True)


async def test_outside_a_turn_nothing_made_of_a_waiting_turns_text_is_accepted():
    helper = scripted(Say("I have paid", calls=[ADD]), tools=[adder(needs_approval=True)])

    async def wrap():
        return {"answer": (await helper.ask("Pay")).text}

    with pytest.raises(TurnError, match="still waits"):
        await hosting(WorkflowStep(wrap)).run_workflow(create_session(), "w")
