"""Where a request goes, with which headers, and whether it is judged."""

import json

import pytest

from tests.e2e.conftest import (
    ANSWER,
    CHAT,
    DONE,
    JSON,
    WORD,
    chunk,
    event,
    question,
    reply_on,
    wire,
)
from tests.support.service import Service
from tests.support.upstream import Reply, Upstream


@pytest.mark.parametrize(
    ("sent", "arrives"),
    [
        ("/openai/v1/models", "/v1/models"),
        ("/anthropic/v1/models", "/v1/models"),
        ("/gemini/v1beta/models/", "/v1beta/models/"),
        ("/api/llm/openai/v1/models", "/v1/models"),
        ("/based/v1/models", "/base/path/v1/models"),
        ("/api/llm/based/v1/models", "/base/path/v1/models"),
        ("/openai/", "/"),
        ("/openai/metrics", "/metrics"),
        ("/openai/a%2Fb/%e2%82%AC%20%25%3F%23:c@d", "/a%2Fb/%e2%82%AC%20%25%3F%23:c@d"),
        ("/openai/a//b/c..d/...", "/a//b/c..d/..."),
        ("/openai/a?x=1&x=2&y&z=%2f+%20&w=[../]|?", "/a?x=1&x=2&y&z=%2f+%20&w=[../]|?"),
    ],
)
def test_the_rest_of_the_target_arrives_as_sent(service, up, sent, arrives):
    up.script(Reply([b"ok"]))
    with wire(service, f"GET {sent}") as sock, reply_on(sock) as reply:
        assert (reply.status, reply.read()) == (200, b"ok")
        assert reply.headers["x-lastword-stream-id"]
    assert [request.target.decode() for request in up.requests] == [arrives]


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics"])
def test_the_services_own_routes(service, send, up, path):
    assert send("GET", service.url + path).status == 200
    assert not up.requests


@pytest.mark.parametrize("path", [CHAT, "/v1beta/models", "/typo/v1/messages", "/api/llm/typo/v1"])
def test_with_no_such_upstream_a_404_gives_directions(service, send, up, path):
    got = send("POST", service.url + path, json=question())
    assert got.status == 404
    for name in ("openai", "anthropic", "gemini", "based"):
        assert f"/{name}" in got.json()["error"]["message"]
    assert not up.requests


def test_the_default_upstream_gets_the_whole_path(send, up):
    up.script(Reply(ANSWER))
    with Service("--upstream", f"{up.url}/base/", upstream=up.url) as service:
        record = service.record(send("POST", service.url + CHAT, json=question()))
        send("GET", f"{service.url}/v1beta/models?a=b")
        assert send("GET", f"{service.url}/v2/models").status == 404
    assert (record["upstream"], record["outcome"]) == ("default", "completed")
    assert [r.target.decode() for r in up.requests] == [f"/base{CHAT}", "/base/v1beta/models?a=b"]


@pytest.mark.parametrize(
    "rest", ["../x", "a/../../x", "..", "%2e%2E/x", ".%2e/x", "..%2fx", "..\\x", "..%5cx", "..;/x"]
)
def test_a_path_cannot_leave_the_base_path(service, up, rest):
    up.script(Reply())
    with wire(service, f"GET /based/{rest}") as sock, reply_on(sock) as reply:
        assert reply.status == 400
    assert not up.requests


def test_a_request_cannot_choose_its_own_host(service, up):
    up.script(Reply())
    with Upstream() as other:
        address = f"127.0.0.1:{other.port}"
        for target in (f"{other.url}/openai/x", f"/openai//{address}/x", f"/openai/@{address}/x"):
            with wire(service, f"GET {target}") as sock, reply_on(sock) as reply:
                reply.read()
        assert other.connections == 0


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"])
@pytest.mark.parametrize("body", [b"", b"\x00\xffbody"])
def test_any_method_is_relayed(service, send, up, method, body):
    up.script(Reply([b"made"], status=201))
    got = send(method, f"{service.url}/openai/v1/things", content=body)
    assert (got.status, got.body, got.broke) == (201, b"made", False)
    (request,) = up.requests
    assert (request.method, request.body) == (method, body)
    assert "transfer-encoding" not in request.headers


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("DELETE", 204), ("GET", 304)])
@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_a_reply_with_no_body_leaves_the_connection_usable(service, up, method, status, framing):
    up.script(Reply([] if status == 204 else [b"12345"], status, framing=framing), Reply([b"next"]))
    with wire(service, f"{method} /openai/v1/things") as sock:
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += sock.recv(1) or pytest.fail("the connection closed")
        assert head.startswith(b"HTTP/1.1 %d" % status)
        if (method, framing) == ("HEAD", "length"):
            assert b"content-length: 5\r\n" in head
        sock.sendall(b"GET /openai/next HTTP/1.1\r\nhost: localhost\r\n\r\n")
        with reply_on(sock) as reply:
            assert reply.read() == b"next"


def test_request_headers(service, up):
    up.script(Reply(ANSWER))
    kept = ["authorization: Bearer k", "x-api-key: k", "beta: 1", "beta: 2", "x-name: caf\xe9"]
    dropped = ["connection: X-Hop", "x-hop: 1", "keep-alive: 5", "te: trailers"]
    dropped += ["proxy-authorization: Basic eA==", "X-Lastword-Caller: a", "x-lastword-token: t"]
    with wire(service, f"POST /openai{CHAT}", kept + dropped, b"{}") as sock, reply_on(sock) as r:
        r.read()
    arrived = [b": ".join(pair).decode("latin-1") for pair in up.requests[0].headers.raw]
    ours = [f"host: 127.0.0.1:{up.port}", "content-length: 2", "via: 1.1 lastword"]
    assert sorted(map(str.lower, arrived)) == sorted(map(str.lower, kept + ours))


def test_reply_headers(ask, up):
    kept = [("x-request-id", "req_1"), ("x-ratelimit-remaining-tokens", "9"), ("retry-after", "3")]
    kept += [("set-cookie", "a=1; Path=/openai"), ("set-cookie", "b=2; Path=/openai")]
    kept += [("server", "theirs"), ("date", "today")]
    dropped = [("Connection", "X-Hop"), ("x-hop", "1"), ("Keep-Alive", "5"), ("Alt-Svc", "clear")]
    up.script(Reply(ANSWER, headers=[*kept, *dropped, ("x-lastword-stream-id", "theirs")]))
    first, second = ask().headers, ask().headers
    ids = [*first.get_list("x-lastword-stream-id"), *second.get_list("x-lastword-stream-id")]
    assert len(ids) == len(set(ids) - {"theirs"}) == 2
    ours = ("x-lastword-stream-id", "transfer-encoding")
    assert [pair for pair in first.multi_items() if pair[0] not in ours] == kept
    assert "cookie" not in up.requests[1].headers


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_goes_to_the_client(ask, up, status):
    up.script(Reply(status=status, headers={"location": f"{up.url}/elsewhere"}))
    got = ask()
    assert (got.status, got.headers["location"]) == (status, "/openai/elsewhere")
    assert len(up.requests) == 1


def test_an_unknown_mode_is_refused_by_name(ask, up):
    got = ask(headers={"x-lastword-mode": "loud"})
    assert got.status == 400 and "observe" in got.json()["error"]["message"]
    assert not up.requests


@pytest.mark.parametrize("path", [CHAT, "/v1/files"])
def test_an_offer_of_h2c_is_ignored(service, up, path):
    up.script(Reply(ANSWER))
    offer = ["connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AA"]
    body = json.dumps(question("m" * 500_000)).encode()
    with wire(service, f"POST /openai{path}", offer, body) as sock, reply_on(sock) as reply:
        assert (reply.status, reply.read()) == (200, b"".join(ANSWER))
    (request,) = up.requests
    assert request.body == body and not {"upgrade", "http2-settings"} & set(request.headers)


@pytest.mark.parametrize(
    ("method", "path", "dialect"),
    [
        ("POST", "/deployments/d/chat/completions?api-version=1", "openai-chat"),
        ("POST", "/v1/responses", "openai-responses"),
        ("POST", "/v1/messages?beta=true", "anthropic-messages"),
        ("POST", "/v1beta/models/m:generateContent", "gemini"),
        ("POST", "/v1beta/models/m%3AstreamGenerateContent", "gemini"),
        ("GET", "/v1/responses/resp_1?stream=true&starting_after=3", "openai-responses"),
        ("GET", "/v1/responses/resp_1", None),
        ("GET", "/v1/responses/resp_1?stream=false", None),
        ("GET", CHAT, None),
        ("POST", "/v1/responses/resp_1/cancel", None),
        ("POST", "/v1/threads/thread_1/messages", None),
        ("POST", "/v1/messages/count_tokens", None),
        ("POST", "/v1beta/models/m:countTokens", None),
        ("POST", "/v1/embeddings?next=/chat/completions", None),
    ],
)
def test_only_generation_is_judged(service, send, up, method, path, dialect):
    up.script(Reply())
    record = service.record(send(method, f"{service.url}/openai{path}"))
    assert (record["dialect"], record["outcome"]) == (dialect, dialect and "transport_closed")


def test_a_background_receipt_is_not_judged(service, ask, up):
    receipt = {"id": "resp_1", "object": "response", "status": "queued", "output": []}
    up.script(Reply([json.dumps(receipt)], headers=JSON))
    got = ask(model="queued", path="/v1/responses", stream=False, background=True)
    assert got.json() == receipt
    assert service.record(got)["outcome"] is None
    assert service.total("outcomes_total", model="queued") == 0


def test_a_resumed_stream_may_lack_its_start(service, send, up):
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    response = {"id": "resp_1", "status": "completed", "output": []}
    events = [
        {"type": "response.output_text.delta", "delta": "end", **place},
        {"type": "response.output_text.done", "text": "The end", **place},
        {"type": "response.content_part.done", "part": {"type": "output_text"}, **place},
        {"type": "response.output_item.done", "item": {"type": "message"}, "output_index": 0},
        {"type": "response.completed", "response": response},
    ]
    up.script(Reply([event(e | {"sequence_number": n}) for n, e in enumerate(events, 7)]))
    url = f"{service.url}/openai/v1/responses/resp_1?stream=true&starting_after=6"
    record = service.record(send("GET", url))
    assert (record["outcome"], record["streamed"]) == ("completed", True)


@pytest.mark.parametrize(
    ("chunks", "excused", "otherwise", "advice"),
    [
        ([WORD, DONE], "trusted", "transport_closed", "trust_done"),
        ([WORD, chunk(finish="fini"), DONE], "mapped", "incomplete", "stop_reasons"),
    ],
)
def test_an_excuse_holds_for_one_upstream(service, ask, up, chunks, excused, otherwise, advice):
    up.script(Reply(chunks))
    assert service.record(ask(excused))["outcome"] == "completed"
    record = service.record(ask())
    assert record["outcome"] == otherwise and advice in str(record["diagnostics"])
