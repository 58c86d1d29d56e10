"""Failover never strands a conversation, and never takes a retry from the client."""

import json

import pytest

from tests.e2e.conftest import JSON, PATHS, WORD, event, unique
from tests.e2e.delivery import tables
from tests.e2e.retrying import GOOD, MODES, PREAMBLE, WHOLE, failure
from tests.support.service import Service
from tests.support.upstream import Reply

RESPONSES = PATHS["openai-responses"]
NOT_FOUND = failure(400, code="previous_response_not_found", message="own")

every_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture
def spare(second_provider, up):
    up.script(failure(503, {"retry-after": "1"}, message="own"))
    second_provider.requests.clear()
    return second_provider


@pytest.fixture(scope="module")
def config(provider, second_provider, tmp_path_factory):
    database = tmp_path_factory.mktemp("replicas") / "lastword.db"
    config = f'retries = 0\nallow_hold = true\ndatabase = "{database}"\n' + tables(
        provider.url,
        main='fallbacks = ["spare"]; skip_after = 1000',
        shaky='fallbacks = ["spare"]; skip_after = 1; skip_for = 600',
    )
    return config + tables(second_provider.url, spare="skip_after = 1000")


@pytest.fixture(scope="module")
def replica(provider, config):
    with Service(upstream=provider.url, config=config) as replica:
        yield replica


@pytest.fixture(scope="module")
def service(provider, config):
    with Service(upstream=provider.url, config=config) as service:
        yield service


def answer(name, streamed=False):
    thought = {"type": "reasoning", "id": f"rs_{name}", "encrypted_content": name * 40}
    response = {"id": f"resp_{name}", "object": "response", "status": "completed"}
    response |= {"output": [thought | {"summary": []}]}
    if not streamed:
        return Reply([json.dumps(response)], headers=JSON)
    steps = ("created", "completed")
    return Reply([event({"type": f"response.{step}", "response": response}) for step in steps])


def built_on(name):
    return [
        {"previous_response_id": f"resp_{name}"},
        {"input": [{"type": "item_reference", "id": f"rs_{name}"}]},
        {"input": [{"type": "reasoning", "encrypted_content": name * 40}]},
    ]


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        *(("openai-responses", fields) for fields in built_on("unknown")),
        ("openai-chat", {"messages": [{"content": [{"file": {"file_id": "file-1"}}]}]}),
        ("anthropic-messages", {"fallback_credit_token": "t1"}),
        ("gemini", {"continuationToken": "Y2s="}),
    ],
)
@pytest.mark.parametrize("size", [0, 3 << 20])
def test_one_accounts_state_goes_to_no_other(ask, spare, dialect, fields, size):
    got = ask("main", path=PATHS[dialect], user="u" * size, **fields)
    assert (got.status, spare.requests) == (503, [])


@every_mode
@pytest.mark.parametrize("streamed", [True, False])
def test_the_turn_after_a_rescued_one_follows_it(ask, up, spare, mode, streamed):
    name, asked = unique(), {"path": RESPONSES, "headers": {"x-lastword-mode": mode}}
    spare.script(answer(name, streamed))
    assert ask("main", stream=streamed, **asked).status == 200
    for fields in built_on(name):
        got = ask("main", stream=streamed, **asked, **fields)
        assert (got.status, got.headers["x-lastword-upstream"]) == (200, "spare")
    assert len(up.requests) == 1


@every_mode
@pytest.mark.parametrize("own", [NOT_FOUND, failure(503)])
@pytest.mark.parametrize("tools", [[], [{"type": "mcp"}]])
def test_it_follows_on_another_replica_too(ask, send, replica, up, spare, mode, own, tools):
    name = unique()
    spare.script(answer(name))
    assert ask("main", path=RESPONSES, stream=False).status == 200
    up.script(own)
    url, headers = f"{replica.url}/main{RESPONSES}", {"x-lastword-mode": mode}
    for fields in built_on(name):
        got = send("POST", url, json={"model": "m", "tools": tools, **fields}, headers=headers)
        assert got.status == 200


def test_the_failure_of_the_fallback_that_has_the_state_stands(ask, send, replica, up, spare):
    name = unique()
    spare.script(answer(name), failure(429))
    assert ask("main", path=RESPONSES, stream=False).status == 200
    up.script(NOT_FOUND)
    asked = {"model": "m", "previous_response_id": f"resp_{name}"}
    assert send("POST", f"{replica.url}/main{RESPONSES}", json=asked).status == 429


def test_a_tools_argument_ties_nobody_to_a_fallback(ask, up, spare):
    call = {"type": "tool_use", "id": "toolu_1", "name": "open", "input": {"file_id": "file_1"}}
    spare.script(
        Reply(
            [json.dumps({"type": "message", "content": [call], "stop_reason": "tool_use"})],
            headers=JSON,
        )
    )
    path = PATHS["anthropic-messages"]
    assert ask("main", path=path, stream=False).status == 200
    ask("main", path=path, stream=False, messages=[{"role": "assistant", "content": [call]}])
    assert (len(up.requests), len(spare.requests)) == (2, 1)


def test_state_that_no_fallback_made_is_sought_at_none(ask, up, spare):
    up.script(NOT_FOUND)
    got = ask("main", path=RESPONSES, previous_response_id="resp_1")
    assert (got.status, spare.requests) == (400, [])


@every_mode
@pytest.mark.parametrize(
    "refusal",
    [
        *map(failure, (400, 401, 404, 429)),
        failure(308, {"location": "https://example.invalid/"}),
        Reply([PREAMBLE], ending="reset"),
        Reply([b": busy\n\n"] * 4, pause=0.2),
    ],
)
def test_a_fallbacks_refusal_leaves_the_failure_that_the_client_retries(
    ask, service, spare, mode, refusal
):
    spare.script(refusal)
    got = ask("main", headers={"x-lastword-mode": mode})
    assert (got.status, got.json()["error"]["message"]) == (503, "own")
    assert (got.headers["retry-after"], got.headers.get("x-should-retry")) == ("1", None)
    record = service.record(got)
    assert record["delivered_attempt"] == 1
    assert (record["fault"], record["kind"], len(record["attempts"])) == (
        "upstream",
        "provider_error",
        2,
    )


def test_a_lost_answer_is_counted_as_the_client_got_it(ask, service, spare):
    spare.script(Reply([PREAMBLE]))
    before = service.total("lost_answers_total", silent="true")
    service.record(ask("main"))
    assert service.total("lost_answers_total", silent="true") == before


def test_a_broken_stream_is_not_made_a_bad_request(ask, up, spare):
    up.script(Reply([WORD]))
    spare.script(failure(400))
    got = ask("main", headers={"x-lastword-mode": "hold"})
    assert (got.status, got.broke) == (200, True) and b"transport_closed" in got.body


@every_mode
def test_a_skipped_upstream_is_tried_if_its_fallback_refuses(ask, up, spare, mode):
    spare.script(GOOD, failure(404))
    assert ask("shaky").body == WHOLE
    up.script(GOOD)
    got = ask("shaky", headers={"x-lastword-mode": mode})
    assert (got.body, got.headers["x-lastword-attempts"]) == (WHOLE, "2")
