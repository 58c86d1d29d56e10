"""Edits and regenerations: nothing is erased, and the model hears of every tool that ran."""

import json
import random

import pytest

from lastword_harness import HarnessError, create_session, events, load_session
from lastword_harness.content.messages import calls_of, parts_of, text_of
from lastword_harness.context.retelling import for_model
from lastword_harness.frontends.exchanges import shown_messages
from lastword_harness.sessions.branches import asked_anywhere, every_message
from lastword_harness.sessions.earlier_calls import MAX_TOLD_CALLS
from lastword_harness.testing import Say
from tests.harness.turns import ADD, adder, follow, of, play, roles, scripted

FAIL = Say("Half", outcome="cancelled")  # which is not tried again
ADDING = Say(calls=[ADD])


def said(messages):
    return [text for message in messages if (text := text_of(parts_of(message)))]


def called(messages):
    return [call["id"] for message in messages for call in calls_of(parts_of(message))]


def shown(session):
    return [message for _, message in shown_messages(session)]


async def again(agent, session, text="Add"):
    return await play(agent, text, session, message_id="a", replaces="a")


async def test_a_regeneration_shows_the_call_that_ran_and_tells_the_model():
    runs = []
    agent = scripted(ADDING, "Three.", "Done already.", tools=[adder(runs)])
    _, session = await play(agent, "Add", message_id="a")
    seen, session = await again(agent, session)
    assert runs == called(shown(session)) == ["call_1_1"]
    assert (shown(session)[1]["earlier"], called(session["messages"])) == (True, [])
    assert not of(seen, events.ToolUse | events.ToolResult)  # a page would run those
    (sent,) = agent.model.calls[-1].messages
    note, question = parts_of(sent)
    assert '- add with {"a": 1, "b": 2} gave: "3"' in note["text"]
    assert question["text"] == "Add"
    assert said(session["branches"]["a"]["messages"]) == ["Add", "Three."]


async def test_each_call_is_told_once_however_often_the_answer_is_regenerated():
    agent = scripted(ADDING, "1", ADDING, "2", "3", "4")
    _, session = await play(agent, "Add", message_id="a")
    for _ in range(2):
        _, session = await again(agent, session)
    _, session = await play(agent, "Thanks", session, message_id="b")
    assert called(shown(session)) == ["call_1_1", "call_3_1"]
    assert json.dumps(agent.model.calls[-1].messages).count("- add with") == 2
    assert list(session["branches"]) == ["a", "a~2"]


async def test_a_read_only_tool_and_a_denied_call_need_no_telling():
    tools = [adder(read_only=True), adder(name="pay", needs_approval=True)]
    agent = scripted(Say(calls=[ADD, ("pay", ADD[1])]), "No.", "Again.", tools=tools)
    _, session = await play(agent, "Add", message_id="a")
    _, session = await follow(agent.resume(session, {"call_1_2": False}), session)
    _, session = await again(agent, session)
    assert roles(session["messages"]) == ["user", "assistant"]
    assert said(agent.model.calls[-1].messages) == ["Add"]


async def test_the_earlier_answers_come_back_when_the_new_one_fails():
    agent = scripted("1", "2", FAIL)
    _, session = await play(agent, "Add", message_id="a")
    _, before = await play(agent, "More", session, message_id="b")
    seen, session = await again(agent, before, "Edited")
    assert seen[-2] == events.Switch("b")
    assert session["messages"] == before["messages"]
    assert said(session["branches"]["a~2"]["messages"]) == ["Edited"]


async def test_they_come_back_after_an_approval_too_with_the_call_that_it_let_run():
    agent = scripted("Old.", ADDING, FAIL, "Yes.", tools=[adder(needs_approval=True)])
    _, session = await play(agent, "Add", message_id="a")
    _, session = await again(agent, session)
    _, session = await follow(agent.resume(session, {"call_2_1": True}), session)
    assert (said(session["messages"]), called(shown(session))) == (
        ["Add", "Old."],
        ["call_2_1"],
    )
    await play(agent, "Did you?", session, message_id="b")
    sent = agent.model.calls[-1].messages
    assert roles(sent) == ["user", "assistant", "user"]
    assert "- add with" in said(sent)[0]


async def test_they_come_back_when_the_turn_is_left_early():
    agent = scripted("Old.", "A new answer")
    _, before = await play(agent, "Add", message_id="a")
    async with agent.send(before, "Add", message_id="a", replaces="a") as turn:
        async for event in turn:
            if isinstance(event, events.Text):
                break
    assert turn.session["messages"] == before["messages"]


@pytest.mark.parametrize("second", ["New.", ADDING], ids=["answered", "left waiting"])
async def test_a_later_failure_goes_back_to_nothing(second):
    agent = scripted("Old.", second, FAIL, tools=[adder(needs_approval=True)])
    _, session = await play(agent, "Add", message_id="a")
    _, session = await again(agent, session)
    _, session = await play(agent, "Next", session, message_id="b")
    assert "Old." not in said(session["messages"])
    assert said(session["messages"])[-1] == "Next"


async def test_a_message_can_follow_an_exchange_that_was_set_aside():
    agent = scripted("1", "2", "3", "4")
    _, session = await play(agent, "A", message_id="a")
    _, session = await play(agent, "B", session, message_id="b")
    _, session = await play(agent, "X", session, message_id="x", replaces="a")
    _, session = await play(agent, "C", session, message_id="c", branch="b")
    assert said(agent.model.calls[-1].messages) == ["A", "1", "B", "2", "C"]
    assert list(session["branches"]) == ["x"]


async def test_a_note_of_many_long_calls_is_bounded():
    many = Say(calls=[("add", {"a": "x" * 5000, "b": ""})] * (MAX_TOLD_CALLS + 7))
    agent = scripted(many, "1", "2", limits={"context_tokens": 10**6})
    _, session = await play(agent, "Add", message_id="a")
    _, session = await again(agent, session)
    (note,) = said(agent.model.calls[-1].messages)
    assert "- add, 7 times" in note
    assert len(note) < MAX_TOLD_CALLS * 2100
    assert len(called(shown(session))) == MAX_TOLD_CALLS + 7


def test_mistakes_are_named():
    session = create_session()
    with pytest.raises(HarnessError, match="no branch 'x'"):
        scripted().send(session, "Hi", branch="x")
    with pytest.raises(HarnessError, match="branch 'x' needs at, after and messages"):
        load_session(json.dumps(session | {"branches": {"x": {}}}))


@pytest.mark.parametrize("seed", range(12))
async def test_whatever_is_done_no_exchange_and_no_effect_is_lost(seed):
    chance, session, runs, paths = random.Random(seed), create_session("s"), [], {}
    for n in range(14):
        script = [ADDING] * chance.randrange(2) + [chance.choice([f"r{n}", f"r{n}", FAIL])]
        known, aside = asked_anywhere(session), list(session.get("branches", ()))
        id = chance.choice([message["id"] for message in known.values()] or [None])
        options = chance.choice(
            [{}, {"replaces": id}, {"replaces": id, "message_id": id or "first"}]
            + [{"branch": key} for key in aside[:2]]
        )
        agent = scripted(*script, tools=[adder(runs)])
        _, session = await play(agent, f"q{n}", session, **{"message_id": f"m{n}"} | options)

        sent = [text.rpartition("\n")[2] for text in said(agent.model.calls[0].messages)]
        paths[f"q{n}"] = sent = [text for text in sent if text.startswith("q")]
        assert len(sent) == 1 or paths[sent[-2]] == sent[:-1]  # a message keeps its ancestors
        if "branch" in options:
            assert sent[-2] == text_of(parts_of(known[options["branch"]]))
        assert sorted(called(shown(session))) == sorted(runs)
        told = for_model(session)
        assert len(called(told)) + json.dumps(told).count("- add with") == len(runs)
        asked = [text for text in said(every_message(session)) if text.startswith("q")]
        assert sorted(asked) == sorted(paths)
        assert all(b["messages"][0]["role"] == "user" for b in session.get("branches", {}).values())
        assert load_session(json.dumps(session)) == session
