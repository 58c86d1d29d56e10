"""A page in `allowed_origins` gets the same CORS headers from every route, and no other does."""

import pytest

from tests.e2e.conftest import ANSWER, CHAT, WORD, question
from tests.support.service import Service
from tests.support.upstream import Reply

PAGE = "https://app.example"
CONFIG = f"""
allowed_origins = ["{PAGE}"]
[upstreams.openai]
lend_key = true
models = ["m"]
"""
ADMITTED = {"access-control-allow-origin": PAGE, "access-control-allow-credentials": "true"}
READABLE = ADMITTED | {
    "access-control-expose-headers": (
        "x-lastword-session-id, x-lastword-warning, x-lastword-stream-id"
    ),
    "vary": "Origin",
}
RELAYED = f"/openai{CHAT}", question()
COMPLETION = (
    "/api/chat/completion",
    question(provider="openai", messages=[{"role": "user", "content": "Hi"}]),
)


@pytest.fixture(scope="module")
def service(provider):
    with Service(upstream=provider.url, config=CONFIG, env={"OPENAI_API_KEY": "k"}) as service:
        yield service


def cors_of(got):
    return {n: v for n, v in got.headers.items() if n.startswith(("access-control-", "vary"))}


@pytest.mark.parametrize("path", [RELAYED[0], COMPLETION[0]])
def test_a_preflight_is_answered_here(service, up, send, path):
    def preflight(method, **more):
        asked = {f"access-control-request-{n.replace('_', '-')}": v for n, v in more.items()}
        headers = {"origin": PAGE, "access-control-request-method": method, **asked}
        return send("OPTIONS", service.url + path, headers=headers)

    always = ADMITTED | {
        "access-control-allow-methods": "DELETE, GET, HEAD, OPTIONS, PATCH, POST, PUT, QUERY",
        "access-control-max-age": "600",
        "vary": "Origin, Access-Control-Request-Method, Access-Control-Request-Headers, "
        "Access-Control-Request-Private-Network",
    }
    got = preflight("POST", headers="authorization, x-a", private_network="true")
    assert (got.status, got.body) == (200, b"OK")
    assert cors_of(got) == always | {
        "access-control-allow-headers": "authorization, x-a",
        "access-control-allow-private-network": "true",
    }
    got = preflight("PURGE")
    assert (got.status, got.body, cors_of(got)) == (400, b"Disallowed CORS method", always)
    assert not up.requests


def test_any_other_options_request_is_relayed(service, up, send):
    up.script(Reply(status=204))
    got = send("OPTIONS", f"{service.url}/openai/v1/models", headers={"origin": PAGE})
    assert (got.status, cors_of(got), len(up.requests)) == (204, READABLE, 1)


@pytest.mark.parametrize(("path", "body"), [RELAYED, COMPLETION])
def test_our_headers_replace_the_upstreams(service, up, send, path, body):
    theirs = [("access-control-allow-origin", "*"), ("vary", "Accept"), ("vary", "Cookie")]
    up.script(Reply(ANSWER, headers=[("content-type", "text/event-stream"), *theirs]))
    got = send("POST", service.url + path, json=body, headers={"origin": PAGE})
    assert (got.status, got.body) == (200, b"".join(ANSWER))
    assert cors_of(got) == READABLE | {"vary": "Accept, Cookie, Origin"}


@pytest.mark.parametrize(("path", "body"), [RELAYED, COMPLETION])
def test_a_reply_has_one_date_and_a_cut_is_recorded(service, up, send, path, body):
    date = "Tue, 01 Jan 2030 00:00:00 GMT"
    up.script(Reply([WORD], headers={"content-type": "text/event-stream", "date": date}))
    got = send("POST", service.url + path, json=body, headers={"origin": PAGE})
    assert got.headers.get_list("date") == [date]
    assert service.record(got)["outcome"] == "transport_closed"


@pytest.mark.parametrize(
    ("path", "status"), [("/healthz", 200), ("/api/nothing", 404), ("/nowhere/v1/models", 404)]
)
def test_only_a_listed_page_may_read_our_own_replies(service, send, path, status):
    got = send("GET", service.url + path, headers={"origin": PAGE})
    assert (got.status, cors_of(got)) == (status, READABLE)
    for headers in ({"origin": f"{PAGE}.test"}, {}):
        assert cors_of(send("GET", service.url + path, headers=headers)) == {}
