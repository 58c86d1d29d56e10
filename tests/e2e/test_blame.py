"""Whose fault a failure is, as failover, the metrics, the log and hosted agents all read it."""

import json

import pytest

from tests.e2e.conftest import DONE, WORD, event, unique
from tests.e2e.hosted import COMPLETED, Client, Stream, ending, says
from tests.e2e.retrying import GOOD, WHOLE, failure
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

LENT = 'api_key_env = "KEY"\nlend_key = true\nmodels = ["m"]'
CONFIG = """
allow_hold = true
skip_after = 1000

[upstreams.alone]
base_url = "{url}"
{lent}

[upstreams.backed]
base_url = "{url}"
{lent}
fallbacks = ["spare"]

[upstreams.spare]
base_url = "{url}/spare"
{lent}

[upstreams.small]
base_url = "{url}"
max_hold_bytes = 1000

[upstreams.chatty]
base_url = "{url}/chatty"
dialect = "openai-chat"
fallbacks = ["google/flash"]

[upstreams.google]
base_url = "{url}/google"
dialect = "gemini"
api_key_env = "KEY"
lend_key = true
models = ["flash"]

[agents.default]
model = "alone/m"
retries = 0

[agents.backed]
model = "backed/m"
retries = 0

[agents.mixed]
model = "chatty/m"
retries = 0
"""
REFUSED_KEYS = [
    failure(400, type="invalid_request_error", message="Your credit balance is too low."),
    failure(400, code=400, message="API key not valid. Please pass a valid one."),
    failure(402, message="Pay first."),
    failure(403, message="Not for this project."),
    failure(404, code="model_not_found"),
    Reply([event({"error": {"code": "insufficient_quota"}})]),
]
BAD_REQUEST = failure(400, type="invalid_request_error", message="messages: field required")


@pytest.fixture(scope="module")
def service(provider):
    config = CONFIG.format(url=provider.url, lent=LENT)
    with Service(upstream=provider.url, config=config, env={"KEY": "sk-ours"}) as service:
        yield service


@pytest.fixture
def turn(service):
    with Client(service) as client:
        yield lambda agent: Stream(client.ask(unique(), agent=agent, message="Hi")).rest()


@pytest.mark.parametrize("refused", REFUSED_KEYS)
def test_a_refused_server_key_fails_over(ask, turn, up, service, refused):
    up.script(refused, GOOD)
    reply = ask("backed")
    assert (reply.status, reply.body) == (200, WHOLE)
    first, _ = service.record(reply)["attempts"]
    assert (first["kind"], first["fault"]) == ("key_refused", "upstream")

    up.script(refused, says("Hello"))
    assert ending(turn("backed")) == COMPLETED


@pytest.mark.parametrize("refused", REFUSED_KEYS)
def test_with_no_fallback_it_is_a_lost_answer(ask, turn, up, service, refused):
    before = service.total("lost_answers_total", upstream="alone")
    up.script(refused)
    service.record(ask("alone"))
    assert ending(turn("default")) == ("error", "error")
    assert service.total("lost_answers_total", upstream="alone") == before + 2


@pytest.mark.parametrize(
    ("reply", "headers"),
    [(BAD_REQUEST, {}), (REFUSED_KEYS[0], {"authorization": "Bearer sk-theirs"})],
    ids=["a bad request", "the client's own key"],
)
def test_the_clients_fault_neither_fails_over_nor_alerts(ask, up, service, reply, headers):
    before = service.total("lost_answers_total")
    up.script(reply, GOOD)
    record = service.record(ask("backed", headers=headers))
    assert (record["status"], record["fault"], len(up.requests)) == (400, "client", 1)
    assert service.total("lost_answers_total") == before


@pytest.mark.parametrize("code", ["context_length_exceeded", "insufficient_quota"])
def test_nor_is_it_the_upstreams_for_coming_inside_a_200(ask, up, service, code):
    def counts():
        return [
            service.total("outcomes_total", fault="client"),
            service.total("outcomes_total", fault="upstream"),
            service.total("silent_failures_total"),
        ]

    clients, upstreams, silent = counts()
    up.script(Reply([event({"error": {"code": code}})]))
    record = service.record(ask("alone", headers={"authorization": "Bearer sk-theirs"}))
    assert (record["attempts"][0]["status"], record["attempts"][0]["fault"]) == (200, "client")
    assert (record["fault"], record["must_act"]) == ("client", "caller")
    assert counts() == [clients + 1, upstreams, silent]


def test_a_cap_is_not_the_upstreams_fault(ask, up, service):
    up.script(Reply([WORD] * 20))
    record = service.record(ask("small", headers={"x-lastword-mode": "hold"}))
    assert (record["kind"], record["fault"]) == ("stopped", "lastword")
    assert record["error_type"] == "max_hold_bytes"
    assert service.total("outcomes_total", upstream="small", fault="upstream") == 0
    assert service.total("silent_failures_total", upstream="small") == 0


def test_nor_is_a_shutdown_the_clients_in_an_agents_round(up):
    up.script(Reply([WORD], ending="stall"))
    config = 'shutdown_grace = 0\nmodel = "local/m"'
    with (
        Service(f"--upstream=local={up.url}", upstream=up.url, config=config) as service,
        Client(service) as client,
    ):
        stream = client.begin("s", message="Hi").until("text")
        service.process.terminate()
        assert ending(stream.rest()) == ("error", "error")
        (record,) = eventually(service.records)
    assert (record["outcome"], record["error_type"]) == ("error", "shutdown")
    assert (record["kind"], record["fault"]) == ("stopped", "lastword")


def test_an_agents_fallback_is_called_in_its_own_dialect(turn, up):
    candidate = {"content": {"parts": [{"text": "Hello"}]}, "finishReason": "STOP"}
    up.script(failure(503), Reply([event({"candidates": [candidate]})]))
    events = turn("mixed")
    assert (ending(events), events[-1]["text"]) == (COMPLETED, "Hello")
    first, second = up.requests
    assert "messages" in first.json()
    assert second.target == b"/google/v1beta/models/flash:streamGenerateContent?alt=sse"
    assert second.json()["contents"] == [{"role": "user", "parts": [{"text": "Hi"}]}]


def test_a_relayed_request_passes_over_that_fallback(ask, up):
    up.script(failure(503), GOOD)
    assert (ask("chatty").status, len(up.requests)) == (503, 1)


@pytest.mark.parametrize(
    "call",
    [
        {"type": "function", "function": {"name": "lookup", "arguments": json.dumps([1])}},
        {"type": "function", "function": {"name": "lookup", "arguments": json.dumps("x")}},
        {"type": "custom", "custom": {"name": "lookup", "input": "anything"}},
    ],
)
def test_a_call_that_no_tool_can_take_ends_a_hosted_turn_as_invalid(turn, up, call):
    delta = {"tool_calls": [{"index": 0, "id": "c1", **call}]}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls"}
    up.script(Reply([event({"choices": [choice]}), DONE]))
    assert ending(turn("default")) == ("error", "invalid")


def test_proxy_mode_writes_a_request_as_an_agent_would(send, up, service):
    up.script(GOOD)
    asked = {"provider": "openai", "model": "gpt-5", "maxTokens": 9, "stream": True}
    messages = [{"role": "user", "content": "Hi"}]
    assert (
        send("POST", f"{service.url}/api/chat", json=asked | {"messages": messages}).status == 200
    )
    assert up.requests[0].json()["max_completion_tokens"] == 9
