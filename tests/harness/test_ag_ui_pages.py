"""What AG-UI's pages need beyond the protocol, at its edges. Chromium has the main paths."""

import json

import pytest

from lastword_auditor import Outcome
from lastword_harness import create_session, events
from lastword_harness.frontends import FRONTENDS
from lastword_harness.frontends.ag_ui.surfaces import MAX_RESTATED_CHARACTERS
from lastword_harness.frontends.base import WITHDRAWN, StreamStart
from lastword_harness.frontends.exchanges import WAITS_FOR_OTHERS
from lastword_harness.sessions.reducer import reduce_all

AG_UI = FRONTENDS["ag-ui"]
ASSISTANT_UI = FRONTENDS["assistant-ui-ag-ui"]
RUN = {"threadId": "s", "runId": "run"}
CREATE, UPDATE = '{"createSurface": {}}', '{"updateDataModel": {}}'


def calling(message, name="draw"):
    call = {"type": "tool_use", "id": f"{message}-call", "name": name, "input": {}}
    return [events.Message("Hi", message), events.Round([call], Outcome.TOOL_USE)]


def drawing(message, *lines):
    surfaces = (events.Surface("card", line) for line in lines)
    return [*calling(message), *surfaces, events.ToolResult(f"{message}-call", "draw", "Drawn.")]


def streamed(kind, turn, session=None):
    encoder = kind.parse(RUN).encoder(StreamStart(session=session or create_session("s")))
    wire = b"".join(encoder.encode(*pair) for pair in enumerate(turn))
    return [json.loads(line[5:]) for line in wire.splitlines() if line]


def lengths(chunks):
    snapshots = (chunk for chunk in chunks if chunk["type"] == "ACTIVITY_SNAPSHOT")
    return [len(snapshot["content"]["a2ui_operations"]) for snapshot in snapshots]


@pytest.mark.parametrize("kind", [ASSISTANT_UI, AG_UI])
@pytest.mark.parametrize("delta", [events.Text, events.Thinking])
def test_a_draft_is_marked_whoever_the_client_is(kind, delta):
    turn = [events.Message("Hi", "m1"), delta("Half"), events.Discard(), delta("Whole")]
    deltas = [chunk for chunk in streamed(kind, turn) if "delta" in chunk]
    assert [chunk["delta"] for chunk in deltas] == ["Half", WITHDRAWN, "Whole"]
    assert (deltas[0]["messageId"] == deltas[2]["messageId"]) == (kind is AG_UI)


def test_a_surface_is_sent_whole_ever_more_seldom_and_up_to_a_limit():
    assert lengths(streamed(AG_UI, drawing("m1", *[UPDATE] * 20))) == [0]
    assert lengths(streamed(ASSISTANT_UI, drawing("m1", *[UPDATE] * 20))) == [0, 1, 2, 4, 8, 16, 20]
    huge = drawing("m1", CREATE, "x" * MAX_RESTATED_CHARACTERS, UPDATE)
    assert lengths(streamed(ASSISTANT_UI, huge)) == [0, 1]


@pytest.mark.parametrize(("line", "owners"), [(UPDATE, ["m1"]), (CREATE, ["m1", "m2"])])
def test_a_change_joins_the_surface_of_an_earlier_exchange(line, owners):
    before, turn = reduce_all(create_session("s"), drawing("m1", CREATE)), drawing("m2", line)
    (delta,) = (c for c in streamed(AG_UI, turn, before) if "patch" in c)
    after = StreamStart(session=reduce_all(before, turn))
    kept = [m for m in AG_UI.history(after, []) if "activityType" in m]
    assert [message["id"] for message in kept] == [f"{id}:surface:card" for id in owners]
    assert kept[-1]["id"] == delta["messageId"]
    assert kept[-1]["content"]["a2ui_operations"][-1] == json.loads(line)


def test_our_own_words_for_a_waiting_call_are_never_its_result():
    session = reduce_all(create_session("s"), calling("m1", "scan"))
    result = {"id": "t", "role": "tool", "toolCallId": "m1-call", "content": WAITS_FOR_OTHERS}
    assert AG_UI.parse({**RUN, "messages": [result]}).action(session, {"scan"}) is None
