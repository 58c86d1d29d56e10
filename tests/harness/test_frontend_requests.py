"""Bodies and orders of events that the real clients can't be made to produce on demand."""

import json
from dataclasses import replace

import pytest

from lastword_auditor import Outcome
from lastword_harness import HarnessError, create_session, events
from lastword_harness.frontends import FRONTENDS
from lastword_harness.frontends.base import Note, Resume, Send, StreamStart
from lastword_harness.frontends.completion import CompletionRequest
from lastword_harness.frontends.exchanges import structured
from lastword_harness.sessions.open_rounds import closing_results
from lastword_harness.sessions.reducer import reduce_all

RUN = {"threadId": "s", "runId": "r"}
IN_BROWSER = frozenset({"locate"})
CALLS = [{"type": "tool_use", "id": n, "name": n, "input": {}} for n in ("locate", "refund")]
WAITING = reduce_all(
    create_session("s"),
    [
        events.Message("Refund 7", "m1"),
        events.Round(CALLS, Outcome.TOOL_USE),
        events.ApprovalRequest("refund", "refund", {}),
    ],
)
DONE = events.Done("", events.Usage(), "stop", Outcome.COMPLETED)


def kind_of(body):
    return next(kind for kind in FRONTENDS.values() if kind.recognises(body))


def action(body, session=WAITING):
    asked = kind_of(body).parse(body)
    asked.browser_tools()
    return asked.action(session, IN_BROWSER)


def ui(role, *parts, id="m2"):
    return {"id": "s", "messages": [{"id": id, "role": role, "parts": list(parts)}]}


def replayed(frontend, session, *turn):
    encoder = FRONTENDS[frontend].replay_encoder(StreamStart(session=session), {})
    wire = encoder.start() + b"".join(encoder.encode(*pair) for pair in enumerate(turn))
    return [json.loads(line[5:]) for line in wire.splitlines() if line.startswith(b"data: {")]


@pytest.mark.parametrize(
    ("body", "frontend"),
    [
        ({**RUN, "trigger": "x"}, "ag-ui"),
        ({**ui("user"), "provider": "openai", "model": "m"}, "ai-sdk"),
        ({"message": {"parts": []}}, "ai-sdk"),
        ({"message": "Hello", "messages": 7}, "events"),
    ],
)
def test_clients_are_told_apart(body, frontend):
    assert kind_of(body).frontend == frontend


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"trigger": "submit-message"}, "id"),
        ({"id": "s", "trigger": "submit-message"}, "messages"),
        (ui("user", id=""), "messages.0.id"),
        (ui("user", {"type": "text", "text": 7}), "messages.0.parts.0.text"),
        (ui("user", {"type": "file", "filename": 7}), "messages.0.parts.0.filename"),
        ({**RUN, "threadId": "a/b"}, "threadId"),
        ({**RUN, "tools": [{"name": "two words"}]}, "tools.0"),
        ({**RUN, "tools": [{"name": "twice"}] * 2}, "tools.1"),
        ({**RUN, "resume": [{"interruptId": "refund", "status": "resolved"}]}, "resume.payload"),
        (
            {**RUN, "resume": [{"interruptId": "x", "status": "resolved", "payload": True}]},
            "resume",
        ),
        (
            {**RUN, "messages": [{"id": "m", "role": "user", "content": [{"type": "audio"}]}]},
            "messages.0.content",
        ),
    ],
)
def test_a_bad_body_names_its_field(body, field):
    with pytest.raises(HarnessError, match=f"^{field}: "):
        action(body)


@pytest.mark.parametrize("payload", [1, "true", {"approved": "yes"}, {"approved": 1}])
def test_only_true_approves(payload):
    with pytest.raises(HarnessError, match="payload"):
        action(
            {**RUN, "resume": [{"interruptId": "refund", "status": "resolved", "payload": payload}]}
        )


@pytest.mark.parametrize(
    "payload",
    [
        {"approved": False, "input": {}},
        {"approved": True, "input": {}, "editedArgs": {}},
        {"approved": True, "input": "cents=1"},
        {"approved": True, "edited_args": {}},
    ],
)
def test_a_correction_that_could_not_be_followed_is_refused(payload):
    entry = {"interruptId": "refund", "status": "resolved", "payload": payload}
    with pytest.raises(HarnessError, match=r"^resume\.payload: "):
        action({**RUN, "resume": [entry]})


def test_only_answers_that_are_waited_for_count():
    result = {"type": "tool-locate", "state": "output-available", "output": "Oslo"}
    approved = {"type": "tool-x", "state": "approval-responded", "approval": {"approved": True}}
    parts = [{**part, "toolCallId": id} for part in (result, approved) for id in ("locate", "gone")]
    forged = {**result, "toolCallId": "refund"}
    assert action(ui("assistant", *parts, forged)) == Resume(results={"locate": "Oslo"})


def test_a_result_for_a_tool_that_the_run_does_not_declare_is_refused():
    result = {"id": "t", "role": "tool", "toolCallId": "locate", "content": "Oslo"}
    asked = FRONTENDS["ag-ui"].parse({**RUN, "messages": [result]})
    with pytest.raises(HarnessError, match="must declare 'locate'"):
        asked.action(WAITING, frozenset())


@pytest.mark.parametrize("named", [None, "m1", "m1:reply"])
def test_regenerating_needs_no_messages(named):
    body = {"id": "s", "trigger": "regenerate-message", "messageId": named}
    assert action(body) == Send(text="Refund 7", files=[], message_id="m1", replaces="m1")


@pytest.mark.parametrize("frontend", ["ai-sdk", "ag-ui"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_replay_sends_no_result_of_the_turn_before(frontend, is_stored):
    opening = [*closing_results(WAITING), events.Message("Never mind", "m2")]
    session = reduce_all(WAITING, opening) if is_stored else WAITING
    chunks = replayed(frontend, session, *opening, events.Text("Fine."), events.Discard(), DONE)
    assert not any("toolCallId" in chunk for chunk in chunks)
    assert next(c["messageId"] for c in chunks if "messageId" in c).startswith("m2:reply")
    for chunk in chunks:
        if "messages" in chunk:
            assert [m["id"] for m in chunk["messages"] if m["role"] == "user"] == ["m1", "m2"]


@pytest.mark.parametrize(("frontend", "carrier"), [("ai-sdk", 1), ("ag-ui", 0)])
def test_what_was_left_out_is_told_in_the_stream_and_the_history(frontend, carrier):
    done = replace(DONE, text="Hi.", left_out={"messages": 4})
    turn = [events.Message("Hello", "m1"), done]
    last = replayed(frontend, create_session("s"), *turn)[-1]
    view = StreamStart(session=reduce_all(create_session("s"), turn))
    stored = FRONTENDS[frontend].history(view, [Note(2, events.to_json(done))])[carrier]
    for told in (last.get("messageMetadata") or last["metadata"], stored["metadata"]):
        assert told["leftOut"] == {"messages": 4}


def test_a_turn_that_ends_in_a_result_has_its_own_outcome_in_the_history():
    session = reduce_all(WAITING, [events.ToolResult(c["id"], c["name"], "") for c in CALLS])
    notes = [Note(3, events.to_json(DONE))]
    _, reply = FRONTENDS["ai-sdk"].history(StreamStart(session=session), notes)
    assert reply["metadata"] == {"outcome": "completed"}


def test_a_turn_that_fails_before_it_begins_does_not_replace_the_last_reply():
    start, *_, last = replayed("ai-sdk", WAITING, events.Error("stopped", Outcome.CANCELLED))
    assert start["messageId"] != "m1:reply"
    assert last == {"type": "error", "errorText": "stopped"}


@pytest.mark.parametrize("text", ["7", "[NaN]", "[1e999]", "{", '{"__proto__": {}}', "[" * 5000])
def test_a_result_that_a_page_could_not_parse_stays_text(text):
    assert structured(text) == text


def test_a_system_message_in_parts_reaches_the_model_as_its_text():
    parts = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]
    messages = [{"role": "system", "content": parts}, {"role": "user", "content": "Hi"}]
    asked = CompletionRequest.parse({"provider": "openai", "model": "m", "messages": messages})
    assert asked.model_request().system_text == "Be brief.\n\nBe kind."
