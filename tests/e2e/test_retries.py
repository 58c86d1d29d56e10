"""What is tried again and what is not, how often, and what the client sees of it."""

import threading
import time

import httpx
import pytest

from tests.e2e.conftest import (
    CHAT,
    DONE,
    JSON,
    PATHS,
    SHORT,
    WORD,
    asking,
    chunk,
    event,
    question,
    record_of,
    unique,
)
from tests.e2e.delivery import DOCUMENT
from tests.e2e.retrying import EFFECTS, GOOD, MODES, PREAMBLE, WHOLE, failure
from tests.support.drill import drill_request
from tests.support.service import PATIENCE, Service, eventually
from tests.support.upstream import Reply

SETTINGS = {
    "off": "retries = 0",
    "picky": "retry_empty = true",
    "hasty": f"idle_timeout = {SHORT}\nfirst_byte_timeout = {SHORT}",
    "brief": "retry_deadline = 0.2",
    "slow": "retry_backoff = 100",
    "thrifty": "retry_budget = 0.25",
    "counted": "",
}


def outcomes(record):
    return [attempt["outcome"] for attempt in record["attempts"]]


@pytest.fixture(scope="module")
def service(provider, drill, closed_url):
    tables = {name: (provider.url, extra) for name, extra in SETTINGS.items()} | {
        "drill": (drill.url, ""),
        "picky-drill": (drill.url, "retry_empty = true"),
        "closed": (closed_url, ""),
    }
    config = "retries = 2\nretry_backoff = 0.01\nretry_budget = 20\nallow_hold = true\n" + "".join(
        f'[upstreams.{name}]\nbase_url = "{url}"\n{extra}\n'
        for name, (url, extra) in tables.items()
    )
    with Service(upstream=provider.url, config=f'mode = "observe"\n{config}') as service:
        yield service


@pytest.fixture
def drilled(service, send):
    """A request whose first attempts have a fault."""

    def drilled(dialect, mode, fault, upstream="drill", attempts=1, **wishes):
        url = f"{service.url}/{upstream}"
        request = drill_request(url, dialect, fault=fault, attempts=attempts, id=unique(), **wishes)
        request["headers"]["x-lastword-mode"] = mode
        reply = send(**request)
        return reply, service.record(reply)

    return drilled


def shape(reply):
    """Enough to show a second preamble, a splice or a loss, whatever ids the drill made up."""
    return reply.status, reply.broke, reply.body.count(b"data:"), len(reply.body) // 200


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dialect", PATHS)
def test_a_fault_before_content_leaves_no_trace_in_the_reply(drilled, dialect, mode):
    sound, _ = drilled(dialect, mode, "none")
    after = 0 if dialect == "gemini" else 1  # Gemini has no preamble
    for fault, outcome in {
        "cut": "transport_closed",
        "cut-mid-event": "transport_closed",
        "reset": "error",
        "error-event": "error",
        "rate-limit": "error",
        "server-error": "error",
        "unavailable": "error",
    }.items():
        reply, record = drilled(dialect, mode, fault, after=after, retry_after=0)
        assert outcomes(record) == [outcome, "completed"], fault
        assert shape(reply) == shape(sound), fault
        assert reply.headers["x-drill-fault"] == "none"


@pytest.mark.parametrize("fault", ["cut", "reset", "error-event", "quiet-error"])
@pytest.mark.parametrize("dialect", PATHS)
def test_only_hold_retries_after_content(drilled, dialect, fault):
    for mode in ("observe", "guard"):
        _, record = drilled(dialect, mode, fault, after=10)
        assert (len(record["attempts"]), record["successful"]) == (1, False)
    reply, record = drilled(dialect, "hold", fault, after=10)
    assert (len(record["attempts"]), record["outcome"]) == (2, "completed")
    assert shape(reply) == shape(drilled(dialect, "hold", "none")[0])


@pytest.mark.parametrize("dialect", PATHS)
def test_hold_retries_a_reply_that_broke_its_protocol(drilled, dialect):
    _, record = drilled(dialect, "hold", "bad-arguments")
    assert outcomes(record)[1:] == ["completed"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dialect", PATHS)
def test_a_reply_that_is_not_streamed_is_retried_until_its_verdict(drilled, dialect, mode):
    reply, record = drilled(dialect, mode, "reset", streamed=False)
    assert outcomes(record) == ["error", "completed"]
    assert reply.json()


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("dialect", PATHS)
def test_an_empty_answer_is_retried_on_request_and_no_other_answer_is(drilled, dialect, streamed):
    for mode in MODES:
        assert outcomes(drilled(dialect, mode, "empty", streamed=streamed)[1]) == ["completed"]
        for fault, expected in {
            "empty": ["completed", "completed"],
            "none": ["completed"],
            "refusal": ["refusal"],
            "token-limit": ["incomplete"],
        }.items():
            _, record = drilled(dialect, mode, fault, "picky-drill", streamed=streamed)
            assert (outcomes(record), record["rescued"]) == (expected, fault == "empty"), mode


def test_an_answer_that_stays_empty_is_delivered_and_is_no_rescue(drilled):
    reply, record = drilled("openai-chat", "guard", "empty", "picky-drill", attempts=3)
    assert (reply.status, reply.broke) == (200, False)
    assert (outcomes(record), record["rescued"]) == (["completed"] * 3, False)


def test_reasoning_alone_is_an_empty_answer(ask, up):
    thought = event({"choices": [{"index": 0, "delta": {"reasoning_content": "Hm"}}]})
    up.script(Reply([thought, chunk(finish="stop")]), GOOD)
    assert ask("picky", headers={"x-lastword-mode": "hold"}).body == WHOLE


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "first",
    [
        *(failure(status) for status in (408, 429, 500, 502, 503, 504, 529)),
        Reply(framing="raw", ending="rst"),
        Reply([PREAMBLE, event({"error": {"type": "overloaded_error"}})]),
        Reply(["<html>Sign in</html>"], headers={"content-type": "text/html"}),
    ],
)
def test_what_can_pass_is_sent_again_unchanged(ask, up, mode, first):
    up.script(first, GOOD)
    reply = ask(headers={"x-lastword-mode": mode, "authorization": "Bearer mine"})
    assert (reply.status, reply.body, reply.broke) == (200, WHOLE, False)
    one, two = up.requests
    assert (one.target, one.headers, one.body) == (two.target, two.headers, two.body)


@pytest.mark.parametrize(
    "first", [Reply([PREAMBLE], ending="stall"), Reply(framing="raw", ending="stall")]
)
def test_a_stall_is_retried_and_its_connection_closed(ask, up, service, first):
    up.script(first, GOOD)
    reply = ask("hasty")
    assert (reply.body, outcomes(service.record(reply))[0]) == (WHOLE, "timeout")
    assert up.requests[0].peer_closed.wait(PATIENCE)


@pytest.mark.parametrize(
    "first",
    [
        *(failure(status) for status in (307, 400, 401, 402, 403, 404, 409, 413, 422, 501, 505)),
        failure(429, code="insufficient_quota"),
        failure(429, details=[{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]),
        failure(503, {"x-should-retry": "false"}),
        failure(429, {"retry-after": "61"}),
        failure(429, details=[{"retryDelay": "61s"}]),
        Reply([PREAMBLE, event({"error": {"code": "context_length_exceeded"}})]),
        Reply([PREAMBLE, event({"error": {"type": "authentication_error"}})]),
        Reply([PREAMBLE, event({"error": {"code": "insufficient_quota"}})]),
    ],
)
def test_what_cannot_pass_is_relayed_as_it_came(ask, up, first):
    up.script(first, GOOD)
    reply = ask()
    sent = b"".join(c.encode() if isinstance(c, str) else c for c in first.chunks)
    assert (reply.status, reply.body, len(up.requests)) == (first.status, sent, 1)


def test_only_generation_is_retried_and_only_when_asked(ask, up):
    up.script(failure(503))
    for reply in (ask(path="/v1/embeddings"), ask("off")):
        assert (reply.status, reply.headers.get("x-should-retry")) == (503, None)
    assert len(up.requests) == 2


@pytest.mark.parametrize(("dialect", "fields"), EFFECTS)
def test_a_request_with_effects_is_retried_only_until_sent(ask, up, service, dialect, fields):
    up.script(failure(503))
    assert (ask(path=PATHS[dialect], **fields).status, len(up.requests)) == (503, 1)
    assert outcomes(service.record(ask("closed", path=PATHS[dialect], **fields))) == ["error"] * 3


def test_a_body_that_cannot_be_read_may_have_effects(send, up, service):
    up.script(failure(503))
    headers = {"content-encoding": "novel"}
    send("POST", f"{service.url}/openai/v1/responses", content=b"\x00\x01", headers=headers)
    assert len(up.requests) == 1


def test_a_background_jobs_id_does_not_wait_for_content(up, service):
    created = event({"type": "response.created", "response": {"id": "resp_1"}})
    up.script(Reply([created], ending="stall"))
    url = f"{service.url}/openai/v1/responses"
    with httpx.stream("POST", url, json=question(background=True), timeout=PATIENCE) as reply:
        assert next(reply.iter_raw()) == created


def test_content_does_not_wait_though_a_retry_is_in_hand(up, service):
    up.script(Reply([WORD], ending="stall"))
    url = f"{service.url}/openai{CHAT}"
    with httpx.stream("POST", url, json=question(), timeout=PATIENCE) as reply:
        assert next(reply.iter_raw()) == WORD


@pytest.mark.parametrize(
    "first",
    [
        failure(429, {"retry-after-ms": "300"}),
        failure(503, {"retry-after": "0.3"}),
        failure(429, details=[{"retryDelay": "0.3s"}]),
    ],
)
def test_the_wait_that_a_provider_asks_for_is_kept(ask, up, first):
    up.script(first, GOOD)
    started = time.monotonic()
    assert ask().body == WHOLE
    assert time.monotonic() - started >= 0.3


@pytest.mark.parametrize("mode", MODES)
def test_the_client_gets_the_last_failure_and_may_retry_it(ask, up, mode):
    up.script(failure(500), failure(502), failure(503, {"x-should-retry": "true"}, message="last"))
    reply = ask(headers={"x-lastword-mode": mode})
    assert (reply.status, reply.json()["error"], len(up.requests)) == (503, {"message": "last"}, 3)
    assert reply.headers.get_list("x-should-retry") == ["true"]
    assert "x-should-retry" not in ask("closed", headers={"x-lastword-mode": mode}).headers


def test_no_wait_outlasts_the_timeout_that_the_client_declares(ask, up):
    up.script(failure(429, {"retry-after": "30"}), GOOD)
    reply = ask(headers={"x-stainless-timeout": "10"})
    assert (reply.status, reply.headers["retry-after"], len(up.requests)) == (429, "30", 1)


def test_an_official_sdks_retries_follow_ours(up, service):
    openai = pytest.importorskip("openai")
    up.script(*[failure(503)] * 4, Reply([DOCUMENT], headers=JSON))
    sdk = openai.OpenAI(base_url=f"{service.url}/openai/v1", api_key="mine", max_retries=2)
    with sdk:
        assert (
            sdk.chat.completions.create(model="m", messages=[]).choices[0].message.content == "Hi"
        )
    assert len(up.requests) == 5


def test_the_deadline_stops_new_attempts_and_cuts_none(ask, up, service):
    def late(reply):
        up.requests.clear()
        up.script(Reply(reply.chunks, reply.status, reply.headers, pause=0.25), GOOD)
        got = ask("brief")
        return got.status, got.broke, len(up.requests)

    assert late(Reply([WHOLE])) == (200, False, 1)
    assert late(failure(400)) == (400, False, 1)
    assert late(failure(503)) == (503, False, 1)
    assert late(failure(503, {"retry-after": "1"})) == (503, False, 1)
    assert service.total("retry_decisions_total", upstream="brief", decision="too_late") == 2


def test_the_budget_keeps_an_outage_from_being_multiplied(ask, up, service):
    up.script(failure(503))
    for _ in range(60):
        ask("thrifty")
    assert len(up.requests) == 60 + 20 + 14  # what was saved, and what 59 requests earned
    assert service.total("retry_decisions_total", upstream="thrifty", decision="over_budget") > 0
    up.script(GOOD)
    ask("thrifty")
    for _ in range(30):  # a retry that works is free
        up.script(failure(503), GOOD)
        assert ask("thrifty").status == 200


def test_a_client_that_leaves_in_a_backoff_causes_no_further_attempt(up, service):
    up.script(failure(503), GOOD)
    caller = unique()
    with asking(service, "slow", headers=[f"x-lastword-caller: {caller}"]):
        eventually(lambda: service.total("retry_decisions_total", upstream="slow"))
    record = record_of(service, caller)
    assert (record["outcome"], record["status"], outcomes(record)) == ("cancelled", None, ["error"])
    assert (len(up.requests), service.total("streams_in_flight", upstream="slow")) == (1, 0)


def test_a_client_that_leaves_during_a_retry_ends_it(up, service):
    up.script(failure(503), Reply([PREAMBLE, threading.Event()]))
    caller = unique()
    with asking(service, headers=[f"x-lastword-caller: {caller}"]):
        eventually(lambda: len(up.requests) == 2)
    assert outcomes(record_of(service, caller)) == ["error", "cancelled"]
    assert up.requests[1].peer_closed.wait(PATIENCE)


def test_each_attempt_is_counted_and_logged_and_the_delivery_once(ask, up, service):
    up.script(failure(503, {"x-request-id": "r1"}, type="busy"), Reply([PREAMBLE]), GOOD)
    reply = ask("counted")
    assert reply.headers["x-lastword-upstream"] == "counted"
    assert reply.headers["x-lastword-attempts"] == "3"
    record = service.record(reply)
    assert (record["status"], record["fault"], record["rescued"]) == (200, "none", True)
    fields = ("upstream", "model", "status", "request_id", "outcome", "error_type", "fault")
    assert [tuple(map(attempt.get, fields)) for attempt in record["attempts"]] == [
        ("counted", "m", 503, "r1", "error", "busy", "upstream"),
        ("counted", "m", 200, None, "transport_closed", None, "upstream"),
        ("counted", "m", 200, None, "completed", None, "none"),
    ]

    def counts(name, *labels):
        found = service.samples(name, upstream="counted")
        return {tuple(map(s.labels.get, labels)): s.value for s in found if s.value}

    assert counts("outcomes_total", "model", "outcome") == {
        ("m", outcome): 1 for outcome in outcomes(record)
    }
    assert counts("deliveries_total", "outcome", "rescued") == {("completed", "true"): 1}
    assert counts("silent_failures_total", "outcome") == {("transport_closed",): 1}
    assert counts("errors_total", "type") == {("busy",): 1}
    assert counts("retry_decisions_total", "decision") == {("retry",): 2}
    assert counts("duration_seconds_count", "model") == {("m",): 3}

    first_time = ask("counted")
    assert "x-lastword-attempts" not in first_time.headers
    assert service.record(first_time)["rescued"] is False


@pytest.mark.parametrize("mode", ["observe", "guard"])
def test_content_commits_the_reply_though_its_failure_comes_in_the_same_read(send, up, mode):
    up.script(Reply([WORD + chunk(finish="error") + DONE]))
    with Service("--mode", mode, "--retries", 1, upstream=up.url) as service:
        got = send("POST", f"{service.url}/openai{CHAT}", json=question())
    assert got.body.startswith(WORD)
    assert len(up.requests) == 1
