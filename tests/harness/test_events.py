from dataclasses import replace
from typing import get_args

import pytest

from lastword_auditor import Outcome
from lastword_harness import HarnessError, events
from lastword_harness.events import Usage, from_json, to_json
from tests.harness.turns import through_json

IMAGE = {"type": "image", "url": "https://example.com/a.png"}
CALL = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "toolUseId": "c", "name": "f", "content": ""}
TEXT = {"type": "text", "text": "Hi"}
NATIVE = {"dialect": "gemini", "source": "here/m", "prefix": "", "items": [{"signature": "x"}]}
USAGE = {"input": 1, "output": 2, "cacheCreation": 3, "cacheRead": 4}
SHAPES = [
    (events.Message("Hi"), {"type": "message", "role": "user", "text": "Hi"}),
    (
        events.Message("", "m1", (IMAGE,)),
        {"type": "message", "role": "user", "text": "", "id": "m1", "parts": [IMAGE]},
    ),
    (events.Text("Hi"), {"type": "text", "text": "Hi", "snapshot": "Hi"}),
    (events.Thinking("Hm"), {"type": "thinking", "text": "Hm"}),
    (events.Round([], Outcome.REFUSAL), {"type": "round", "parts": [], "outcome": "refusal"}),
    (
        events.Round([TEXT], Outcome.PAUSED, "Hm", NATIVE),
        {"type": "round", "parts": [TEXT], "outcome": "paused", "thinking": "Hm", "native": NATIVE},
    ),
    (
        events.Round([TEXT], Outcome.COMPLETED, sources=({"url": "u", "start": 0},)),
        {"type": "round", "parts": [TEXT], "outcome": "completed"}
        | {"sources": [{"url": "u", "start": 0}]},
    ),
    (events.Source(title="t", start=0), {"type": "source", "title": "t", "start": 0}),
    (events.Remember({"withheld": [0]}), {"type": "remember", "memory": {"withheld": [0]}}),
    (
        events.Delegation("c", {"id": "s", "messages": []}),
        {"type": "delegation", "id": "c", "session": {"id": "s", "messages": []}},
    ),
    (
        events.ToolUse("c", "f", {}, "d"),
        {"type": "tool_use", "id": "c", "name": "f", "input": {}, "via": "d"},
    ),
    (
        events.ToolResult("c", "f", "", files=(IMAGE,)),
        {"type": "tool_result", "id": "c", "name": "f", "output": "", "files": [IMAGE]}
        | {"status": "done"},
    ),
    (events.Discard(), {"type": "discard"}),
    (events.ToolUse("c", "f", {}), {"type": "tool_use", "id": "c", "name": "f", "input": {}}),
    (
        events.ToolResult("c", "f", ""),
        {"type": "tool_result", "id": "c", "name": "f", "output": "", "status": "done"},
    ),
    (
        events.ToolResult("c", "f", "No", True, status="denied"),
        {"type": "tool_result", "id": "c", "name": "f", "output": "No", "isError": True}
        | {"status": "denied"},
    ),
    (events.Carry(9, "x"), {"type": "carry", "tokens": 9, "sealed": "x"}),
    (
        events.ApprovalRequest("c", "f", {"snake_key": 1}),
        {"type": "approval_request", "id": "c", "name": "f", "input": {"snake_key": 1}},
    ),
    (events.Approval("c", False), {"type": "approval", "id": "c", "approved": False}),
    (events.Surface("s", "{}"), {"type": "surface", "surfaceId": "s", "line": "{}"}),
    (events.Step("w", "s", 0), {"type": "step", "workflow": "w", "step": "s", "data": 0}),
    (events.Progress("sent"), {"type": "progress", "stage": "sent"}),
    (events.Switch("m1~2"), {"type": "switch", "branch": "m1~2"}),
    (
        events.EarlierCalls([CALL], [RESULT]),
        {"type": "earlier_calls", "calls": [CALL], "results": [RESULT]},
    ),
    (events.Rewind("m1"), {"type": "rewind", "messageId": "m1"}),
    (
        events.Done("", Usage(1, 2, cache_write=3, cache_read=4), "stop", Outcome.COMPLETED, False),
        {"type": "done", "text": "", "usage": USAGE, "stopReason": "stop"}
        | {"outcome": "completed", "output": False},
    ),
    (
        events.Error("Late", Outcome.TIMEOUT),
        {"type": "error", "error": {"message": "Late"}, "outcome": "timeout"},
    ),
]


def test_every_event_has_a_pinned_shape():
    assert {type(event) for event, _ in SHAPES} == set(get_args(events.Event))


@pytest.mark.parametrize(("event", "data"), SHAPES)
def test_to_json_and_back(event, data):
    assert through_json(to_json(event)) == to_json(event) == data
    assert from_json(data) == event
    assert from_json(data | {"addedLater": 1}) == event


def test_a_snapshot_survives_and_can_be_left_out():
    data = {"type": "text", "text": "lo", "snapshot": "Hello"}
    assert to_json(from_json(data)) == data
    assert to_json(from_json(data), snapshot=False) == {"type": "text", "text": "lo"}


@pytest.mark.parametrize("data", [{}, {"type": "new"}, {"type": "progress", "stage": "new"}])
def test_what_is_unknown_is_passed_over(data):
    assert from_json(data) is None


def test_the_npm_packages_leaner_events_are_read():
    done = {"type": "done", "text": "Hi", "usage": {"input": 1, "output": 2}, "stopReason": "end"}
    assert from_json(done) == events.Done("Hi", Usage(1, 2), "end")
    assert from_json({"type": "error", "error": {}}) == events.Error("")
    assert from_json({"type": "error", "error": "Late"}) == events.Error("Late")


@pytest.mark.parametrize(
    "data",
    [
        [],
        {"type": "text"},
        {"type": "text", "text": 5, "snapshot": "5"},
        {"type": "tool_use", "id": "c", "name": "f", "input": []},
        {"type": "round", "parts": [], "outcome": "fine"},
        {"type": "round", "parts": [{}], "outcome": "completed"},
        {"type": "round", "parts": [{"type": "tool_use"}], "outcome": "tool_use"},
        {"type": "round", "parts": [], "outcome": "completed", "native": {"items": 5}},
        {"type": "done", "text": "", "usage": {"input": "many"}, "stopReason": "end"},
    ],
)
def test_a_malformed_event_is_refused(data):
    with pytest.raises(HarnessError, match="event"):
        from_json(data)


def test_a_tools_times_survive_a_copy_and_stay_out_of_json():
    untimed = events.ToolResult("c", "f", "done")
    timed = replace(untimed, times=(1, 2))
    assert replace(timed, id="d").times == (1, 2)
    assert to_json(timed) == to_json(untimed)


def test_usage_keeps_every_count_through_json_under_the_npm_packages_keys():
    done = events.Done("", Usage(1000, 250, 800, 100, 50, 200), "stop")
    assert to_json(done)["usage"] == {
        "input": 1000,
        "output": 250,
        "cacheRead": 800,
        "cacheCreation": 100,
        "cacheCreation1h": 50,
        "reasoning": 200,
    }
    assert from_json(to_json(done)) == done
