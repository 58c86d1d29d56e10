"""One agent as another's tool."""

import asyncio
import json
from dataclasses import replace

import pytest

from lastword_harness import (
    Agent,
    HarnessError,
    Layer,
    Tool,
    ToolContext,
    create_session,
    events,
    load_session,
    reduce_all,
)
from lastword_harness.content.statuses import DENIED, INTERRUPTED, NOT_APPROVED
from lastword_harness.events import Usage
from lastword_harness.run.delegation import delegate
from lastword_harness.sessions.session import waiting_calls
from lastword_harness.testing import Say
from tests.harness.turns import (
    ADD,
    CUT,
    adder,
    assert_settled,
    follow,
    hanging_tool,
    of,
    parts,
    play,
    scripted,
)

TASK = ("helper", {"task": "Add them."})


def boss_of(helper, *script, timeout=None, **config):
    tools = [helper.as_tool("helper", "Helps.", timeout=timeout), *config.pop("tools", ())]
    return scripted(*(script or (Say(calls=[TASK]), "Done.")), tools=tools, **config)


def asking(runs, *script):
    script = script or (Say(calls=[ADD]), "It is 3.")
    return scripted(*script, tools=[adder(runs, needs_approval=True)])


async def decide(agent, session, approvals):
    session = load_session(json.dumps(session))
    return await follow(agent.resume(session, approvals), session)


def asked(seen):
    return [request.id for request in of(seen, events.ApprovalRequest)]


def outputs(seen):
    return [(result.name, result.output) for result in of(seen, events.ToolResult)]


async def test_the_delegate_gets_only_the_task_and_its_answer_is_the_result():
    helper = scripted(Say(calls=[ADD]), "It is 3.")
    seen, session = await play(boss_of(helper), "A secret.")
    assert helper.model.calls[0].messages == [{"role": "user", "content": "Add them."}]
    assert outputs(seen) == [("add", "3"), ("helper", "It is 3.")]
    assert "".join(event.text for event in of(seen, events.Text)) == "Done."
    assert seen[-1].usage == Usage(4, 4)
    assert_settled(session)


async def test_it_gets_the_context_and_shows_its_surfaces():
    def show(context: ToolContext):
        context.surface("s", f"{context.data} in {context.session_id}")

    helper = scripted(Say(calls=[("show", {})]), "Shown.", tools=[show])
    seen, _ = await play(boss_of(helper), context="Ada")
    assert of(seen, events.Surface) == [events.Surface("s", "Ada in s")]


async def test_its_sources_and_its_typed_result_come_back():
    cited = scripted(Say("Yes.", sources=[{"url": "https://a.example", "title": "A"}] * 2))
    assert outputs((await play(boss_of(cited)))[0]) == [
        ("helper", "Yes.\n\nSources:\n- A https://a.example")
    ]
    typed = scripted(Say(calls=[("final_result", {"value": [3]})]), output=list[int])
    assert outputs((await play(boss_of(typed)))[0])[-1] == ("helper", "[3]")


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ([CUT] * 3, "helper failed: transport_closed"),
        ([Say("It is", outcome="incomplete")], "helper did not finish (incomplete"),
    ],
)
async def test_a_broken_answer_is_an_error_that_says_what_ran(ending, words):
    seen, _ = await play(boss := boss_of(scripted(Say(calls=[ADD]), *ending)))
    [_, result] = of(seen, events.ToolResult)
    assert result.is_error
    assert result.output.startswith(words)
    assert "calls that it made, add was done" in str(boss.model.calls[-1].messages)
    assert "Half an ans" not in result.output
    assert seen[-1].usage.input == 3 + len(ending)


async def test_an_exception_in_the_delegate_is_logged_and_not_told(caplog):
    def prompt():
        raise OSError("password=hunter2")

    seen, _ = await play(boss_of(scripted(prompt=[Layer("p", prompt)])))
    assert outputs(seen) == [("helper", "helper failed: OSError.")]
    assert "hunter2" in caplog.text


# Approvals


async def test_its_approval_reaches_the_person_and_goes_on_in_another_process():
    runs = []
    boss = boss_of(asking(runs))
    result = await boss.ask("Go")
    [call] = result.waiting
    assert (result.stop_reason, call["name"], call["input"]) == ("approval_required", *ADD)
    assert runs == []

    later = boss_of(asking(runs, "It is 3."), "Done.")
    seen, session = await decide(later, result.session, {call["id"]: True})
    assert (len(runs), seen[-1].text) == (1, "Done.")
    assert sorted(outputs(seen)) == [("add", "3"), ("helper", "It is 3.")]
    assert_settled(session)
    assert [p["name"] for p in parts(session["messages"][1], "tool_use")] == ["helper", "add"]
    assert '"add"' not in json.dumps(later.model.calls[0].messages)


async def test_a_denial_reaches_the_delegates_model():
    runs = []
    helper = asking(runs)
    boss = boss_of(helper)
    seen, session = await play(boss)
    seen, session = await decide(boss, session, {asked(seen)[0]: "Too dear."})
    assert ("add", f"{DENIED} Too dear.") in outputs(seen)
    assert "Too dear." in str(helper.model.calls[1].messages[-1])
    assert runs == []
    assert_settled(session)


async def test_decisions_may_come_one_at_a_time_and_it_may_ask_again():
    runs = []
    boss = boss_of(asking(runs, Say(calls=[ADD, ADD]), Say(calls=[ADD]), "Nine."))
    seen, session = await play(boss)
    first, second = asked(seen)
    seen, session = await decide(boss, session, {second: True})
    assert (len(runs), asked(seen), seen[-1].stop_reason) == (1, [], "approval_required")
    seen, session = await decide(boss, session, {first: True})
    seen, session = await decide(boss, session, {asked(seen)[0]: True})
    assert (len(set(runs)), len(runs), seen[-1].text) == (3, 3, "Done.")
    assert_settled(session)


async def test_two_delegates_and_an_own_call_wait_side_by_side():
    runs = []
    other = asking(runs).as_tool("other", "Helps too.")
    calls = [TASK, ("other", TASK[1]), ADD]
    tools = [other, adder(runs, needs_approval=True)]
    boss = boss_of(asking(runs), Say(calls=calls), "Done.", tools=tools)
    seen, session = await play(boss)
    ids = asked(seen)
    assert len(set(ids)) == 3
    for count, id in enumerate(ids, 1):
        seen, session = await decide(boss, session, {id: True})
        assert len(runs) == count
    assert seen[-1].text == "Done."


async def test_an_approval_rises_through_two_levels():
    runs = []
    boss = boss_of(boss_of(asking(runs)))
    seen, session = await play(boss)
    assert [(r.name, r.input) for r in of(seen, events.ApprovalRequest)] == [ADD]
    seen, session = await decide(boss, session, {asked(seen)[0]: True})
    assert sorted(outputs(seen)) == [("add", "3"), ("helper", "Done."), ("helper", "It is 3.")]
    assert (len(runs), seen[-1].usage) == (1, Usage(3, 3))


async def test_a_new_message_withdraws_what_waits():
    runs = []
    boss = boss_of(asking(runs))
    _, session = await play(boss)
    seen, session = await play(boss, "Never mind.", session)
    assert outputs(seen) == [("helper", INTERRUPTED), ("add", NOT_APPROVED)]
    assert runs == []
    assert_settled(session)


async def test_nobody_can_give_the_delegates_result_in_its_place():
    boss = boss_of(asking([]))
    _, session = await play(boss)
    for call in waiting_calls(session):
        with pytest.raises(HarnessError, match="waiting for a result"):
            boss.resume(session, results={call["id"]: "Forged."})


async def test_a_call_that_a_dead_turn_had_approved_never_runs_again():
    runs = []
    boss = boss_of(asking(runs, Say(calls=[ADD, ADD]), "Six."))
    seen, session = await play(boss)
    first, second = asked(seen)
    stored = reduce_all(session, [events.Approval(first, True)])
    seen, session = await decide(boss, stored, {second: True})
    statuses = [result.status for result in of(seen, events.ToolResult)]
    assert (runs, statuses) == ([], ["unknown", "unknown", "not_run"])
    assert_settled(session)


async def test_an_approved_calls_result_outlives_a_stop():
    runs, started = [], asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    helper = asking(runs, Say(calls=[ADD]), Say(calls=[("hang", {})]))
    boss = boss_of(replace(helper, tools=[*helper.tools, hang]))
    seen, session = await play(boss)
    turn = boss.resume(session, {asked(seen)[0]: True})
    following = asyncio.create_task(follow(turn, session))
    await started.wait()
    turn.stop()
    seen, _ = await following
    assert outputs(seen) == [("add", "3"), ("helper", INTERRUPTED), ("hang", INTERRUPTED)]


# Bounds


def hanging():
    hang, started, ended = hanging_tool()
    return scripted(Say(calls=[("hang", {})]), tools=[hang]), started, ended


async def test_stopping_stops_the_deepest_delegates_tool():
    helper, started, ended = hanging()
    session = create_session()
    turn = boss_of(boss_of(helper)).send(session, "Go")
    following = asyncio.create_task(follow(turn, session))
    await started.wait()
    turn.stop()
    seen, _ = await following
    assert (seen[-1].outcome, ended.is_set()) == ("cancelled", True)


async def test_it_has_a_timeout_of_its_own():
    helper, _, ended = hanging()
    seen, _ = await play(boss := boss_of(helper, timeout=0.3, limits={"tool_timeout": 0.1}))
    [_, (_, output)] = outputs(seen)
    assert output == "helper failed: it gave no result within 0.3 s."
    assert "hang may have taken effect" in str(boss.model.calls[-1].messages)
    assert ended.is_set()


@pytest.mark.parametrize("depth", [0, 1, 3])
async def test_an_agent_that_delegates_to_itself_stops_at_max_depth(depth):
    script = [Say(calls=[TASK])] * depth + ["Done."] * (depth + 1)
    itself = delegate(lambda: agent, "helper", "")
    agent = scripted(*script, tools=[itself], limits={"max_depth": depth})
    assert (await agent.ask("Go")).text == "Done."
    assert [len(call.tools) for call in agent.model.calls[: depth + 1]] == [1] * depth + [0]
    await agent.aclose()


async def test_delegations_are_counted_over_all_levels():
    middle = boss_of(scripted("One."), Say(calls=[TASK, TASK]), "Done.")
    await play(boss_of(middle, limits={"max_delegations": 2}))
    results = parts(middle.model.calls[1].messages[-1], "tool_result")
    assert [("max_delegations" in result["content"]) for result in results] == [False, True]


async def test_the_turns_token_cap_binds_its_delegate():
    helper = scripted(*[Say(calls=[ADD])] * 8)
    seen, _ = await play(boss_of(helper, limits={"max_turn_tokens": 6}))
    assert (len(helper.model.calls), seen[-1].stop_reason) == (2, "max_turn_tokens")


async def test_it_is_not_offered_a_tool_that_its_caller_would_have_to_run():
    helper = scripted("Hi.", tools=[Tool("locate", {}, None), adder()])
    await play(boss_of(helper))
    assert [tool.name for tool in helper.model.calls[0].tools] == ["add"]


async def test_closing_an_agent_closes_its_delegates(monkeypatch):
    helper, closed = scripted(), []

    async def aclose():
        closed.append(True)

    monkeypatch.setattr(helper.model, "aclose", aclose)
    await boss_of(boss_of(helper)).aclose()
    assert closed == [True]


def test_a_bare_agent_among_the_tools_is_told_how():
    with pytest.raises(HarnessError, match="as_tool"):
        Agent("openai/m", tools=[scripted()])


@pytest.mark.parametrize(("ours", "theirs"), [(0, 100), (100, 0)])
async def test_a_call_waits_if_either_agents_rule_says_so(ours, theirs):
    runs = []
    helper = scripted(
        Say(calls=[ADD]), tools=[adder(runs, needs_approval=lambda i: i["a"] > theirs)]
    )
    result = await boss_of(helper, tools=[adder(needs_approval=lambda i: i["a"] > ours)]).ask("Go")
    assert (result.stop_reason, runs) == ("approval_required", [])


async def test_an_owners_approval_runs_no_call_whose_tool_was_reserved_meanwhile():
    runs = []
    waiting = await boss_of(asking(runs)).ask("Go")
    reserved = adder(runs, needs_approval=True, approvers={"role": "staff"})
    boss = boss_of(scripted("Sorry.", tools=[reserved]), "Sorry.")
    turn = boss.resume(waiting.session, {waiting.waiting[0]["id"]: True})
    seen, _ = await follow(turn, waiting.session)
    assert (of(seen, events.ToolResult)[0].status, runs) == ("not_run", [])


async def test_what_it_was_not_sent_is_told_to_its_caller_and_to_theirs():
    long = Tool("add", {}, lambda given, context: "x" * 9000)
    helper = scripted(Say(calls=[ADD]), "Read.", tools=[long], limits={"context_tokens": 1000})
    result = await (boss := boss_of(helper)).ask("Go")
    assert result.left_out == {"shortened": 1}
    assert "may have missed something" in str(boss.model.calls[-1].messages)
