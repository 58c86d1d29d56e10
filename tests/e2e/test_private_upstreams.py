"""A server at a private address, and the metrics, are covered by whatever access is configured."""

import time

import jwt
import pytest

from tests.e2e.conftest import ANSWER, CHAT, question
from tests.e2e.delivery import tables
from tests.support.service import Service
from tests.support.upstream import Reply

TOKEN, SECRET = "t" * 32, "s" * 32
SETTINGS = {"tokens": f'access_tokens = ["{TOKEN}"]\n', "users": f'jwt_secret = "{SECRET}"\n'}
CALLS = [("POST", "/api/generate"), ("DELETE", "/api/delete"), ("GET", "/api/tags")]


@pytest.fixture(scope="module", params=SETTINGS)
def locked(provider, request):
    config = SETTINGS[request.param] + tables(provider.url, ollama="")
    config += tables(f"http://localhost:{provider.port}", named="")
    with Service(upstream=provider.url, config=config, is_plain=True) as service:
        yield service


@pytest.fixture(autouse=True)
def answering(up):
    up.script(Reply(ANSWER))


@pytest.fixture
def statuses(send):
    def statuses(service, upstream, headers=None):
        url = f"{service.url}/{upstream}"
        return {send(method, url + path, json={}, headers=headers).status for method, path in CALLS}

    return statuses


@pytest.mark.parametrize("upstream", ["ollama", "named"])
def test_a_private_upstream_needs_an_access_token(locked, statuses, send, up, upstream):
    users = jwt.encode({"sub": "ann", "exp": time.time() + 600}, SECRET, "HS256")
    for key in ("", "ollama", users):
        assert statuses(locked, upstream, {"x-api-key": key}) == {401}
    assert up.requests == []
    assert b"setting public" in send("GET", f"{locked.url}/{upstream}/api/tags").body
    assert statuses(locked, upstream, {"authorization": f"Bearer {locked.token}"}) == {200}
    assert not [sent for sent in up.requests if "authorization" in sent.headers]


def test_so_do_the_metrics(locked, send):
    url = f"{locked.url}/metrics"
    assert send("GET", url).status == 401
    assert send("GET", url, headers={"authorization": f"Bearer {locked.token}"}).status == 200


def test_an_upstream_can_opt_out_but_not_for_its_fallback(statuses, send, up):
    config = SETTINGS["tokens"] + tables(up.url, shared='public = true; fallbacks = ["openai"]')
    with Service(upstream=up.url, config=config, is_plain=True) as service:
        assert statuses(service, "shared") == {200}
        assert statuses(service, "shared", {"origin": "https://page.example"}) == {403}
        for token, status in (("", 503), (TOKEN, 200)):
            up.script(Reply(status=503), Reply(ANSWER))
            asked = {"json": question(), "headers": {"x-lastword-token": token}}
            assert send("POST", f"{service.url}/shared{CHAT}", **asked).status == status


def test_by_default_neither_needs_a_token(plain, statuses, send):
    assert statuses(plain, "openai") == {200}
    for agent, status in (("Prometheus/3", 200), ("Mozilla/5.0", 403)):
        headers = {"host": "another.example", "user-agent": agent}
        assert send("GET", f"{plain.url}/metrics", headers=headers).status == status


@pytest.mark.parametrize(
    "page",
    [
        {"host": "page.example", "origin": "http://page.example"},
        {"host": "localhost.page.example:8080"},
        {"origin": "https://page.example"},
        {"origin": "http://localhost.page.example"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
    ids=str,
)
def test_but_a_foreign_page_does_not_reach_it(plain, statuses, up, page):
    assert (statuses(plain, "openai", page), up.requests) == ({403}, [])
    assert statuses(plain, "openai", page | {"x-lastword-token": plain.token}) == {200}


@pytest.mark.parametrize(
    "own",
    [
        {"origin": "http://localhost:5173"},
        {"origin": "http://[::1]:5173", "host": "[::1]:8080"},
        {"origin": "tauri://localhost", "sec-fetch-site": "cross-site"},
        {"origin": "vscode-webview://7"},
        {"host": "host.docker.internal:8080"},
    ],
    ids=str,
)
def test_this_machines_own_apps_do(plain, statuses, own):
    assert statuses(plain, "openai", own) == {200}
