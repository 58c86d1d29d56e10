import asyncio
import copy
from dataclasses import replace

import pytest

from lastword_auditor import Outcome
from lastword_harness import (
    Agent,
    HarnessError,
    Limits,
    Model,
    ModelOptions,
    TurnError,
    create_session,
    events,
)
from lastword_harness.events import STAGES, Usage
from lastword_harness.models.base import Failure, Reply
from lastword_harness.testing import Say, ScriptedModel
from tests.harness.turns import (
    ADD,
    CUT,
    adder,
    assert_settled,
    of,
    parts,
    play,
    roles,
    scripted,
    stages,
)


class Edited(ScriptedModel):
    """For replies that a `Say` can't describe."""

    def __init__(self, edit, *script):
        super().__init__(*script)
        self.edit = edit

    async def reply(self, request, on_delta):
        return self.edit(await super().reply(request, on_delta))


async def test_a_turn_with_a_tool_from_end_to_end():
    agent = scripted(Say("Adding.", calls=[ADD], thinking="Hm"), Say("It is 3.", stop_reason="eos"))
    given = create_session("s")
    seen, session = await play(agent, "1 + 2?", given)
    assert " ".join(getattr(event, "stage", event.type) for event in seen) == (
        "message sent started reasoning thinking content text validating round tool_use tool "
        "tool_result retry sent started content text text text validating round done done"
    )
    assert set(stages(seen)) == set(STAGES)
    assert [e.snapshot for e in of(seen, events.Text)] == ["Adding.", "It", "It is", "It is 3."]
    assert seen[-1] == events.Done("It is 3.", Usage(2, 2), "eos", Outcome.COMPLETED)
    call = {"type": "tool_use", "id": "call_1_1", "name": "add", "input": ADD[1]}
    result = {"type": "tool_result", "toolUseId": "call_1_1", "name": "add", "content": "3"}
    said = {"type": "text", "text": "Adding."}
    assert session["messages"] == [
        {"role": "user", "content": "1 + 2?"},
        {"role": "assistant", "content": [said, call], "thinking": "Hm"},
        {"role": "tool", "content": [result | {"status": "done"}]},
        {"role": "assistant", "content": "It is 3."},
    ]
    assert agent.model.calls[1].messages == session["messages"][:3]
    assert given == create_session("s")


async def test_no_stage_is_invented():
    seen, session = await play(scripted("", limits={"retries": 0}))
    assert stages(seen) == ["sent", "started", "validating"]
    assert roles(session["messages"]) == ["user"]


async def test_usage_is_summed_over_all_rounds_even_broken_ones():
    usage = Usage(1, 10, 100, 1000)
    agent = scripted(
        Say(calls=[ADD], usage=usage), replace(CUT, usage=usage), Say("3", usage=usage)
    )
    assert (await agent.ask("Go")).usage == Usage(3, 30, 300, 3000)


@pytest.mark.parametrize("outcome", ["transport_closed", "timeout", "invalid", "error"])
async def test_a_broken_round_is_discarded_and_retried(outcome):
    runs = []
    agent = scripted(Say("Half", calls=[ADD], outcome=outcome), "Whole", tools=[adder(runs)])
    seen, session = await play(agent)
    assert len(of(seen, events.Discard)) == 1
    assert [event.snapshot for event in of(seen, events.Text)] == ["Half", "", "Whole"]
    assert not runs and not of(seen, events.ToolUse)
    assert session["messages"][1:] == [{"role": "assistant", "content": "Whole"}]


async def test_retries_back_off_and_then_the_turn_ends_in_an_error(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    agent = Agent(ScriptedModel(*[CUT] * 8), limits=Limits(retries=6))
    seen, session = await play(agent)
    for wait, most in zip(waits, [0.5, 1, 2, 4, 8, 8], strict=True):
        assert most / 2 <= wait <= most
    assert (seen[-1].type, seen[-1].outcome) == ("error", "transport_closed")
    assert "done" not in stages(seen)
    assert roles(session["messages"]) == ["user"]


async def test_each_round_has_retries_of_its_own():
    agent = scripted(CUT, Say(calls=[ADD]), CUT, "3", limits={"retries": 1})
    assert (await agent.ask("Go")).text == "3"


async def test_a_failure_that_cannot_pass_is_not_retried():
    model = Edited(lambda reply: replace(reply, failure=Failure("bad key")), CUT, "Never")
    with pytest.raises(TurnError, match="bad key") as raised:
        await Agent(model).ask("Go")
    assert len(model.calls) == 1
    assert roles(raised.value.session["messages"]) == ["user"]


@pytest.mark.parametrize("outcome", ["incomplete", "refusal"])
@pytest.mark.parametrize("text", ["So far", ""])
async def test_a_limit_or_a_refusal_is_kept_marked_and_runs_no_tool(outcome, text):
    runs = []
    agent = scripted(Say(text, calls=[ADD], outcome=outcome), "Next", tools=[adder(runs)])
    seen, session = await play(agent)
    assert (seen[-1].type, seen[-1].outcome, seen[-1].text) == ("done", outcome, text)
    assert session["messages"][1:] == [{"role": "assistant", "content": text, "outcome": outcome}]
    assert not runs and not of(seen, events.ToolUse)
    await play(agent, "Go on", session)
    assert all(message["content"] for message in agent.model.calls[1].messages)


async def test_a_paused_reply_is_continued_verbatim_but_not_for_ever():
    native = {"dialect": "d", "source": "s", "prefix": "", "items": ["a server's call"]}
    paused = Say("Searching", outcome="paused")
    model = Edited(lambda reply: replace(reply, native=native), paused, "Found", paused, paused)
    agent = Agent(model, limits=Limits(max_pauses=1))
    assert (await agent.ask("Go")).text == "Found"
    assert model.calls[1].messages[-1]["native"] == native

    with pytest.raises(TurnError) as raised:
        await agent.ask("Go")
    result = raised.value.result
    assert (result.stop_reason, result.outcome) == ("max_pauses", "incomplete")
    assert roles(result.session["messages"]) == ["user", "assistant", "assistant"]


async def test_a_turn_ends_after_eight_tool_rounds():
    agent = scripted(*[Say(calls=[ADD])] * 9, "Next")
    seen, session = await play(agent)
    assert seen[-1] == events.Done("", Usage(8, 8), "max_tool_rounds", Outcome.INCOMPLETE)
    assert_settled(session)
    assert (await agent.ask("Go on", session=session)).text == "Next"


async def test_a_turn_is_capped_in_tokens():
    agent = scripted(
        *[Say(calls=[ADD], usage=Usage(400, 98))] * 4, limits={"max_turn_tokens": 1000}
    )
    seen, session = await play(agent)
    assert (seen[-1].stop_reason, seen[-1].outcome) == ("max_turn_tokens", "incomplete")
    assert [call.options.max_tokens for call in agent.model.calls] == [1000, 502, 16]
    assert_settled(session)


@pytest.mark.parametrize("options", [ModelOptions(max_tokens=50), ModelOptions(thinking=2048)])
async def test_the_cap_neither_raises_max_tokens_nor_starves_thinking(options):
    agent = scripted("Hi", options=options, limits={"max_turn_tokens": 1000})
    await play(agent)
    assert agent.model.calls[0].options == options


async def test_a_forced_tool_binds_only_the_first_round():
    agent = scripted(Say(calls=[ADD]), "3", options=ModelOptions(tool_choice="add"))
    await play(agent)
    assert [call.options.tool_choice for call in agent.model.calls] == ["add", None]


@pytest.mark.parametrize("id", ["", "same"])
async def test_calls_get_unique_ids_where_the_server_gives_none(id):
    def edit(reply):
        return replace(reply, parts=[part | {"id": id} for part in reply.parts])

    runs = []
    model = Edited(edit, Say(calls=[ADD, ADD]), Say(calls=[ADD]), "")
    await play(Agent(model, tools=[adder(runs)]))
    assert len(set(runs) - {""}) == len(runs) == 3


async def test_an_edit_cuts_the_history_back():
    agent = scripted("1", "2", "3")
    _, session = await play(agent, "One", message_id="a")
    _, session = await play(agent, "Two", session, message_id="b")
    seen, session = await play(agent, "Three", session, message_id="b", replaces="b")
    assert seen[0] == events.Rewind("b")
    assert [message["content"] for message in session["messages"]] == ["One", "1", "Three", "3"]
    assert agent.model.calls[-1].messages == session["messages"][:-1]


async def test_images_by_url_and_as_bytes():
    _, session = await play(scripted("Cats"), "", images=["https://example.com/a", b"\x89PNG"])
    urls = [part["url"] for part in parts(session["messages"][0], "image")]
    assert urls == ["https://example.com/a", "data:image/png;base64,iVBORw=="]


async def test_odd_text_is_kept_and_half_a_surrogate_pair_is_replaced():
    odd = "\x00 \u2028 \r\n\ufeff{x} %s \U0001f600 "
    bad, good = odd + "\ud83d.", odd + "\ufffd."
    say = Say(bad, thinking=bad, calls=[("add", {"a": bad, "b": "", bad: 1})])
    agent = scripted(say, bad, prompt=bad)
    seen, session = await play(agent, bad)
    assert agent.model.calls[0].system_text == good
    assert session["messages"][0]["content"] == good
    assert of(seen, events.ToolResult)[0].output == seen[-1].text == good


async def test_a_surrogate_pair_that_comes_in_two_deltas_is_joined():
    class Splitting(Model):
        async def reply(self, request, on_delta):
            for half in ("a\ud83d", "\ude00b"):
                await on_delta("text", half)
            part = {"type": "text", "text": "a\ud83d\ude00b"}
            return Reply(outcome=Outcome.COMPLETED, parts=[part])

    seen, _ = await play(Agent(Splitting()))
    assert of(seen, events.Text)[-1].snapshot == seen[-1].text == "a\U0001f600b"


async def test_a_model_that_raises_ends_the_turn_with_its_cause():
    with pytest.raises(TurnError, match="ZeroDivisionError") as raised:
        await Agent(Edited(lambda reply: 1 / 0, "Half")).ask("Go")
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert_settled(raised.value.session)


async def test_turns_of_one_agent_do_not_mix():
    agent = scripted(*["Hi"] * 20)
    results = await asyncio.gather(*(play(agent, str(n)) for n in range(20)))
    for n, (_, session) in enumerate(results):
        assert [message["content"] for message in session["messages"]] == [str(n), "Hi"]


def test_ask_sync_can_be_called_again():
    agent = scripted(Say(calls=[ADD]), "3", "Bye")
    first = agent.ask_sync("1 + 2?")
    kept = copy.deepcopy(first.session)
    second = agent.ask_sync("Thanks", session=first.session)
    assert (first.text, second.text, len(second.session["messages"])) == ("3", "Bye", 6)
    assert first.session == kept


async def test_a_script_that_runs_out_says_so():
    with pytest.raises(TurnError, match="called 2 times, and its script has 1"):
        await scripted(Say(calls=[ADD])).ask("Go")


async def test_a_turn_is_lazy_and_runs_once():
    agent = scripted("Hi")
    turn = agent.send(create_session(), "Go")
    await asyncio.sleep(0)
    assert not agent.model.calls
    assert await turn.result() == await turn.result()
    with pytest.raises(HarnessError, match="runs once"):
        [event async for event in turn]


def send(text="Go", **options):
    return scripted().send(create_session(), text, **options)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: Agent(None), "model must be"),
        (lambda: scripted(tools=[adder(), adder()]), "two tools are called 'add'"),
        (lambda: scripted(tools=adder()), "tools must be a list"),
        (lambda: scripted(options={"temperature": 0}), "options must be a ModelOptions"),
        (lambda: scripted(prompt=None), "prompt must be"),
        (lambda: scripted().send("Go", create_session()), "expected a session"),
        (lambda: scripted().ask_sync("Go"), "await agent.ask"),
        (lambda: send(" "), "needs text"),
        (lambda: send(None), "needs text"),
        (lambda: send(message_id=5), "message_id"),
        (lambda: send(replaces="x"), "no message with the id 'x'"),
        (lambda: send(images="https://example.com/a"), "images must be a list"),
        (lambda: send(images=["cat.png"]), "must begin with"),
        (lambda: send(images=[b"%PDF"]), "PNG, JPEG"),
        (lambda: send(images=[5]), "URL or bytes"),
        (lambda: send(output=object()), "a type or a JSON Schema"),
        (lambda: send(output={"type": "objet"}), "input_schema"),
        (lambda: Limits(max_tool_rounds=0), "above 0"),
        (lambda: Limits(retries=1.5), "whole number"),
        (lambda: Limits(tool_timeout=float("nan")), "tool_timeout"),
        (lambda: Say(outcome="cut"), "transport_closed"),
        (lambda: Say(calls=ADD), "a list such as"),
    ],
)
async def test_misuse_raises_at_once_and_names_the_cause(misuse, words):
    with pytest.raises(HarnessError, match=words):
        misuse()
