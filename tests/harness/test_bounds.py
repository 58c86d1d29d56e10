"""What a model, a tool or a schema can cost a turn."""

import asyncio
import functools
import gc
import itertools
import json
import sys
import threading
import tracemalloc
import weakref
from contextlib import suppress
from random import Random

import pytest

from lastword_harness import (
    Layer,
    Limits,
    Tool,
    TurnError,
    Workflow,
    WorkflowStep,
    create_session,
    events,
    reduce,
)
from lastword_harness.frontends.exchanges import structured
from lastword_harness.models import reading
from lastword_harness.models.codecs import assembler
from lastword_harness.sessions.reducer import reduce_all
from lastword_harness.support import calling
from lastword_harness.support.large_json import excess, values_in
from lastword_harness.testing import Say
from lastword_harness.tools import checker
from lastword_harness.tools.schemas import input_problems
from tests.harness.replies import CHAT, GEMINI, MESSAGES, RESPONSES, read
from tests.harness.tool_turns import result_of, results_of
from tests.harness.turns import ADD, adder, assert_settled, play, scripted


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("value", "words"),
    [(nested(600), "nested more than 100 deep"), ([0] * 2_000_000, "max_reply_values (100000")],
    ids=["deep", "wide"],
)
async def test_arguments_beyond_a_limit_end_the_turn_and_stay_out_of_the_session(value, words):
    runs = []
    agent = scripted(Say("So", calls=[("add", {"a": value, "b": []})]), tools=[adder(runs)])
    seen, session = await play(agent)
    assert (seen[-1].outcome, runs, len(session["messages"])) == ("invalid", [], 1)
    assert words in seen[-1].message


async def test_arguments_90_deep_are_run():
    assert (await result_of(adder(), {"a": nested(90), "b": []}))[1] is False


async def test_a_result_that_is_too_deep_to_write_is_no_failure():
    value = []
    for _ in range(100_000):
        value = [value]
    output, is_error = await result_of(Tool("deep", {}, lambda given, context: value))
    assert (is_error, "nested too deeply" in output) == (False, True)


@pytest.mark.parametrize("text", [json.dumps(nested(600)), str([0] * 300_000)], ids=len)
def test_a_deep_or_huge_result_goes_to_a_page_as_text(text):
    assert structured(text) is text


async def test_a_fault_outside_the_tool_ends_the_turn_and_is_logged(caplog):
    def no_words(name, error):
        raise LookupError("no words")

    async def execute(given, context):
        raise OSError

    caplog.set_level("INFO", "lastword_harness.run.turn")
    tools = [Tool("add", {}, execute)]
    seen, session = await play(scripted(Say(calls=[ADD]), tools=tools, on_tool_error=no_words))
    assert seen[-1] == events.Error("LookupError", "error")
    assert "the turn failed" in caplog.text
    assert_settled(session)


@pytest.mark.parametrize("way", ["never run", "iterated", "result", "stopped"])
async def test_a_turn_is_freed_without_the_cycle_collector(way):
    gc.disable()
    try:
        turn = scripted(Say(calls=[ADD]), "Three.").send(create_session(), "Go")
        if way == "stopped":
            turn.stop()
        if way == "iterated":
            [event async for event in turn]
        elif way != "never run":
            with suppress(TurnError):
                await turn.result()
        transcript = weakref.ref(turn._transcript)
        del turn
        assert transcript() is None
    finally:
        gc.enable()


async def test_a_rounds_work_is_linear_in_its_calls():
    async def steps(count):
        turn = scripted(Say(calls=[ADD] * count), "Done.").send(create_session(), "Go")
        taken = itertools.count()

        def trace(frame, event, argument):
            next(taken)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            await turn.result()
        finally:
            sys.settrace(before)
        return next(taken)

    assert await steps(500) < 11 * await steps(50)


def test_events_folded_together_give_what_they_give_one_by_one():
    random = Random(1)
    kinds = [
        lambda id: events.ToolUse(id, "add", {}),
        lambda id: events.ToolResult(id, "add", "3"),
        lambda id: events.ApprovalRequest(id, "add", {}),
        lambda id: events.Approval(id, True),
        lambda id: events.Progress("tool"),
        events.Text,
    ]
    for _ in range(500):
        ids = iter(range(100))
        stream = [
            kind(str(next(ids) if kind is kinds[0] else random.randrange(5)))
            for kind in random.choices(kinds, [2, 4, 1, 1, 1, 1], k=15)
        ]
        start = create_session()
        assert reduce_all(start, stream) == functools.reduce(reduce, stream, start)


BACKTRACKS, SENTENCE = r"^(\w+\s?)*$", "a" * 57 + "!"
DOUBLING = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
ENDLESS = {
    "pattern": ({"properties": {"x": {"pattern": BACKTRACKS}}}, {"x": SENTENCE}),
    "patternProperties": ({"patternProperties": {BACKTRACKS: {}}}, {SENTENCE: 1}),
    "uniqueItems": (
        {"properties": {"x": {"uniqueItems": True}}},
        {"x": [{"n": n} for n in range(20_000)]},
    ),
    "$ref": ({"$ref": "#/$defs/d0", "$defs": {**DOUBLING, "d40": False}}, {}),
}


def echo(schema):
    return Tool("echo", schema, lambda given, context: "ran")


@pytest.mark.parametrize(("schema", "given"), ENDLESS.values(), ids=ENDLESS)
async def test_a_check_that_would_not_end_is_an_error_result(schema, given):
    limits = Limits(input_check_timeout=0.1)
    output, is_error = await result_of(echo(schema), given, limits=limits)
    assert (is_error, "input_check_timeout (0.1 s)" in output) == (True, True)


async def test_a_typed_result_in_text_is_checked_under_the_same_limit():
    agent = scripted(json.dumps(SENTENCE), '"a b"', limits={"input_check_timeout": 0.5})
    result = await agent.ask("Go", output={"type": "string", "pattern": BACKTRACKS})
    assert result.output == "a b"


async def test_a_typed_result_in_text_is_counted_before_it_is_parsed():
    agent = scripted(f"[{'[],' * 500_000}[]]", "[]", limits={"context_tokens": 10**7})
    tracemalloc.start()
    try:
        result = await agent.ask("Go", output={"type": "array"})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result.output, peak < 20 << 20) == ([], True)


async def test_other_checks_go_on_beside_one_that_does_not_end():
    schema, given = ENDLESS["pattern"]
    assert await asyncio.gather(*(checker.check_input(schema, {}, 60) for _ in "12")) == [[], []]
    endless = asyncio.create_task(checker.check_input(schema, given, 1.5))
    await asyncio.sleep(0)
    assert (await checker.check_input(schema, {"x": "a b"}, 60), endless.done()) == ([], False)
    with pytest.raises(checker.CheckTimeoutError):
        await endless


async def test_a_helper_process_gives_the_same_answers():
    tool = echo({"properties": {"x": {"pattern": r"^(?!\.)\w+$"}, "y": {"$ref": "#"}}})
    wrong = {"y": {"x": ".é"}}
    assert await results_of([tool], ("echo", {"x": "é"}), ("echo", wrong)) == [
        ("ran", False),
        (f"Invalid input: {input_problems(tool.input_schema, wrong)[0]}", True),
    ]


async def test_an_ordinary_schema_needs_no_process(monkeypatch):
    monkeypatch.delattr(checker, "_pool")
    names = {"pattern": {"type": "string"}, "id": {"$ref": "#/$defs/Id"}}
    tool = echo({"properties": names, "$defs": {"Id": {"type": "integer"}}})
    assert await result_of(tool, {"pattern": "a", "id": 1}) == ("ran", False)


@pytest.mark.parametrize("value", [[], {"a": {}}, ['[,"{\\', "", [[]]], {'",': [1, {"b": ""}]}])
def test_a_text_is_counted_as_its_value_is(value):
    count = values_in(json.dumps(value), 100)
    assert (excess(value, count), excess(value, count + 1)) == ("values", None)


def calling_with(dialect, given):
    text = json.dumps(given)
    if dialect == CHAT:
        message = {"tool_calls": [{"id": "c", "function": {"name": "f", "arguments": text}}]}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
    if dialect == RESPONSES:
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": text}
        return {"object": "response", "status": "completed", "output": [call]}
    if dialect == MESSAGES:
        call = {"type": "tool_use", "id": "c", "name": "f", "input": given}
        return {"type": "message", "content": [call], "stop_reason": "tool_use"}
    content = {"parts": [{"functionCall": {"name": "f", "args": given}}]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}]}


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES, MESSAGES, GEMINI])
def test_arguments_are_counted_before_they_are_parsed(dialect, monkeypatch):
    monkeypatch.setattr(reading, "EVENT_ALLOWANCE", 0)
    reply, _ = read(dialect, calling_with(dialect, {"csv": '"[1]",' * 500}), max_values=100)
    assert reply.outcome == "tool_use"
    monkeypatch.delattr(assembler, "_parsed")
    reply, _ = read(dialect, calling_with(dialect, {"a": [0] * 500}), max_values=100)
    assert (reply.outcome, reply.failure.retryable) == ("invalid", False)
    assert "max_reply_values (100 " in reply.failure.message


async def hang():
    await asyncio.Event().wait()


async def test_a_layer_that_hangs_ends_the_turn():
    agent = scripted("Hi.", prompt=Layer("plan", hang), limits={"tool_timeout": 0.01})
    with pytest.raises(TurnError, match=r"layer 'plan' gave no result within 0\.01 s"):
        await agent.ask("Go")


async def test_a_step_that_hangs_ends_the_workflow():
    with pytest.raises(TimeoutError, match=r"step 'step-1' gave no result within 0\.01 s"):
        await Workflow("w", [WorkflowStep(hang, timeout=0.01)]).run()


async def test_a_sync_function_that_hangs_takes_only_so_many_threads(monkeypatch):
    monkeypatch.setattr(calling, "MAX_ABANDONED_CALLS", 3)
    gate, threads = threading.Event(), []

    def stuck():
        threads.append(threading.current_thread())
        return gate.wait()

    for count in range(3):
        task = asyncio.create_task(calling.call(stuck))
        while len(threads) == count:
            await asyncio.sleep(0.001)
        task.cancel()
        await asyncio.wait([task])
    with pytest.raises(RuntimeError, match="3 earlier calls"):
        await asyncio.wait_for(calling.call(stuck), 5)
    assert await calling.call(lambda: "another") == "another"
    gate.set()
    for thread in threads:
        thread.join()
    assert await calling.call(stuck) is True
