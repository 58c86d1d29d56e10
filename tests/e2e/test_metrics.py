"""Every metric, its labels and their bounds."""

import json
import re
import time
from collections import Counter

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from lastword_auditor import Outcome
from tests.e2e.conftest import (
    ANSWER,
    CHAT,
    DONE,
    JSON,
    STOP,
    WORD,
    asking,
    chunk,
    event,
    question,
    reply_on,
    unique,
)
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

NAMES = ("counted", "crowded", "tokens")
# These grow a batch at a time, after the reply. Their own tests wait for them.
BATCHED = tuple(
    f"lastword_{name}" for name in ("tokens", "cost_dollars", "unpriced", "not_retried", "rescu")
)


@pytest.fixture(scope="module")
def service(provider, closed_url):
    flags = [part for name in NAMES for part in ("--upstream", f"{name}={provider.url}")]
    flags += ["--upstream", f"closed={closed_url}"]
    with Service(*flags, upstream=provider.url, config="max_models = 3") as service:
        yield service


@pytest.fixture
def run(service, ask, up):
    def run(reply, *args, **kwargs):
        up.script(reply)
        return service.record(ask(*args, **kwargs))

    return run


@pytest.fixture
def growth(service, send, run):
    """What one request adds to each metric: {name: [(labels, amount)]}."""

    def snapshot():
        families = text_string_to_metric_families(
            send("GET", f"{service.url}/metrics").body.decode()
        )
        samples = [s for f in families if not f.name.startswith(BATCHED) for s in f.samples]
        return {(s.name, frozenset(s.labels.items())): s.value for s in samples}

    def growth(reply, upstream="counted", **kwargs):
        run(Reply(ANSWER), "counted")
        before = snapshot()
        run(reply, upstream, **kwargs)
        grown = {}
        for (name, labels), value in snapshot().items():
            if amount := value - before.get((name, labels), 0):
                grown.setdefault(name.removeprefix("lastword_"), []).append((dict(labels), amount))
        return grown

    return growth


WHO = {"upstream": "counted", "model": "m"}


def failure(status, **error):
    return Reply([json.dumps({"error": {"message": "No", **error}})], status, JSON)


@pytest.mark.parametrize(
    ("reply", "outcome", "fault", "silent", "error_type"),
    [
        (Reply(ANSWER), "completed", "none", False, None),
        (Reply([WORD, chunk(finish="length")]), "incomplete", "none", False, None),
        (Reply([chunk(finish="content_filter")]), "refusal", "none", False, None),
        (Reply([WORD]), "transport_closed", "upstream", True, None),
        (Reply([WORD, b"data: {oops\n\n", STOP]), "invalid", "upstream", True, None),
        (Reply([WORD], ending="reset"), "error", "upstream", True, "connection_reset"),
        (Reply([event({"error": {"code": "busy"}})]), "error", "upstream", True, "busy"),
        (failure(400, code="too_long"), "error", "client", False, "too_long"),
        (failure(401), "error", "client", False, "http_401"),
        (failure(429), "error", "client", False, "http_429"),
        (failure(408), "error", "upstream", False, "http_408"),
        (Reply([b"<html>"], 503), "error", "upstream", False, "http_503"),
    ],
)
def test_an_attempt_is_counted_once(growth, reply, outcome, fault, silent, error_type):
    grown = growth(reply)
    ended = WHO | {"outcome": outcome}
    how = {"dialect": "openai-chat", "streamed": "true", "source": "relay", "fault": fault}
    assert grown["outcomes_total"] == [(ended | how, 1)]
    assert grown["deliveries_total"] == [(ended | {"caller": "unnamed", "rescued": "false"}, 1)]
    assert grown.get("silent_failures_total") == ([(ended, 1)] if silent else None)
    errors = error_type and [({"upstream": "counted", "type": error_type}, 1)]
    assert grown.get("errors_total") == errors
    assert grown["duration_seconds_count"] == [(WHO, 1)]
    assert "streams_in_flight" not in grown


def test_no_connection(growth):
    grown = growth(Reply(), "closed")
    assert grown["errors_total"] == [({"upstream": "closed", "type": "connect_error"}, 1)]
    assert "silent_failures_total" not in grown


def test_the_request_names_streaming_and_the_caller(growth):
    grown = growth(failure(500), stream=False, headers={"x-lastword-caller": 'a"b\\c'})
    assert grown["outcomes_total"][0][0]["streamed"] == "false"
    assert grown["deliveries_total"][0][0]["caller"] == 'a"b\\c'


def test_what_is_not_generation_is_not_counted(growth):
    assert growth(failure(500), path="/v1/embeddings") == {}


def test_diagnostics(growth):
    labels = {"upstream": "counted", "code": "missing_terminal"}
    assert growth(Reply([WORD]))["diagnostics_total"] == [(labels, 1)]


def test_tokens_are_the_latest_totals_under_their_outcome(run, service):
    usage = {
        "prompt_tokens": 11,
        "completion_tokens": 7,
        "prompt_tokens_details": {"cached_tokens": 3},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    early = chunk("Hi", usage={"prompt_tokens": 11, "completion_tokens": 1})
    run(Reply([early, chunk(finish="length", usage=usage), DONE]), "tokens")
    cut = run(Reply([chunk("abc " * 375)]), "tokens")

    def counted(**labels):
        samples = service.samples("tokens_total", upstream="tokens", **labels)
        return {sample.labels["kind"]: sample.value for sample in samples}

    estimate = {"input": cut["tokens"]["input"], "output": 375}
    eventually(lambda: counted(outcome="transport_closed", estimated="true") == estimate)
    reported = {"input": 11, "output": 7, "cache_read": 3, "reasoning": 2}
    assert counted(outcome="incomplete", estimated="false") == reported


@pytest.mark.parametrize("count", [-5, 10**400, "many"], ids=["negative", "vast", "text"])
def test_absurd_usage_loses_no_count(growth, count):
    grown = growth(Reply([WORD, chunk(finish="stop", usage={"completion_tokens": count})]))
    assert len(grown["outcomes_total"]) == len(grown["deliveries_total"]) == 1


def test_a_role_is_not_content_and_a_ping_ends_no_pause(service, growth):
    def slowly():
        yield event({"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]})
        time.sleep(0.3)
        yield WORD
        service.catch_up()  # the pause begins when the relay reads the word
        for _ in range(10):
            time.sleep(0.1)
            yield b": ping\n\n"
        yield b"".join(ANSWER)

    grown = growth(Reply(slowly()))
    assert grown["first_content_seconds_count"] == grown["longest_gap_seconds_count"] == [(WHO, 1)]
    first, gap, duration = (
        grown[f"{name}_seconds_sum"][0][1] for name in ("first_content", "longest_gap", "duration")
    )
    assert first >= 0.3 and gap >= 0.5 and duration >= max(1.3, first + gap - 0.01)
    bounds = [float(labels["le"]) for labels, _ in grown["duration_seconds_bucket"]]
    assert sorted(bounds)[-2] >= 600


def test_a_models_series_start_at_zero_before_its_first_reply_ends(service, up):
    up.script(Reply([WORD], ending="stall"))
    with asking(service, "gemini", "new") as sock, reply_on(sock) as reply:
        reply.read(len(WORD))
        series = service.samples("outcomes_total", model="new", streamed="true")
        assert {s.labels["outcome"]: s.value for s in series} == dict.fromkeys(Outcome, 0)
        assert service.total("streams_in_flight", upstream="gemini") == 1
    service.record(reply.headers["x-lastword-stream-id"])
    after = service.samples("outcomes_total", model="new", streamed="true")
    assert len(after) == len(series)
    assert [s.labels["fault"] for s in after if s.value] == ["client"]


def test_models_are_admitted_after_a_2xx_and_up_to_the_cap(service, run):
    for _ in range(4):
        run(failure(404), "crowded", unique())
    for model in ("a", 'b"\n\\', "c", "d", "e"):
        run(Reply(ANSWER), "crowded", model)
    run(failure(500), "crowded", "a")
    for name in ("outcomes_total", "deliveries_total", "duration_seconds_count"):
        counts = Counter()
        for sample in service.samples(name, upstream="crowded"):
            counts[sample.labels["model"]] += sample.value
        assert counts == {"a": 2, 'b"\n\\': 1, "c": 1, "other": 6}


def test_a_label_has_a_bounded_length(service, run):
    long = "x" * 20_000
    run(
        Reply([event({"error": {"code": long}})]),
        "anthropic",
        long,
        headers={"x-lastword-caller": long},
    )
    samples = service.samples("deliveries_total") + service.samples("errors_total")
    assert max(len(value) for sample in samples for value in sample.labels.values()) <= 256


@pytest.mark.slow
def test_callers_and_error_types_are_bounded(send, up):
    up.script(lambda request: failure(400, code=unique()))
    with Service(upstream=up.url) as service:
        for number in range(1005):
            headers = {"x-lastword-caller": f"app-{number}"}
            got = send("POST", f"{service.url}/openai{CHAT}", json=question(), headers=headers)
        service.record(got)
        text = httpx.get(f"{service.url}/metrics", timeout=60).text
    assert len(set(re.findall(r'caller="app-\d+"', text))) == 1000
    assert re.search(r'caller="other".* 5\.0\n', text)
    assert len(re.findall(r"^lastword_errors_total", text, re.MULTILINE)) == 101
    assert re.search(r'type="other".* 905\.0\n', text)
