"""Edits, regenerations and stale pages, in each client's requests, on both databases."""

import json

import pytest

from tests.e2e.conftest import unique
from tests.e2e.hosted import (
    APPROVE,
    CANCELLED,
    COMPLETED,
    FAILED,
    Site,
    calls,
    ending,
    fails,
    held,
    of,
    refusal,
    says,
)
from tests.support.postgres import DATABASES
from tests.support.service import eventually

READ_ONLY = """
[agents.reader]
model = "local/m"
tools = ["tools.py:lookup"]
read_only = ["lookup"]
"""


@pytest.fixture(scope="module", params=DATABASES)
def site(request, tmp_path_factory, provider):
    url = request.param == "postgresql" and request.getfixturevalue("postgres").new_database()
    site = Site(tmp_path_factory.mktemp("site"), provider, "turn_lease = 3", url)
    with (site.folder / "site.toml").open("a") as settings:
        settings.write(READ_ONLY)
    return site


@pytest.fixture(scope="module")
def chat(site):
    with site.serve() as chat:
        yield chat


@pytest.fixture
def id():
    return unique()


def sent(up):
    """What the model was last given, without its prompt."""
    contents = (message["content"] for message in up.requests[-1].json()["messages"][1:])
    return [c if isinstance(c, str) else "".join(p["text"] for p in c) for c in contents]


def history(chat, id, format):
    return chat.get(f"/api/sessions/{id}", params={"format": format}).json()["messages"]


def chunks(reply):
    assert reply.status_code == 200, reply.text
    return [json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: {")]


class UseChat:
    format = "ai-sdk"

    def __init__(self, chat, id):
        self.chat, self.id, self.path = chat, id, "/api/chat"

    def send(self, shown, id, text):
        said = {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}
        body = {"id": self.id, "messages": [*shown, said], "trigger": "submit-message"}
        return chunks(self.chat.post(self.path, json=body))

    def shown(self):
        return history(self.chat, self.id, self.format)


class AgUi(UseChat):
    format = "ag-ui"

    def send(self, shown, id, text):
        said = {"id": id, "role": "user", "content": text}
        body = {"threadId": self.id, "runId": unique(), "messages": [*shown, said]}
        return chunks(self.chat.post(self.path, json=body))


@pytest.fixture(params=[UseChat, AgUi])
def page(request, chat, id):
    return request.param(chat, id)


def test_a_refund_that_ran_outlives_a_regeneration(chat, site, up, id):
    up.script(calls("refund", id), says("Refunded."), calls("refund", id), says("Not twice."))
    chat.turn(id, message="Refund me")
    chat.turn(id, approval=APPROVE)
    seen = chat.turn(id, regenerate=True)
    assert f'refund with {{"label": "{id}"}} gave: "refunded"' in sent(up)[0]
    assert of(seen, "earlier_calls", "results")[0][0]["content"] == "refunded"
    (second,) = of(seen, "approval_request", "id")
    assert ending(chat.turn(id, approval={"id": second, "approved": False})) == COMPLETED

    results = [m["content"][0] for m in chat.session(id)["messages"] if m["role"] == "tool"]
    assert [result["content"] for result in results] == ["refunded", "The user denied this call."]
    ran, denied = (p for p in history(chat, id, "ai-sdk")[1]["parts"] if "toolCallId" in p)
    assert (ran["output"], denied["state"]) == ("refunded", "output-denied")
    assert ran["callProviderMetadata"] == {"lastword": {"earlier": True}}
    marks = [m.get("metadata") for m in history(chat, id, "ag-ui") if m["role"] == "tool"]
    assert marks == [{"status": "done", "earlier": True}, {"status": "denied", "isError": True}]
    assert site.runs(id) == 1


def test_a_read_only_tool_is_not_told_of(chat, up, id):
    up.script(calls("lookup"), says("Shipped."), says("Again."))
    chat.turn(id, message="Where?", agent="reader")
    chat.turn(id, regenerate=True)
    assert chat.said(id) == ["Where?", "Again."]


def test_a_stopped_regeneration_leaves_the_earlier_answer_with_no_error(chat, up, id):
    reply, gate = held()
    up.script(says("Whole."), reply)
    chat.turn(id, message="Go")
    stream = chat.begin(id, regenerate=True).until("text")
    chat.stop(id)
    assert ending(stream.rest()) == CANCELLED
    gate.set()
    assert (chat.said(id), chat.session(id)["notes"]) == (["Go", "Whole."], [])


def test_notes_go_and_come_back_with_their_exchange(chat, up, id):
    up.script(says("1"), fails(400, "First."), fails(400, "Edited."), says("2"))
    chat.turn(id, message="A", messageId="a\0\ud7ff")
    assert ending(chat.turn(id, message="B")) == FAILED
    before = chat.session(id)
    assert ending(chat.turn(id, message="X", replaces="a\0\ud7ff")) == FAILED
    after = chat.session(id)
    assert (after["messages"], after["notes"]) == (before["messages"], before["notes"])
    assert "First." in after["notes"][0]["event"]["error"]["message"]
    chat.turn(id, message="Y", replaces="a\0\ud7ff")
    assert (chat.said(id), chat.session(id)["notes"]) == (["Y", "2"], [])


@pytest.mark.slow
def test_a_crash_in_a_regeneration_leaves_the_earlier_answer_and_the_call(chat, site, up, id):
    up.script(says("Whole."), calls("hang", id))
    chat.turn(id, message="Go")
    with site.serve() as doomed:
        stream = doomed.begin(id, regenerate=True).until("tool_use")
        eventually(lambda: site.runs(id))
        doomed.service.process.kill()
        stream.drop()
    eventually(lambda: not chat.session(id)["running"])
    asked, call, result, answer = chat.said(id)
    assert (asked, answer, call[0]["name"]) == ("Go", "Whole.", "hang")
    assert "may or may not have run" in result[0]["content"]


def test_a_message_continues_from_what_its_page_shows(page, up):
    up.script(*map(says, "123456"))
    page.send([], "Hello01", "Hello")
    start = page.shown()
    page.send(start, "First01", "To A")
    to_a = page.shown()
    page.send(start, "Edit001", "To B")
    assert sent(up) == ["Hello", "1", "To B"]
    to_b = page.shown()
    page.send(to_a, "Later01", "Sure?")
    assert sent(up) == ["Hello", "1", "To A", "2", "Sure?"]
    page.send(to_b, "Later02", "And?")
    assert sent(up) == ["Hello", "1", "To B", "3", "And?"]
    page.send([], "Alone01", "No history")
    assert sent(up) == ["Hello", "1", "To B", "3", "And?", "5", "No history"]


def test_each_answer_to_one_message_is_a_branch(page, up):
    up.script(*map(says, "1234"))
    page.send([], "a", "Go")
    first = page.shown()
    seen = page.send([], "a", "Go")
    second = page.shown()
    assert first[1]["id"] != second[1]["id"]
    assert second[1]["id"] in [chunk.get("messageId") for chunk in seen]
    page.send(first, "b", "Why 1?")
    assert sent(up) == ["Go", "1", "Why 1?"]
    page.send(second, "c", "Why 2?")
    assert sent(up) == ["Go", "2", "Why 2?"]


def test_assistant_ui_edits_a_first_message_and_sees_the_call_that_ran(page, up):
    page.path = "/api/chat/assistant-ui"
    up.script(calls("lookup"), says("1"), says("2"))
    page.send([], "First01", "To A")
    seen = page.send([], "Edit001", "To B")
    (said,) = sent(up)
    assert ("To A" in said, "- lookup with" in said, said.endswith("To B")) == (False, True, True)
    assert [c.get("output", c.get("content")) for c in seen if "shipped" in c.values()] == [
        "shipped"
    ]
    assert "earlier" in json.dumps(seen)


def test_a_native_page_can_ask_to_be_refused_when_it_is_stale(chat, up, id):
    up.script(*map(says, "123"))
    heard = chat.turn(id, message="A", lastEventId=0)[-1]["#"]
    chat.turn(id, message="B", lastEventId=heard)
    stale = 409, "stale_session"
    assert refusal(chat.ask(id, regenerate=True, lastEventId=heard)) == stale
    latest = chat.session(id)["lastEventId"]
    assert ending(chat.turn(id, message="C", lastEventId=latest)) == COMPLETED
    latest = chat.session(id)["lastEventId"]
    chat.delete(f"/api/sessions/{id}")
    assert refusal(chat.ask(id, message="D", lastEventId=latest)) == stale
    assert chat.get(f"/api/sessions/{id}").status_code == 404
