"""The OpenAPI document is true: real requests and replies fit it."""

import pytest
from jsonschema import Draft202012Validator

from tests.e2e.hosted import Site, calls, fails, held, says

CHAT, STREAM, STOP = "/api/chat", "/api/chat/{id}/stream", "/api/chat/{id}/stop"
SESSIONS, SESSION = "/api/sessions", "/api/sessions/{id}"
USER = {"id": "m1", "role": "user"}
BODIES = {
    "events": {"message": "x"},
    "ai-sdk": {"id": "a", "messages": [USER | {"parts": [{"type": "text", "text": "x"}]}]},
    "ag-ui": {"threadId": "g", "runId": "r", "messages": [USER | {"content": "x"}]},
}
PATHS = [*BODIES.items(), *(("assistant-ui", BODIES[name]) for name in ("ai-sdk", "ag-ui"))]


@pytest.fixture(scope="module")
def chat(tmp_path_factory, provider):
    with Site(tmp_path_factory.mktemp("site"), provider, "max_message_length = 9").serve() as chat:
        yield chat


@pytest.fixture(scope="module")
def document(chat):
    return chat.get("/openapi.json").json()


@pytest.fixture
def check(chat, document):
    def validate(value, schema):
        Draft202012Validator({**schema, "components": document["components"]}).validate(value)

    def check(status, method, path, id="s", **request):
        reply = chat.request(method, path.format(id=id), **request)
        assert reply.status_code == status, reply.text
        operation = document["paths"][path][method]
        if status == 200 and "json" in request:
            body = operation["requestBody"]["content"]["application/json"]
            validate(request["json"], body["schema"])
        described = operation["responses"][str(status)]
        for name, header in described.get("headers", {}).items():
            assert name in reply.headers or not header.get("required")
        if status == 204:
            assert "content" not in described
            return
        media = reply.headers["content-type"].partition(";")[0]
        schema = described["content"][media]["schema"]
        validate(reply.json() if media == "application/json" else reply.text, schema)

    return check


def test_every_reference_and_operation_is_named_once(chat, document):
    text = chat.get("/openapi.json").text
    named = {piece.partition('"')[0] for piece in text.split("#/components/schemas/")[1:]}
    assert named <= document["components"]["schemas"].keys()
    ids = [op["operationId"] for path in document["paths"].values() for op in path.values()]
    assert len(ids) == len(set(ids))
    assert "/openapi.json" in chat.get("/docs").text


@pytest.mark.parametrize(("frontend", "body"), PATHS)
def test_each_frontend(check, up, frontend, body):
    up.script(says("Hi."))
    path = f"{CHAT}/{frontend}"
    check(200, "post", path, json=body)
    check(400, "post", path, json={})
    check(403, "post", path, headers={"origin": "null"})
    check(204, "get", f"{path}/{{id}}/stream", "none")
    check(404, "post", f"{path}/{{id}}/stop", "none")


def test_a_sessions_life(chat, check, up):
    ask = {"sessionId": "s", "message": "x"}
    up.script(calls("lookup"), says("Hi."), fails(400), calls("refund"), held()[0])
    check(200, "post", f"{CHAT}/events", json=ask | {"stream": False})
    check(502, "post", f"{CHAT}/events", json=ask | {"stream": False})
    check(200, "post", CHAT, json=ask)
    for format in BODIES:
        check(200, "get", SESSION, params={"format": format})
    check(200, "get", SESSIONS, params={"limit": 1})
    check(200, "get", STREAM, headers={"last-event-id": "0"})
    check(410, "get", STREAM, headers={"last-event-id": "1"})
    check(413, "post", CHAT, json={"message": "x" * 10})
    stream = chat.begin("s", message="x").until("text")
    check(409, "post", CHAT, json=ask)
    check(200, "post", STOP)
    stream.rest()
    check(204, "delete", SESSION)
    check(404, "get", SESSION)
    check(400, "get", SESSIONS, params={"limit": "x"})


def test_a_refused_completion(check, up):
    up.script(fails(400))
    body = {"provider": "anthropic", "model": "m", "messages": [{"role": "user", "content": "x"}]}
    check(400, "post", f"{CHAT}/completion", json=body)
