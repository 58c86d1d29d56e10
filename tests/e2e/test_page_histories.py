"""A page's history decides only by its ids, and one that the server lacks is not passed over."""

import httpx
import pytest

from tests.e2e.conftest import unique
from tests.e2e.hosted import calls_with, held, refusal
from tests.e2e.shop_agent import breaks_off, heard, says, shop
from tests.support.service import PATIENCE

CHAT, ASSISTANT_UI = "/api/chat", "/api/chat/assistant-ui"
AGENTS = """
[agents.default]
model = "shop/m"
prompt = "You are the shop's assistant."
tools = ["tests.e2e.shop_agent:note"]
"""


def ai_sdk(id, said):
    messages = [{"id": i, "role": r, "parts": [{"type": "text", "text": t}]} for i, r, t in said]
    stock = {"trigger": "submit-message", "metadata": {}, "tools": {}}
    return {"id": id, "messages": messages, **stock}


def ag_ui(id, said):
    messages = [{"id": id, "role": role, "content": text} for id, role, text in said]
    return {"threadId": id, "runId": "aB3dE6g", "messages": messages, "forwardedProps": {}}


@pytest.fixture(scope="module")
def api(provider):
    with (
        shop(provider, AGENTS, {}) as server,
        httpx.Client(base_url=server.url, timeout=PATIENCE) as api,
    ):
        yield api


@pytest.fixture(params=[ai_sdk, ag_ui])
def post(request, api):
    def post(*said, path=CHAT):
        return api.post(path, json=request.param(post.id, said))

    post.id = unique()
    return post


@pytest.mark.parametrize(("path", "count"), [(CHAT, 3), (ASSISTANT_UI, 1)])
def test_only_on_assistant_uis_path_does_a_lone_message_begin_anew(post, up, path, count):
    up.script(says("Hi."))
    post(("hI9kL2n", "user", "One"), path=path)
    post(("oP4qR7s", "user", "Two"), path=path)
    assert len(heard(up)) == count


@pytest.mark.parametrize("path", [CHAT, ASSISTANT_UI])
def test_a_conversation_that_the_server_lacks_is_refused(api, post, up, path):
    said = ("a", "user", "No penicillin"), ("b", "assistant", "Noted."), ("c", "user", "What now?")
    reply = post(*said, path=path)
    assert (refusal(reply), up.requests) == ((409, "stale_request"), [])
    assert "no such conversation" in reply.text
    assert api.get(f"/api/sessions/{post.id}").status_code == 404


def test_a_greeting_and_a_message_that_never_arrived_are_named_as_dropped(post, up):
    up.script(says("Hi."))
    lost = ("a", "assistant", "Welcome!"), ("b", "user", "Lost"), ("c", "assistant", "")
    reply = post(*lost, ("d", "user", "Hello"))
    assert reply.headers["x-lastword-warning"].endswith(": 'messages.0', 'messages.1'")
    assert heard(up) == [("user", "Hello")]
    reply = post(("d", "user", "Hello"), ("d:reply", "assistant", "Hi."), ("e", "user", "More"))
    assert "x-lastword-warning" not in reply.headers


@pytest.mark.parametrize(("body", "first"), [(ai_sdk, '"start"'), (ag_ui, '"RUN_STARTED"')])
def test_assistant_uis_path_resumes_and_stops_a_turn_in_its_own_protocol(api, up, body, first):
    up.script(held()[0])
    with api.stream("POST", ASSISTANT_UI, json=body(id := unique(), [("a", "user", "Hi")])):
        with api.stream("GET", f"{ASSISTANT_UI}/{id}/stream") as replay:
            assert first in next(replay.iter_lines())
        assert api.post(f"{ASSISTANT_UI}/{id}/stop").json() == {"stopped": True}


def test_assistant_uis_path_takes_no_other_client(api):
    assert refusal(api.post(ASSISTANT_UI, json={"message": "Hi"})) == (400, "invalid_request")


def test_a_reply_does_not_grow_with_the_edits_before_it(post, up):
    sizes = []
    for _ in range(25):
        up.script(calls_with("note", text="x" * 10_000), breaks_off(), says("Noted."))
        sizes.append(len(post(("a", "user", "Note it")).content))
    assert sizes[-1] < 1.2 * sizes[7]
