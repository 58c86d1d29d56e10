"""Fallbacks: when they are tried, what they are sent, and when an upstream is skipped for them."""

import gzip
import json
import time

import pytest

from tests.e2e.conftest import CHAT, PATHS, event, question
from tests.e2e.retrying import EFFECTS, GOOD, MODES, PREAMBLE, WHOLE, failure
from tests.support.service import Service
from tests.support.upstream import Reply

KEY, MINE = "sk-of-the-backup", "sk-of-the-client"
HELD = 'api_key_env = "BACKUP_KEY"\n'
LENT = HELD + 'lend_key = true\nmodels = ["m", "small"]\n'
SKIP_FOR = 1
# At the first provider, and at the second, where the path's first segment tells them apart.
PRIMARIES = {
    "main": 'fallbacks = ["backup/small"]',
    "same": 'fallbacks = ["backup", "local"]',
    "chain": 'retries = 1\nfallbacks = ["stubborn", "local"]',
    "choosy": 'fallbacks = ["kept", "backup/large", "claude", "responses"]',
    "keyless": 'fallbacks = ["local", "backup"]',
    "lender": LENT + 'fallbacks = ["local"]',
    "own": 'fallbacks = ["own/small"]',
    "junk": 'fallbacks = ["backup/small"]',
    "shaky": 'skip_after = 3\nskip_for = 600\nfallbacks = ["local"]',
    "blameless": 'skip_after = 1\nskip_for = 600\nfallbacks = ["local"]',
    "probed": f'skip_after = 1\nskip_for = {SKIP_FOR}\nfallbacks = ["local"]',
}
FALLBACKS = {
    "backup": LENT,
    "kept": HELD,
    "local": "",
    "stubborn": 'retries = 2\nfallbacks = ["backup"]',
    "claude": 'dialect = "anthropic-messages"',
    "responses": 'dialect = "openai-responses"',
}


@pytest.fixture
def spare(second_provider, up):
    """The first provider is down, and the second is well."""
    up.script(failure(503))
    second_provider.requests.clear()
    second_provider.script(GOOD)
    return second_provider


@pytest.fixture(scope="module")
def service(provider, second_provider, closed_url):
    tables = {name: (provider.url, extra) for name, extra in PRIMARIES.items()}
    tables |= {name: (f"{second_provider.url}/{name}", extra) for name, extra in FALLBACKS.items()}
    tables["closed"] = (closed_url, 'fallbacks = ["local"]')
    config = "retries = 0\nretry_backoff = 0.01\nskip_after = 1000\nallow_hold = true\n" + "".join(
        f'[upstreams.{name}]\nbase_url = "{url}"\n{extra}\n'
        for name, (url, extra) in tables.items()
    )
    with Service(upstream=provider.url, config=config, env={"BACKUP_KEY": KEY}) as service:
        yield service
        assert KEY not in service.stdout + service.stderr
        assert MINE not in service.stdout + service.stderr


@pytest.fixture
def tried(service, ask):
    """The upstreams that a request went to, in order."""

    def tried(*args, **fields):
        return [attempt["upstream"] for attempt in service.record(ask(*args, **fields))["attempts"]]

    return tried


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "first", [failure(503), failure(408), failure(501), Reply([PREAMBLE], ending="reset")]
)
def test_a_fallback_answers_with_no_retries(ask, up, spare, service, mode, first):
    up.script(first)
    reply = ask("main", headers={"x-lastword-mode": mode})
    assert (reply.status, reply.body, reply.broke) == (200, WHOLE, False)
    assert reply.headers["x-lastword-upstream"] == "backup"
    record = service.record(reply)
    assert (record["upstream"], record["model"], record["rescued"]) == ("main", "m", True)
    attempts = [(attempt["upstream"], attempt["model"]) for attempt in record["attempts"]]
    assert attempts == [("main", "m"), ("backup", "small")]
    assert spare.requests[0].json() == question("small")


@pytest.mark.parametrize(
    ("path", "target", "key", "kept"),
    [
        (f"{CHAT}?", CHAT, ("authorization", f"Bearer {KEY}"), "openai-beta"),
        ("/v1/responses?", "/v1/responses", ("authorization", f"Bearer {KEY}"), "openai-beta"),
        (
            "/openai/deployments/m/chat/completions?api-version=1&",
            "/openai/deployments/small/chat/completions?api-version=1",
            ("authorization", f"Bearer {KEY}"),
            "traceparent",
        ),
        ("/v1/messages?beta=true&", "/v1/messages?beta=true", ("x-api-key", KEY), "anthropic-beta"),
        (
            PATHS["gemini"] + "&",
            "/v1beta/models/small:streamGenerateContent?alt=sse",
            ("x-goog-api-key", KEY),
            "traceparent",
        ),
    ],
)
def test_a_fallback_has_its_own_key_and_none_of_the_clients(
    ask, up, spare, path, target, key, kept
):
    places = ("authorization", "x-api-key", "x-goog-api-key", "api-key", "cookie", "x-gateway-auth")
    headers = dict.fromkeys((*places, "openai-organization"), MINE) | {kept: "kept"}
    ask("main", path=f"{path}key={MINE}&access_token={MINE}", headers=headers)
    assert all(up.requests[0].headers[place] == MINE for place in places)
    assert KEY not in str(up.requests[0].headers.raw)
    (request,) = spare.requests
    assert request.target.decode() == f"/backup{target}"
    assert (request.headers[key[0]], request.headers[kept]) == (key[1], "kept")
    assert MINE not in str(request.headers.raw)


def test_a_compressed_request_reaches_a_fallback_whole(send, spare, service):
    asked = question(messages=["blåbær \ud83d"], seed=2**70, temperature=0.1)
    body, headers = gzip.compress(json.dumps(asked).encode()), {"content-encoding": "gzip"}
    send("POST", f"{service.url}/same{CHAT}", content=body, headers=headers)
    assert spare.requests[0].json() == asked
    assert "content-encoding" not in spare.requests[0].headers


def test_a_long_model_name_reaches_a_fallback_whole(ask, spare):
    model = "/models" * 100
    ask("keyless", model)
    assert spare.requests[0].json()["model"] == model


def test_each_upstream_has_its_own_retries_and_only_the_first_its_fallbacks(tried, spare):
    spare.script(failure(503))
    assert tried("chain") == ["chain"] * 2 + ["stubborn"] * 3 + ["local"]


def test_a_wait_that_is_too_long_leads_straight_to_a_fallback(tried, up, spare):
    up.script(failure(503, {"retry-after": "3600"}))
    assert tried("chain") == ["chain", "stubborn"]


def test_a_fallback_that_cannot_serve_is_passed_over(tried, spare, service):
    assert tried("choosy") == ["choosy", "responses"]
    assert tried("choosy", path="/v1/messages") == ["choosy", "claude"]
    assert tried("choosy", path=PATHS["gemini"]) == ["choosy"]
    assert service.total("retry_decisions_total", upstream="kept", decision="key_not_lent") == 3
    assert service.total("retry_decisions_total", upstream="choosy", decision="failover") == 2


def test_a_fallbacks_key_is_lent_on_the_usual_terms(tried, spare):
    assert tried("same") == ["same", "backup"]
    assert tried("same", "unlisted") == ["same", "local"]
    assert tried("same", models=["large"]) == ["same", "local"]
    assert tried("same", headers={"origin": "http://localhost:3000"}) == ["same", "local"]


@pytest.mark.parametrize("status", [401, 429])
def test_a_refused_key_leads_on_unless_it_is_the_clients(tried, up, spare, status):
    spare.script(failure(status))
    assert tried("keyless") == ["keyless", "local", "backup"]
    up.script(failure(status))
    assert tried("lender", headers={"authorization": f"Bearer {MINE}"}) == ["lender"]
    assert tried("lender") == ["lender", "local"]
    assert "authorization" not in spare.requests[-1].headers


@pytest.mark.parametrize(
    "first",
    [
        failure(400),
        failure(401),
        failure(429),
        Reply([PREAMBLE, event({"error": {"code": "context_length_exceeded"}})]),
        Reply([PREAMBLE, event({"error": {"code": "insufficient_quota"}})]),
    ],
)
def test_a_clients_own_failure_leads_to_no_fallback_and_no_skipping(tried, up, spare, first):
    up.script(first)
    assert tried("blameless") + tried("blameless") == ["blameless"] * 2


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("openai-responses", {"previous_response_id": "resp_1"}),
        ("openai-responses", {"conversation": "conv_1"}),
        ("anthropic-messages", {"container": "container_1"}),
        ("gemini", {"cachedContent": "cachedContents/1"}),
    ],
)
def test_a_request_that_needs_the_providers_state_has_no_fallback(tried, spare, dialect, fields):
    assert tried("closed", path=PATHS[dialect]) == ["closed", "local"]
    assert tried("closed", path=PATHS[dialect], **fields) == ["closed"]


@pytest.mark.parametrize(("dialect", "fields"), EFFECTS)
def test_a_request_with_effects_goes_to_no_fallback_once_sent(tried, spare, dialect, fields):
    assert tried("main", path=PATHS[dialect], **fields) == ["main"]


def test_only_generation_falls_back(tried, spare):
    assert tried("main", path="/v1/embeddings") == ["main"]


def test_another_model_at_the_same_upstream_is_a_fallback(ask, up, spare):
    up.script(failure(503), GOOD)
    assert ask("own").body == WHOLE
    assert [request.json()["model"] for request in up.requests] == ["m", "small"]


def test_a_fallbacks_answer_admits_no_junk_model(tried, spare, service):
    assert tried("junk", "nonsense") == ["junk", "backup"]
    assert not service.samples("deliveries_total", model="nonsense")
    assert service.total("deliveries_total", upstream="junk", model="other", rescued="true") == 1


def test_an_upstream_is_skipped_after_failures_in_a_row(ask, tried, up, spare, service):
    cut = Reply([PREAMBLE])  # a 200, so that only the audit shows it
    up.script(cut, cut, GOOD, cut)
    failed = ["shaky", "local"]
    assert [tried("shaky") for _ in range(6)] == [failed] * 2 + [["shaky"]] + [failed] * 3
    reply = ask("shaky")
    assert (reply.headers["x-lastword-upstream"], len(up.requests)) == ("local", 6)
    assert service.record(reply)["rescued"] is True
    assert service.total("retry_decisions_total", upstream="shaky", decision="skip") == 1
    assert tried("shaky", previous_response_id="resp_1") == ["shaky"]


def test_a_probes_answer_ends_the_skipping(tried, up, spare):
    assert tried("probed") == ["probed", "local"]
    time.sleep(SKIP_FOR)
    assert tried("probed") == ["probed", "local"]  # a probe that fails costs its client nothing
    time.sleep(SKIP_FOR)
    up.script(GOOD)
    assert tried("probed") + tried("probed") == ["probed"] * 2
