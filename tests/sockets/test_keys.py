"""Tokens, private upstreams and lent keys, on a socket."""

import json
import signal

import pytest
from websockets.exceptions import InvalidStatus

from tests.sockets.rig import KEY, RESPONSES, answer, create, dial, opened
from tests.support.service import PATIENCE, Service, eventually

TOKEN, OTHER, SERVERS = "token-" + "t" * 20, "other-" + "o" * 20, "sk-the-servers-key"
AS_KEY = {"authorization": f"Bearer {TOKEN}"}
CONFIG = """
access_tokens_file = "{tokens}"
[upstreams.lender]
base_url = "{url}"
api_key_env = "THE_KEY"
lend_key = true
models = ["gpt-4o"]
public = true
"""


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    (path := tmp_path_factory.mktemp("keys") / "tokens").write_text(f"{TOKEN}\n{OTHER}\n")
    return path


@pytest.fixture(scope="module")
def service(provider, tokens):
    config, env = CONFIG.format(url=provider.url, tokens=tokens), {"THE_KEY": SERVERS}
    with Service(upstream=provider.url, config=config, env=env, is_plain=True) as service:
        service.metrics_token = TOKEN
        yield service


def refusal_of(service, path, headers=None):
    with pytest.raises(InvalidStatus) as refused:
        dial(service, path, headers)
    reply = refused.value.response
    return reply.status_code, json.loads(reply.body)["error"]["code"]


@pytest.mark.parametrize("path", [RESPONSES, "/v1/realtime"])
def test_a_private_upstream_needs_a_token_and_never_sees_it(talk, service, path):
    assert refusal_of(service, f"/openai{path}") == (401, "token_required")
    offer = ["realtime", f"openai-insecure-api-key.{TOKEN}"]
    for how in ({"headers": {"x-lastword-token": TOKEN}}, {"subprotocols": offer}):
        with talk(path=path, **how) as ends:
            got = ends.up.connection.request.headers
        assert TOKEN not in str(got) and got["authorization"] == f"Bearer {KEY}"
    assert got["sec-websocket-protocol"] == "realtime"


@pytest.mark.parametrize("upstream", ["openai", "lender"])
def test_a_token_that_is_the_only_subprotocol_is_named_as_browsers_demand(talk, upstream):
    offer = f"openai-insecure-api-key.{TOKEN}"
    with talk(upstream, headers={"authorization": None}, subprotocols=[offer]) as ends:
        assert ends.client.connection.subprotocol == offer
        assert TOKEN not in str(ends.up.connection.request.headers)


def test_another_sites_page_cannot_use_the_cookie(talk, service):
    headers = {"cookie": f"lastword_token={TOKEN}", "origin": "https://other.test"}
    assert refusal_of(service, f"/openai{RESPONSES}", headers) == (403, "origin_refused")


def test_a_lent_key_is_checked_for_each_response(talk):
    headers = AS_KEY | {"openai-organization": "theirs", "openai-beta": "b"}
    image = [{"type": "image_generation", "model": "gpt-image-1"}]
    with talk("lender", f"{RESPONSES}?model=dear", headers=headers) as ends:
        request = ends.up.connection.request
        assert (request.path, request.headers["authorization"]) == (RESPONSES, f"Bearer {SERVERS}")
        assert (
            request.headers["openai-beta"] == "b" and "openai-organization" not in request.headers
        )
        for fields in ({"model": "dear"}, {"model": None}, {"tools": image}):
            ends.client.send(create(stream_id="a", **fields))
            refusal = ends.client.read()
            assert (refusal["status"], refusal["error"]["code"]) == (403, "key_not_lent")
            assert refusal["stream_id"] == "a"
        ends.client.send(
            '{"model": "dear", "Model": "dear", "type": "response.create", "model": "gpt-4o"}'
        )
        assert ends.up.connection.recv(PATIENCE) == '{"model":"gpt-4o","type":"response.create"}'
        ends.up.send(*answer())
        assert [r["outcome"] for r in ends.responses(4)] == ["error"] * 3 + ["completed"]


@pytest.mark.parametrize("padding", ["", "x" * (2 << 20)], ids=["short", "long"])
def test_no_other_message_can_spend_a_lent_key(talk, padding):
    steer = {"type": "response.steer", "previous_response_id": "resp_1", "input": padding}
    with talk("lender", headers=AS_KEY) as ends:
        for message in (
            steer | {"type": "session.update"},
            steer | {"Type": "response.create"},
            steer | {"model": "dear"},
            steer | {"input": [{"tools": [{"type": "advisor", "model": "dear"}]}, padding]},
            json.dumps([create(model="dear")]),
        ):
            ends.client.send(message)
            assert ends.client.read()["error"]["code"] == "key_not_lent"
        ends.client.send('{"type": "response.create", ' + json.dumps(steer)[1:])
        got = ends.up.connection.recv(PATIENCE)
        assert json.loads(got) == steer and "response.create" not in got


@pytest.mark.parametrize(
    ("path", "headers", "refusal"),
    [
        (RESPONSES, {"authorization": "Bearer lastword"}, (401, "token_required")),
        ("/v1/realtime", AS_KEY, (403, "key_not_lent")),
        ("/openai/deployments/dear/responses", AS_KEY, (403, "key_not_lent")),
        ("/v1/realtime%3F/responses", AS_KEY, (403, "key_not_lent")),
    ],
)
def test_where_no_key_is_lent(talk, service, path, headers, refusal):
    assert refusal_of(service, f"/lender{path}", headers) == refusal


def test_a_clients_own_key_runs_any_model(talk):
    with talk("lender") as ends:
        assert ends.up.connection.request.headers["authorization"] == f"Bearer {KEY}"
        ends.ask(model="dear")


def test_a_reload_spares_sockets_but_a_revoked_token_spends_no_more(talk, service, tokens):
    with (
        talk("lender", headers=AS_KEY) as kept,
        talk("lender", headers={"authorization": f"Bearer {OTHER}"}) as revoked,
        talk("lender", "/v1/realtime") as tunnel,
    ):
        kept.ask()
        tokens.write_text(TOKEN)
        config = service.folder / "lastword.toml"
        config.write_text(config.read_text() + "retries = 1\n")
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: service.total("reloads_total", result="done"))
        kept.up.send(*answer())
        assert kept.client.read_many(len(answer())) == answer()
        kept.ask()
        tunnel.ask()
        revoked.client.send(create())
        assert revoked.client.read()["status"] == 401


@pytest.mark.parametrize("rest", ["", '[upstreams.lender]\nbase_url = "{url}"'])
def test_a_key_that_a_reload_takes_away_is_lent_no_more(provider, tokens, rest):
    config, env = CONFIG.format(url=provider.url, tokens=tokens), {"THE_KEY": SERVERS}
    with (
        Service(upstream=provider.url, config=config, env=env, is_plain=True) as service,
        opened(service, provider, "lender", headers=AS_KEY) as ends,
    ):
        top = config.partition("[upstreams")[0]
        (service.folder / "lastword.toml").write_text(top + rest.format(url=provider.url))
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: "were reloaded" in service.stderr)
        ends.client.send(create())
        assert ends.client.read()["error"]["code"] == "key_not_lent"


def test_a_refusal_of_the_servers_key_is_for_the_operator(talk, service, provider):
    provider.refusal = 401, "{}"
    with pytest.raises(InvalidStatus) as refused:
        dial(service, f"/lender{RESPONSES}", AS_KEY)
    record = service.record(refused.value.response.headers["x-lastword-stream-id"])
    assert (record["fault"], record["must_act"]) == ("upstream", "operator")
