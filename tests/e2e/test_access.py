"""Who is lent a server's key, for what, and that Lastword's own tokens go nowhere."""

import json

import pytest

from tests.e2e.conftest import ANSWER, CHAT, PATHS, question, reply_on, wire
from tests.support.service import Service
from tests.support.upstream import Reply

KEY, MINE = "sk-of-the-server", "sk-of-the-client"
TOKEN, NEXT_TOKEN = "the+elder/token==", "the-second-token-0123"
PLACES = {
    "own header": ({"x-lastword-token": TOKEN}, ""),
    "second token": ({"x-lastword-token": NEXT_TOKEN}, ""),
    "bearer": ({"authorization": f"bearer  {TOKEN}"}, ""),
    "anthropic": ({"x-api-key": TOKEN}, ""),
    "gemini": ({"x-goog-api-key": TOKEN}, ""),
    "azure": ({"api-key": TOKEN}, ""),
    "query": ({}, f"?key={TOKEN}"),
    "escaped query": ({}, "?key=the%2Belder%2Ftoken%3D%3D"),
    "cookie": ({"cookie": f"lastword_token={TOKEN}"}, ""),
    "quoted cookie": ({"cookie": f'theme=dark; lastword_token="{TOKEN}"'}, ""),
}


def serving(provider, settings):
    config = f"""
        {settings}
        allowed_hosts = ["llm.internal"]
        allowed_origins = ["https://app.example"]
        [upstreams.openai]
        lend_key = true
        models = ["m", "mini-*", "big[1m]"]
        public = true
        [upstreams.falling]
        base_url = "{provider.url}"
        fallbacks = ["openai"]
        skip_after = 1000
        public = true
    """
    env = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    with Service(upstream=provider.url, config=config, env=env) as service:
        yield service
        told = service.stdout + service.stderr + str(service.samples("deliveries_total"))
        assert not [secret for secret in (KEY, MINE, "elder", NEXT_TOKEN) if secret in told]


@pytest.fixture(scope="module")
def service(provider):
    yield from serving(provider, "")


@pytest.fixture(scope="module")
def locked(provider):
    yield from serving(provider, f'access_tokens = ["{TOKEN}", "{NEXT_TOKEN}"]')


@pytest.fixture
def ask_locked(send, locked):
    def ask(path=f"/openai{CHAT}", headers=None):
        return send("POST", locked.url + path, json=question(), headers=headers)

    return ask


@pytest.fixture(autouse=True)
def answering(up):
    up.script(Reply(ANSWER))


def seen(request):
    return str((request.target, request.headers.raw, request.body))


def refusal(reply):
    return reply.status, reply.json()["error"]["code"]


@pytest.mark.parametrize("given", [None, "", "lastword", "browser-uses-server-side-proxy-key"])
@pytest.mark.parametrize(
    ("dialect", "header", "prefix"),
    [
        ("openai-chat", "authorization", "Bearer "),
        ("openai-responses", "authorization", "Bearer "),
        ("anthropic-messages", "x-api-key", ""),
        ("gemini", "x-goog-api-key", ""),
    ],
)
def test_the_key_is_lent_to_a_request_with_none(ask, up, dialect, header, prefix, given):
    headers = {} if given is None else {header: (prefix + given).strip()}
    assert ask(path=PATHS[dialect], headers=headers | {"openai-project": MINE}).status == 200
    assert up.requests[0].headers.get_list(header) == [prefix + KEY]
    assert MINE not in seen(up.requests[0])


def test_a_clients_own_key_passes_through_for_any_model_and_with_no_login(ask, ask_locked, up):
    headers = {"authorization": f"Bearer {MINE}", "x-forwarded-for": "203.0.113.9"}
    ask(model="unlisted", headers=headers)
    ask_locked(headers=headers)
    ask_locked(f"/openai{PATHS['gemini']}&key={MINE}")
    assert [(MINE in seen(r), KEY in seen(r)) for r in up.requests] == [(True, False)] * 3


def test_a_key_is_lent_only_for_generation_and_only_with_lend_key(ask, send, service, up):
    ask(path="/v1/embeddings")
    ask(path="/v1/threads/thread_1/messages")
    send("GET", f"{service.url}/openai/v1/files")
    ask("anthropic", path="/v1/messages")
    assert [KEY in seen(request) for request in up.requests] == [False] * 4


@pytest.mark.parametrize("model", ["m", "mini-2", "big[1m]"])
def test_a_listed_model_is_lent_for(ask, model):
    assert ask(model=model).status == 200


@pytest.mark.parametrize(
    "request_",
    [
        *({"model": model} for model in ("M", "m2", "big1", "", None, ["m"])),
        {"models": ["large"]},
        {"path": "/v1/files%3F/chat/completions"},
        {"path": "/v1beta/models/large:generateContent"},
    ],
)
def test_anything_else_is_refused_before_it_is_sent(ask, service, up, request_):
    reply = ask(**request_)
    assert (reply.status, service.record(reply)["error_type"]) == (403, "key_not_lent")
    assert not up.requests


ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "large"}
IMAGES = {"type": "image_generation", "model": "mini-image"}
ADDED = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": ADVISOR}}
SCHEMA = {"properties": {"model": {"default": "large"}}, "examples": [{"model": "large"}]}
CALL = {"type": "tool_use", "input": {"model": "large", "tools": [ADVISOR]}}
# A long body is not parsed, but read in passing.
each_size = pytest.mark.parametrize("filler", ["", "a" * (5 << 20)], ids=["short", "long"])


@each_size
@pytest.mark.parametrize(
    "request_",
    [
        {"tools": [{"name": "f"}, ADVISOR], "path": "/v1/messages"},
        {"Tools": [{"type": "x", "MODEL": "large"}]},
        {"messages": [{"role": "system", "content": [ADDED]}], "path": "/v1/messages"},
        {"tools": [IMAGES | {"model": "large"}], "path": "/v1/responses"},
        {"tools": [IMAGES | {"svg": {"model": "large"}}], "path": "/v1/responses"},
        {"tools": [{"type": "image_generation"}], "path": "/v1/responses"},
        {"input": [{"type": "additional_tools", "tools": [ADVISOR]}], "path": "/v1/responses"},
        {"model\N{LATIN SMALL LETTER LONG S}": ["large"]},
        {"fallbac\N{KELVIN SIGN}s": "default"},
        {"extra_body": {"fallback_models": ["m", "large"]}},
        *(
            {"model": f"mini-1{mark}large"}
            for mark in (",", " ", ";", "|", "/../", "\n", "@preset/")
        ),
    ],
)
def test_no_other_model_runs_on_the_key(ask, service, up, request_, filler):
    reply = ask(**request_, user=filler)
    assert (reply.status, service.record(reply)["error_type"]) == (403, "key_not_lent")
    assert not up.requests


@each_size
@pytest.mark.parametrize(
    "request_",
    [
        {"tools": [ADVISOR | {"model": "m"}, IMAGES], "tool_choice": {"type": "image_generation"}},
        {"tools": [{"function": {"parameters": SCHEMA}}, {"input_schema": SCHEMA}]},
        {"messages": [{"role": "model", "model": "large", "content": [CALL]}]},
        {"metadata": {"model": "large"}, "response_format": {"json_schema": SCHEMA}},
        {"documents": [{"data": {"model": "Corolla"}}], "tools": [{"headers": {"x-model": "P"}}]},
        {"model": "mini-2024:free@eu/v1.5[1m]"},
    ],
)
def test_a_listed_model_or_the_mere_word_is_no_obstacle(ask, up, request_, filler):
    assert ask(**request_, user=filler).status == 200
    assert up.requests[0].json() == question(**request_, user=filler)


@each_size
def test_a_repeated_key_hides_no_model(send, service, up, filler):
    tools = b'[{"mod\\u0065l": "large", "model": "m"}]'
    body = b'{"model": "m", "user": "%b", "tools": %b}' % (filler.encode(), tools)
    send("POST", f"{service.url}/openai{CHAT}", content=body)
    assert not [request for request in up.requests if b"large" in request.body]


def test_a_stored_response_is_not_read_on_the_servers_key(send, service, up):
    reply = send("GET", f"{service.url}/openai/v1/responses/resp_1?stream=true")
    assert (refusal(reply), up.requests) == ((403, "key_not_lent"), [])


def test_where_the_path_names_the_model_the_body_names_none(send, service, up):
    for path in ("/model/m/converse", "/v1beta/models/m:generateContent"):
        send("POST", f"{service.url}/openai{path}", json={"model": "large", "MODEL": "large"})
    assert [request.json() for request in up.requests] == [{}, {}]


def test_the_provider_can_read_only_the_model_that_was_checked(send, service, up):
    body = b'{"model": "large", "Model": "large", "model": "m"}'
    send("POST", f"{service.url}/openai/openai/deployments/large/chat/completions", content=body)
    assert up.requests[0].json() == {"model": "m"}
    assert "large" not in seen(up.requests[0])


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"host": "page.example"}, "host_refused"),
        ({"host": "localhost.page.example:8080"}, "host_refused"),
        ({"host": "page.example", "origin": "http://page.example"}, "host_refused"),
        ({"origin": "https://page.example"}, "origin_refused"),
        ({"origin": "https://app.example.page.example"}, "origin_refused"),
        ({"origin": "null"}, "origin_refused"),
        ({"host": "localhost:8080", "origin": "http://localhost:3000"}, "origin_refused"),
    ],
)
def test_open_access_still_refuses_other_peoples_pages_the_key(ask, up, headers, code):
    assert (refusal(ask(headers=headers)), up.requests) == ((403, code), [])


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "LOCALHOST:8080", "origin": "http://localhost:8080"},
        {"host": "[::1]:8080"},
        {"host": "127.0.0.2"},
        {"host": "llm.internal:8080"},
        {"origin": "https://app.example"},
    ],
)
def test_an_allowed_host_and_origin_get_in(ask, headers):
    assert ask(headers=headers).status == 200


@pytest.mark.parametrize("place", PLACES)
def test_a_token_gets_in_from_each_place_and_reaches_no_upstream(ask_locked, up, place):
    headers, query = PLACES[place]
    for path in (f"/openai{CHAT}", "/openai/v1/embeddings", f"/anthropic{CHAT}"):
        assert ask_locked(path + query, headers | {"x-forwarded-for": "203.0.113.9"}).status == 200
    up.script(Reply(status=503), Reply(ANSWER))
    assert ask_locked(f"/falling{CHAT}{query}", headers).status == 200
    assert [KEY in seen(request) for request in up.requests] == [True, False, False, False, True]
    assert not [request for request in up.requests if "token" in seen(request)]


def test_what_stands_beside_a_token_is_kept(locked, up):
    headers = [f"cookie: a=1; lastword_token={TOKEN}; b=2", f"authorization: Bearer {MINE}"]
    line = f"POST /openai{CHAT}?a=1+1&key={TOKEN}&b=%2f"
    with wire(locked, line, headers, json.dumps(question()).encode()) as sock, reply_on(sock):
        (request,) = up.requests
    assert request.target.endswith(b"?a=1+1&b=%2f")
    assert (request.headers["cookie"], request.headers["authorization"][7:]) == ("a=1; b=2", MINE)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"authorization": "Bearer lastword"},
        {"x-lastword-token": TOKEN[:-1]},
        {"x-lastword-token": ""},
        {"cookie": f"not_lastword_token={TOKEN}"},
    ],
)
def test_with_tokens_even_this_machine_needs_one(ask_locked, up, headers):
    assert (refusal(ask_locked(headers=headers)), up.requests) == ((401, "token_required"), [])
    up.script(Reply(status=503), Reply(ANSWER))
    assert (ask_locked(f"/falling{CHAT}", headers).status, len(up.requests)) == (503, 1)


def test_the_cookie_counts_only_from_an_allowed_origin(ask_locked, locked):
    def status(origin, place="cookie"):
        return ask_locked(headers=PLACES[place][0] | {"origin": origin}).status

    assert status(locked.url) == status("https://app.example") == 200
    assert status("https://page.example") == status("null") == 403
    assert status("https://page.example", "own header") == 200


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_health_checks_need_no_login(send, locked, path):
    assert send("GET", locked.url + path, headers={"host": "page.example"}).status == 200
