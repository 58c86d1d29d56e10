"""Who may use the agents' routes, and how much."""

import base64
import time

import jwt
import pytest

from tests.e2e.conftest import reply_on, unique, wire
from tests.e2e.hosted import (
    APPROVE,
    COMPLETED,
    Client,
    Site,
    calls,
    ending,
    held,
    of,
    refusal,
    says,
)

SECRET, TOKEN, PAGE = "s" * 32, "t" * 32, "https://shop.example.com"
SETTINGS = f"""
jwt_secret = "{SECRET}"
access_tokens = ["{TOKEN}"]
allowed_origins = ["{PAGE}"]
max_chat_bytes = 5000
max_message_length = 100
max_running_turns = 2
max_turns_per_minute = 4
"""


@pytest.fixture(scope="module")
def local(tmp_path_factory, provider):
    with Site(tmp_path_factory.mktemp("local"), provider).serve() as chat:
        yield chat


@pytest.fixture(scope="module")
def stranger(tmp_path_factory, provider):
    with Site(tmp_path_factory.mktemp("public"), provider, SETTINGS).serve() as chat:
        yield chat


def token(key=SECRET, algorithm="HS256", **changes):
    claims = {"sub": unique(), "exp": time.time() + 600, **changes}
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm)


def holder(stranger, token):
    return Client(stranger.service, headers={"authorization": f"Bearer {token}"})


@pytest.fixture
def ann(stranger):
    with holder(stranger, token()) as ann:
        yield ann


def answers_of_every_route(chat, **headers):
    paths = chat.get("/openapi.json").json()["paths"]
    routes = [
        (method, path) for path in paths if path.startswith("/api/") for method in paths[path]
    ]
    assert len(routes) >= 16
    return [chat.request(m, p.replace("{id}", "s"), headers=headers, json={}) for m, p in routes]


@pytest.mark.parametrize(
    ("headers", "code", "advice"),
    [
        ({"origin": "https://elsewhere.example"}, "origin_refused", "allowed_origins"),
        ({"origin": "null"}, "origin_refused", "allowed_origins"),
        ({"host": "elsewhere.example"}, "host_refused", "allowed_hosts"),
    ],
)
def test_with_open_access_no_route_is_for_other_peoples_pages(local, headers, code, advice):
    for reply in answers_of_every_route(local, **headers):
        assert refusal(reply) == (403, code)
        assert advice in reply.text


def test_with_tokens_every_route_needs_one(stranger):
    for reply in answers_of_every_route(stranger):
        assert refusal(reply) == (401, "token_required")
        assert "lastword_token" in reply.text


BAD_TOKENS = {
    "another secret": lambda: token("x" * 32),
    "unsigned": lambda: token(None, "none"),
    "expired": lambda: token(exp=1),
    "everlasting": lambda: token(exp=None),
    "nobody's": lambda: token(sub=None),
    "an empty subject": lambda: token(sub=""),
    "for another service": lambda: token(aud="billing"),
    "junk": lambda: "a.b.c",
    "deep": lambda: base64.urlsafe_b64encode(b"[" * 3000).decode() + ".e30.e30",
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_a_bad_jwt_is_refused(stranger, kind):
    with holder(stranger, BAD_TOKENS[kind]()) as chat:
        assert refusal(chat.get("/api/sessions")) == (401, "invalid_token")


def test_a_tool_knows_its_user_and_the_provider_sees_no_token(stranger, up):
    up.script(calls("whoami"), says("Hi."))
    with holder(stranger, sent := token(sub="ann")) as ann:
        assert of(ann.turn("s", message="x"), "tool_result", "output") == ["ann"]
    assert not any(sent in value for value in up.requests[0].headers.values())


@pytest.mark.parametrize("other", ["user", "operator"])
def test_nobody_else_reaches_a_users_session(stranger, ann, up, other):
    reply, gate = held()
    up.script(calls("refund"), reply, says("Mine."))
    waiting, running = unique(), unique()
    ann.turn(waiting, message="secret")
    stream = ann.begin(running, message="secret").until("text")
    with holder(stranger, token(sub="operator") if other == "user" else TOKEN) as bob:
        assert "secret" not in bob.get("/api/sessions").text
        assert bob.get(f"/api/sessions/{running}").status_code == 404
        assert bob.delete(f"/api/sessions/{running}").status_code == 404
        for base in ("", "/events", "/ai-sdk", "/ag-ui"):
            assert bob.get(f"/api/chat{base}/{running}/stream").status_code == 204
            assert bob.post(f"/api/chat{base}/{running}/stop").status_code == 404
        assert refusal(bob.ask(waiting, approval=APPROVE)) == (409, "stale_request")
        bob.turn(running, message="x")
        assert bob.said(running) == ["x", "Mine."]
    gate.set()
    assert ending(stream.rest()) == COMPLETED
    assert ann.said(running) == ["secret", "One two."]


@pytest.mark.parametrize("cookie", [token, lambda: TOKEN])
def test_a_cookie_counts_only_from_an_allowed_page(stranger, cookie):
    def status(origin):
        headers = {"cookie": f"lastword_token={cookie()}", "origin": origin}
        return stranger.get("/api/sessions", headers=headers).status_code

    assert [status(o) for o in (PAGE, stranger.service.url, f"{PAGE}.example")] == [200, 200, 403]


def test_cors_is_for_the_listed_origins(stranger):
    asking = {
        "access-control-request-method": "DELETE",
        "access-control-request-headers": "authorization",
    }
    allowed = stranger.options("/api/sessions/s", headers={"origin": PAGE, **asking}).headers
    assert allowed["access-control-allow-origin"] == PAGE
    assert allowed["access-control-allow-headers"] == "authorization"
    refused = stranger.post("/api/chat", headers={"origin": PAGE}).headers
    assert "x-lastword-session-id" in refused["access-control-expose-headers"]
    other = stranger.options("/api/chat", headers={"origin": "https://other.example", **asking})
    assert "access-control-allow-origin" not in other.headers


def test_a_large_body_or_message_is_refused(ann, up):
    up.script(says("Hi."))
    assert ending(ann.turn("s", message="ø" * 100)) == COMPLETED
    assert refusal(ann.ask("s", message="ø" * 101)) == (413, "message_too_long")
    chunked = ann.post("/api/chat", content=iter([b" " * 3000] * 2))
    assert refusal(chunked) == (413, "request_too_large")
    unsent = [f"x-lastword-token: {TOKEN}", "content-length: 5001"]
    with wire(ann.service, "POST /api/chat", unsent) as sock, reply_on(sock) as reply:
        assert reply.status == 413


def test_a_users_turns_are_limited(ann, up):
    reply, gate = held()
    up.script(reply)
    streams = [ann.begin(id, message="x") for id in "ab"]
    refused = ann.ask("c", message="x")
    assert (refused.status_code, "retry-after" in refused.headers) == (429, True)
    assert "max_running_turns (2)" in refused.text
    gate.set()
    assert [ending(stream.rest()) for stream in streams] == [COMPLETED] * 2
    assert [ann.ask("c", message="x").status_code for _ in range(3)] == [200, 200, 429]
    assert "max_turns_per_minute (4)" in ann.ask("c", message="x").text


MALFORMED = {
    b"": "not JSON",
    b'{"message": "\xff"}': "not JSON",
    b"[]": "JSON object",
    b"{}": "message",
    b'{"message": 5}': "message:",
    b'{"message": " "}': "message needs text",
    b'{"message": "a", "regenerate": true}': "exactly one of",
    b'{"message": "a", "stream": "no"}': "stream:",
    b'{"message": "a", "sessionId": "a/b"}': "sessionId:",
    b'{"message": "a", "sessionId": "a\\u0000"}': "sessionId:",
    b'{"message": "a", "sessionId": "\\ud83d"}': "sessionId:",
    b'{"message": "a", "sessionId": "%s"}' % (b"x" * 201): "sessionId:",
    b'{"message": "a", "images": ["photo.png"]}': "image",
    b'{"approval": {"id": "c1", "approved": "yes"}}': "approved:",
    b'{"approval": []}': "approval",
    b'{"clientMessage": {}}': "clientMessage:",
    b'{"workflow": "w", "input": NaN}': "NaN",
    b'{"workflow": "w", "input": 1e999}': "1e999",
    b'{"message": %s}' % (b"[" * 200 + b"]" * 200): "nested",
    b"[" * 100_000: "not JSON",
}


@pytest.mark.parametrize("path", ["/api/chat", "/api/chat/events"])
def test_a_malformed_body_is_named_and_starts_nothing(local, up, path):
    for body, named in MALFORMED.items():
        reply = local.post(path, content=body)
        assert refusal(reply) == (400, "invalid_request"), body[:60]
        assert named in reply.json()["error"]["message"]
    assert (up.requests, local.get("/api/sessions").json()["sessions"]) == ([], [])


def test_a_malformed_parameter_is_named(local):
    replies = {
        "limit": local.get("/api/sessions?limit=0"),
        "before": local.get("/api/sessions?before=nan"),
        "format": local.get("/api/sessions/s?format=xml"),
        "last-event-id": local.get("/api/chat/s/stream", headers={"last-event-id": "x"}),
    }
    for name, reply in replies.items():
        assert (reply.status_code, f"{name}:" in reply.text) == (400, True)
