import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastword_auditor import Outcome
from lastword_harness import HarnessError, create_session, events, load_session, reduce, reduce_all
from tests.harness.turns import assert_paired, assert_settled, through_json

EMPTY = {"id": "s", "messages": []}
DONE = events.Done("", events.Usage(), "stop")


def call(id):
    return {"type": "tool_use", "id": id, "name": "f", "input": {}}


def result(id, **more):
    return {"type": "tool_result", "toolUseId": id, "name": "f", "content": id, **more}


ANY_EVENT = st.sampled_from(
    [
        events.Message("Hi", "m"),
        events.Text("a"),
        events.Thinking("b"),
        events.Discard(),
        events.Rewind("m"),
        events.Round([{"type": "text", "text": "a"}], Outcome.COMPLETED),
        events.Round([], Outcome.REFUSAL),
        events.Round([call("1"), call("2")], Outcome.TOOL_USE),
        *(events.ToolUse(id, "f", {}) for id in "12"),
        *(events.ToolResult(id, "f", id) for id in "123"),
        events.ApprovalRequest("1", "f", {}),
        events.Approval("1", True),
        events.Error("No"),
        DONE,
    ]
)


@settings(max_examples=300)
@given(st.lists(ANY_EVENT, max_size=20))
def test_reduce_is_pure_and_keeps_a_sound_history_whatever_it_is_fed(stream):
    session = EMPTY
    for event in stream:
        before = copy.deepcopy((session, event))
        after = reduce(session, event)
        assert (session, event) == before
        assert after == reduce(session, events.to_json(event)) == through_json(after)
        assert_paired(after["messages"])
        session = load_session(json.dumps(after))
    assert reduce_all(EMPTY, stream) == reduce_all(EMPTY, map(events.to_json, stream)) == session
    assert_settled(reduce(session, events.Error("No")))


def test_sessions_get_ids_of_their_own():
    assert create_session("s") == EMPTY
    assert create_session()["id"] != create_session()["id"]


def test_results_share_one_message_in_call_order():
    stream = [
        events.Round([call("1"), call("2")], Outcome.TOOL_USE),
        events.ToolResult("2", "f", "2", is_error=True),
        events.ToolResult("1", "f", "1"),
    ]
    failed = result("2", isError=True, status="failed")
    assert reduce_all(EMPTY, stream)["messages"] == [
        {"role": "assistant", "content": [call("1"), call("2")]},
        {"role": "tool", "content": [result("1", status="done"), failed]},
    ]


@pytest.mark.parametrize("end", [events.Discard(), events.Error("No")])
def test_a_draft_never_becomes_an_answer_by_breaking(end):
    drafting = reduce_all(EMPTY, [events.Text("Ha"), events.Text("lf")])
    assert drafting == EMPTY | {"draft": {"text": "Half", "parts": []}}
    assert reduce(drafting, end) == EMPTY


def test_a_new_message_drops_the_draft_of_a_turn_that_died():
    session = reduce_all(EMPTY, [events.Text("Half"), events.Message("Hi")])
    assert session == EMPTY | {"messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "must be JSON"),
        ("[" * 100_000, "must be JSON"),
        ("[]", "an id and messages"),
        ([{"role": "system", "content": ""}], r"messages\[0\] needs"),
        ([{"role": "user", "content": [5]}], r"messages\[0\].content\[0\] needs a type"),
        ([{"role": "tool", "content": [{"type": "tool_result"}]}], "toolUseId"),
        ('{"id": "s", "messages": [], "pending": {}}', "pending"),
    ],
    ids=range(7),
)
def test_a_bad_session_is_refused_with_the_place(text, words):
    with pytest.raises(HarnessError, match=words):
        load_session(text if isinstance(text, str) else json.dumps(EMPTY | {"messages": text}))
