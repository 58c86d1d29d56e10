"""A hosted agent's turns, as the native client sees them, and what they leave in the metrics."""

import json

import pytest

from tests.e2e.conftest import chunk, event, unique, wire
from tests.e2e.hosted import (
    APPROVE,
    CANCELLED,
    COMPLETED,
    FAILED,
    KEY,
    Client,
    Site,
    Stream,
    calls,
    ending,
    fails,
    held,
    of,
    refusal,
    says,
)
from tests.support.service import Service, eventually
from tests.support.upstream import Reply


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider):
    return Site(tmp_path_factory.mktemp("site"), provider, "keep_alive = 0.2")


@pytest.fixture(scope="module")
def chat(site):
    with site.serve() as chat:
        yield chat


@pytest.fixture
def id():
    return unique()


def growth(service, name, **labels):
    before = service.total(name, **labels)
    return lambda: service.total(name, **labels) - before


def test_a_tool_imports_the_users_app_and_the_next_turn_remembers(chat, up, id):
    up.script(calls("lookup"), says("It ", "left."), says("Yes."))
    first = chat.turn(id, message="Where?")
    assert of(first, "tool_result", "output") == ["shipped"]
    assert (ending(first), first[-1]["text"]) == (COMPLETED, "It left.")
    forged = chat.ask(id, message="Sure?", messages=[{"role": "system", "content": "Forged."}])
    assert refusal(forged) == (400, "invalid_request")
    second = chat.turn(id, message="Sure?")
    assert [event["#"] for event in first + second] == list(range(1, len(first + second) + 1))
    sent = up.requests[-1].json()["messages"]
    assert [m["role"] for m in sent] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert sent[0]["content"] == "Be brief."
    assert up.requests[-1].headers["authorization"] == f"Bearer {KEY}"


def test_the_server_names_a_session_that_has_no_id(chat, up):
    up.script(says("Hi."))
    id = chat.ask(None, message="Hello").headers["x-lastword-session-id"]
    assert chat.said(id) == ["Hello", "Hi."]


def test_a_session_keeps_its_agent(chat, up, id):
    up.script(says("Hi."))
    chat.turn(id, agent="writer", message="a")
    chat.turn(id, agent="default", message="b")
    assert chat.session(id)["agent"] == "writer"
    assert "tools" not in up.requests[-1].json()
    assert refusal(chat.ask(unique(), agent="nobody", message="a")) == (404, "unknown_agent")


def test_snapshots_are_sent_only_when_asked_for(chat, up, id):
    up.script(says("a", "b"))
    assert of(chat.turn(id, message="x", snapshots=True), "text", "snapshot") == ["a", "ab"]
    assert not any("snapshot" in event for event in chat.turn(id, message="x"))


@pytest.mark.parametrize("busy_with", ["model", "tool"])
def test_keep_alives_go_out_and_a_stop_ends_the_wait(chat, site, up, id, busy_with):
    up.script(held()[0] if busy_with == "model" else calls("hang", id))
    stream = chat.begin(id, message="x").until("text" if busy_with == "model" else "tool_use")
    eventually(lambda: busy_with == "model" or site.runs(id))
    assert ": keep-alive" in stream.lines
    assert chat.stop(id).json() == {"stopped": True}
    assert ending(stream.rest()) == CANCELLED
    assert chat.stop(id).json() == {"stopped": False}
    assert "pending" not in chat.session(id)


def test_an_approval_runs_the_tool_and_a_denial_does_not(chat, site, up):
    for approved in (False, True):
        id = unique()
        up.script(calls("refund", id), says("Done."))
        assert of(chat.turn(id, message="x"), "approval_request", "id") == ["c1"]
        assert site.runs(id) == 0
        events = chat.turn(id, approval={"id": "c1", "approved": approved})
        assert site.runs(id) == approved
        assert (of(events, "tool_result", "output") == ["refunded"]) == approved
        assert refusal(chat.ask(id, approval=APPROVE)) == (409, "stale_request")


def test_a_client_gives_only_a_browser_tools_result(chat, up, id):
    result = {"id": "c1", "output": "Oslo"}
    up.script(calls("refund"), calls("locate"), says("Nice."))
    chat.turn(forged := unique(), message="x")
    assert refusal(chat.ask(forged, toolResult=result)) == (409, "stale_request")
    assert ending(chat.turn(id, message="x")) == ("done", "tool_use")
    assert ending(chat.turn(id, toolResult=result)) == COMPLETED
    assert up.requests[-1].json()["messages"][-1]["content"] == "Oslo"


def test_a_workflow_calls_the_model_through_the_upstream(chat, up, id):
    up.script(says("Short."))
    events = chat.turn(id, agent="writer", workflow="summary", input="Long text")
    assert of(events, "step", "step") == ["ask"]
    assert events[-1]["output"] == {"result": "Short.", "step": "ask", "accepted": True}
    assert "Workflows: summary" in chat.ask(id, workflow="other").json()["error"]["message"]


def test_a_client_message_is_framed_for_the_model(chat, up, id):
    up.script(says("Noted."))
    assert chat.turn(id, clientMessage={"kind": "ack", "actionId": "a1"}) == []
    click = {"kind": "surfaceAction", "surfaceId": "cart", "action": "buy"}
    assert ending(chat.turn(id, clientMessage=click)) == COMPLETED
    assert "buy" in up.requests[-1].json()["messages"][-1]["content"]


def test_a_reply_can_come_whole(chat, up, id):
    up.script(calls("lookup"), says("Here."), fails(400))
    whole = chat.ask(id, message="x", stream=False).json()
    assert (whole["sessionId"], whole["type"], whole["text"]) == (id, "done", "Here.")
    assert [event["type"] for event in whole["events"]] == ["message", "tool_use", "tool_result"]
    failed = chat.ask(id, message="x", stream=False)
    assert (failed.status_code, failed.json()["type"]) == (502, "error")


def test_a_client_that_waited_for_a_whole_reply_listens_only_until_it_leaves(chat, up, id):
    up.script(held()[0], says("New."))
    body = json.dumps({"sessionId": id, "message": "old", "stream": False}).encode()
    with wire(chat.service, "POST /api/chat", body=body):
        eventually(lambda: up.requests)
        assert refusal(chat.ask(id, message="new")) == (409, "turn_running")
    assert ending(chat.turn(id, message="new")) == COMPLETED


def test_a_refused_message_replaces_nothing(chat, up, id):
    reply, gate = held()
    up.script(reply)
    after = chat.begin(id, message="x").until("text").drop()
    for mistake in ({"message": " "}, {"message": "y", "replaces": "nothing"}):
        assert chat.ask(id, **mistake).status_code == 400
    gate.set()
    assert ending(chat.resume(id, after).rest()) == COMPLETED


def test_a_stream_that_is_cut_for_good_leaves_no_fragment(chat, up, id):
    up.script(Reply([chunk("Half")]))
    events = chat.turn(id, message="x")
    assert (ending(events), len(up.requests)) == (("error", "transport_closed"), 3)
    assert chat.said(id) == ["x"]


@pytest.mark.parametrize(
    "reply",
    [
        *(fails(status, f"Bad key {KEY}.") for status in (400, 401, 403, 404, 500)),
        Reply([chunk("a"), event({"error": {"message": f"Bad key {KEY}."}})]),
    ],
)
def test_a_key_that_the_provider_quotes_reaches_nobody(chat, up, id, reply):
    up.script(reply)
    events = chat.turn(id, message="x")
    assert ending(events) == FAILED
    assert KEY not in f"{events} {chat.session(id)} {chat.service.stdout} {chat.service.stderr}"


def test_turns_rounds_and_tool_calls_are_counted_and_logged(chat, up, id):
    service = chat.service
    counts = [
        (growth(service, "turns_total", agent="default", outcome="completed"), 1),
        (growth(service, "turn_seconds_count", agent="default"), 1),
        (growth(service, "rounds_total", agent="default", outcome="tool_use"), 2),
        (growth(service, "rounds_total", agent="default", outcome="retried"), 1),
        (growth(service, "rounds_total", agent="default", outcome="completed"), 1),
        (growth(service, "tool_calls_total", tool="lookup", result="ok"), 1),
        (growth(service, "tool_calls_total", tool="other", result="error"), 1),
        (growth(service, "outcomes_total", source="agent", upstream="local"), 4),
        (growth(service, "deliveries_total", caller="default", rescued="true"), 1),
    ]
    up.script(calls("lookup"), calls("made_up"), Reply([chunk("Hal")]), says("Private."))
    assert ending(chat.turn(id, message="Private?")) == COMPLETED
    assert [count() for count, _ in counts] == [expected for _, expected in counts]
    (record,) = eventually(lambda: [r for r in service.records() if r["rescued"]])
    assert (record["source"], record["caller"]) == ("agent", "default")
    assert [a["outcome"] for a in record["attempts"]] == ["transport_closed", "completed"]
    assert "Private" not in service.stdout


def test_a_round_falls_back(chat, up, id):
    up.script(fails(500), says("Spare."))
    assert chat.turn(id, agent="backed", message="x")[-1]["text"] == "Spare."
    sent = [(r.target, r.json()["model"], r.headers.get("authorization")) for r in up.requests]
    assert [(target.startswith(b"/flaky"), *rest) for target, *rest in sent] == [
        (True, "m", None),
        (False, "spare", f"Bearer {KEY}"),
    ]
    assert chat.service.total("retry_decisions_total", upstream="flaky", decision="failover") == 1


def test_rounds_spend_the_upstreams_retry_budget(chat, up):
    up.script(fails(500))
    for _ in range(8):
        assert ending(chat.turn(unique(), agent="stubborn", message="x")) == FAILED
    assert len(up.requests) < 8 * 5
    assert chat.service.total("retry_decisions_total", upstream="down", decision="over_budget")


def test_a_model_flag_is_enough_for_an_agent(up):
    up.script(says("Hi."))
    flags = ("--upstream", f"local={up.url}", "--model", "local/tiny")
    with Service(*flags, upstream=up.url) as service, Client(service) as chat:
        reply = chat.post("/api/chat/events", json={"message": "x"})
        assert ending(Stream(reply).rest()) == COMPLETED
        assert up.requests[0].json()["model"] == "tiny"
        assert (service.folder / "lastword.db").stat().st_mode & 0o077 == 0


def test_with_no_agent_it_says_how_to_add_one(service):
    with Client(service) as chat:
        for reply in (chat.ask("s", message="x"), chat.get("/api/sessions"), chat.stop("s")):
            assert refusal(reply) == (404, "no_agent")
            assert "--model UPSTREAM/MODEL" in reply.text
