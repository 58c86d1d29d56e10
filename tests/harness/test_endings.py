"""However a turn ends, its session can go on, and nothing of it is left running."""

import asyncio
import random
import threading

import pytest

from lastword_harness import Agent, HttpModel, Tool, TurnError, create_session, events, reduce_all
from lastword_harness.testing import Say
from tests.auditor.streams import CHAT, frame
from tests.harness.turns import ADD, CUT, adder, assert_settled, of, parts, play, scripted
from tests.support.upstream import Reply, Upstream, eventually

PAY = ("pay", ADD[1])
SAYS = [
    Say("One moment", calls=[ADD], thinking="Let me see"),
    Say(calls=[ADD, ("unknown", {}), ADD]),
    Say(calls=[ADD, PAY]),
    Say("So far", calls=[ADD], outcome="incomplete"),
    Say("Half", calls=[ADD], outcome="timeout"),
    Say("Searching", outcome="paused"),
    Say("No", outcome="refusal"),
    Say("The answer"),
    CUT,
]


async def by_stop(turn, is_last):
    async for event in turn:
        if is_last(event):
            turn.stop()


async def by_stop_in_a_listener(turn, is_last):
    async def listener(event):
        if is_last(event):
            turn.stop()

    await turn.run(listener)


async def by_break(turn, is_last):
    async for event in turn:
        if is_last(event):
            break


async def by_closing(turn, is_last):
    async with turn:
        await by_break(turn, is_last)


async def by_cancelling(turn, is_last):
    async def read():
        async for event in turn:
            if is_last(event):
                task.cancel()

    task = asyncio.create_task(read())
    await asyncio.wait([task])


async def by_cancelling_a_busy_reader(turn, is_last):
    async def read():
        async for event in turn:
            if is_last(event):
                task.cancel()
                await asyncio.sleep(0)

    task = asyncio.create_task(read())
    await asyncio.wait([task])


async def by_stop_and_break(turn, is_last):
    async for event in turn:
        if is_last(event):
            turn.stop()
            break


STOPS = [by_stop, by_stop_in_a_listener]
AT_ONCE = [*STOPS, by_break, by_stop_and_break, by_closing, by_cancelling_a_busy_reader]
WAYS = [*AT_ONCE, by_cancelling]  # that reader has already asked for the next event


async def no_task_is_left():
    for _ in range(100):
        if len(asyncio.all_tasks()) == 1:
            return
        await asyncio.sleep(0)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("leave", WAYS)
@pytest.mark.parametrize("seed", range(12))
async def test_leaving_any_turn_at_any_event(leave, seed):
    rng = random.Random(seed)
    script = rng.choices(SAYS, [4, 4, 1, 1, 1, 1, 1, 1, 2], k=6)
    limits = {
        "max_tool_rounds": rng.randint(1, 4),
        "max_turn_tokens": rng.choice([None, 4]),
        "retries": rng.randint(0, 1),
    }

    def agent(runs):
        tools = [adder(runs), adder(runs, "pay", needs_approval=True)]
        return scripted(*script, tools=tools, limits=limits)

    whole, _ = await play(agent([]))
    for last in range(1, len(whole) + 1):
        runs, seen = [], []

        def is_last(event, seen=seen, last=last):
            seen.append(event)
            return len(seen) == last

        turn = agent(runs).send(create_session("s"), "Go")
        await leave(turn, is_last)
        await no_task_is_left()
        session = turn.session
        if getattr(seen[-1], "stop_reason", None) != "approval_required" and "pending" in session:
            assert leave is by_cancelling and whole[-1].stop_reason == "approval_required"
        if "pending" not in session:
            assert_settled(session)
        shown = [use.id for use in of(seen, events.ToolUse)]
        assert len(set(runs)) == len(runs) and set(runs) <= set(shown)
        if leave in STOPS:
            assert of(seen, events.Done | events.Error) == seen[-1:]
            assert reduce_all(create_session("s"), seen) == session
            assert {result.id for result in of(seen, events.ToolResult)} <= set(shown)
        follow_up = await scripted("Next").ask("Go on", session=session)
        assert_settled(follow_up.session)


@pytest.mark.parametrize("leave", AT_ONCE)
async def test_no_tool_starts_once_the_turn_is_left(leave):
    runs = []
    turn = scripted(Say(calls=[ADD]), "3", tools=[adder(runs)]).send(create_session(), "Go")
    await leave(turn, lambda event: event == events.Progress("tool"))
    await no_task_is_left()
    assert runs == []


@pytest.mark.parametrize("leave", WAYS)
async def test_a_running_tool_is_cancelled_and_a_finished_one_keeps_its_result(leave):
    cancelled = []

    async def hang(given, context):
        for _ in range(10):
            await asyncio.sleep(0)
        context.surface("page", "Still here")
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    agent = scripted(Say(calls=[("hang", {}), ADD]), tools=[Tool("hang", {}, hang), adder()])
    turn = agent.send(create_session(), "Go")
    await leave(turn, lambda event: event.type == "surface")
    await no_task_is_left()
    lost, kept = parts(turn.session["messages"][-1], "tool_result")
    assert cancelled and lost["isError"] and kept["content"] == "3"


@pytest.mark.parametrize("leave", WAYS)
async def test_the_providers_connection_is_closed(leave):
    with Upstream() as upstream:
        upstream.script(Reply([frame(CHAT.chunk(content="Half")), threading.Event()]))
        async with Agent(HttpModel("m", base_url=upstream.url)) as agent:
            turn = agent.send(create_session(), "Go")
            await leave(turn, lambda event: event.type == "text")
            await eventually(upstream.requests[0].peer_closed.is_set)
            await no_task_is_left()
    assert turn.session["messages"] == [{"role": "user", "content": "Go", "stopped": True}]
    assert_settled(turn.session)


async def test_a_stop_gives_its_reason_and_the_first_one_stands():
    agent = scripted("Hi")
    turn = agent.send(create_session(), "Go")
    turn.stop("enough")
    turn.stop("again")
    with pytest.raises(TurnError, match="enough") as raised:
        await turn.result()
    assert (raised.value.outcome, agent.model.calls) == ("cancelled", [])


async def test_a_stop_after_the_end_changes_nothing():
    turn = scripted("Hi").send(create_session(), "Go")
    result = await turn.result()
    turn.stop()
    assert await turn.result() == result


async def test_a_listener_that_raises_ends_the_turn_before_the_tool():
    runs, seen = [], []

    async def listener(event):
        if event.type == "tool_use":
            raise OSError("the disk is full")
        seen.append(event)

    turn = scripted(Say(calls=[ADD]), tools=[adder(runs)]).send(create_session(), "Go")
    await turn.run(listener)
    assert (seen[-1].message, runs) == ("OSError", [])
    assert_settled(turn.session)
