"""Tokens and dollars, from a provider's usage to the record, the metrics and the summary."""

import base64
import json
import random

import httpx
import openai
import pytest

from tests.e2e.conftest import DONE, JSON, STOP, WORD, chunk, event, unique
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

CONFIG = """
retry_backoff = 0.01
[upstreams.own]
base_url = "{url}"
retries = 1
price_list = "openai"
[upstreams.own.prices]
"gpt-5" = {{ input = 0, output = 0 }}
"m-*" = {{ input = 2, output = 8, cache_read = 0.5 }}
"arn:aws:bedrock:eu-west-1:123456789012:*/as-sent" = {{ input = 1, output = 2 }}
"arn:aws:bedrock:eu-west-1::*/as-recorded" = {{ input = 3, output = 4 }}
[upstreams.local]
base_url = "{url}"
[upstreams.anthropic.prices]
m = {{ input = 1, output = 10 }}
[agents.claude]
model = "anthropic/m"
"""


@pytest.fixture(scope="module")
def service(provider):
    with Service(upstream=provider.url, config=CONFIG.format(url=provider.url)) as service:
        yield service


def named(kind, **fields):
    return f"event: {kind}\n".encode() + event({"type": kind, **fields})


def chat(**usage):
    return [WORD, STOP, event({"choices": [], "usage": usage}), DONE]


def responses(**usage):
    item = {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]}
    whole = {"id": "r", "status": "completed", "output": [item], "usage": usage}
    return [
        named("response.created", response={"id": "r"}),
        named("response.completed", response=whole),
    ]


def anthropic(output, text="Hello", **usage):
    return [
        named("message_start", message={"id": "m", "usage": usage | {"output_tokens": 1}}),
        named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        named("content_block_delta", index=0, delta={"type": "text_delta", "text": text}),
        named("content_block_stop", index=0),
        named("message_delta", delta={"stop_reason": "end_turn"}, usage=output),
        named("message_stop"),
    ]


def gemini(**usage):
    candidate = {"content": {"parts": [{"text": "Hello"}]}, "finishReason": "STOP"}
    return [event({"candidates": [candidate], "usageMetadata": usage})]


def tokens(input, output, **parts):
    none = dict.fromkeys(("cache_read", "cache_write", "cache_write_1h", "reasoning"), 0)
    return {"input": input, "output": output} | none | parts


# The worked examples of docs/cost.md. Their models' prices have stood since their release.
EXAMPLES = {
    "openai-chat": (
        ("openai", "o4-mini", "/v1/chat/completions"),
        chat(
            prompt_tokens=10_000,
            prompt_tokens_details={"cached_tokens": 8000},
            completion_tokens=1000,
            completion_tokens_details={"reasoning_tokens": 600},
            total_tokens=11_000,
        ),
        2000 * 1.1 + 8000 * 0.275 + 1000 * 4.4,
    ),
    "openai-responses": (
        ("openai", "gpt-5", "/v1/responses"),
        responses(
            input_tokens=10_000,
            input_tokens_details={"cached_tokens": 8000},
            output_tokens=1000,
            output_tokens_details={"reasoning_tokens": 600},
        ),
        2000 * 1.25 + 8000 * 0.125 + 1000 * 10,
    ),
    "anthropic-messages": (
        ("anthropic", "claude-sonnet-4-5", "/v1/messages"),
        anthropic(
            {"output_tokens": 1000, "output_tokens_details": {"thinking_tokens": 600}},
            input_tokens=500,
            cache_read_input_tokens=8000,
            cache_creation_input_tokens=1500,
            cache_creation={"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 500},
        ),
        500 * 3 + 8000 * 0.3 + 1000 * 3.75 + 500 * 6 + 1000 * 15,
    ),
    "gemini": (
        ("gemini", "gemini-3-flash-preview", "/v1beta/models/{}:streamGenerateContent?alt=sse"),
        gemini(
            promptTokenCount=10_000,
            cachedContentTokenCount=8000,
            candidatesTokenCount=400,
            thoughtsTokenCount=600,
        ),
        2000 * 0.5 + 8000 * 0.05 + 1000 * 3,
    ),
}


@pytest.mark.parametrize("dialect", EXAMPLES)
def test_the_worked_examples(service, up, ask, dialect):
    (upstream, model, path), chunks, microdollars = EXAMPLES[dialect]
    up.script(Reply(chunks))
    headers = {"x-lastword-caller": (caller := unique())}
    record = service.record(ask(upstream, model, path=path.format(model), headers=headers))
    written = {"cache_write": 1500, "cache_write_1h": 500} if upstream == "anthropic" else {}
    assert record["tokens"] == tokens(10_000, 1000, cache_read=8000, reasoning=600, **written)
    assert record["cost_dollars"] == pytest.approx(microdollars / 1e6)
    assert (record["outcome"], record["estimated"], record["unpriced"]) == (
        "completed",
        False,
        False,
    )
    [sample] = eventually(lambda: service.samples("cost_dollars_total", caller=caller))
    eventually(lambda: service.total("cost_dollars_total", caller=caller) == record["cost_dollars"])
    marks = {"outcome": "completed", "retried": "false", "estimated": "false"}
    assert sample.labels == {"upstream": upstream, "model": model, "caller": caller} | marks
    counted = service.samples("tokens_total", model=model)
    assert {s.labels["kind"]: s.value for s in counted}.items() <= record["tokens"].items()
    assert len(counted) == 4 + bool(written)


@pytest.mark.parametrize(
    ("upstream", "model", "dollars"),
    [
        ("own", "m-1", 2 + 8),
        ("own", "gpt-5", 0),
        ("own", "o4-mini", 1.1 + 4.4),
        ("openai", "nobody-knows-it", None),
        ("local", "gpt-5", None),
    ],
)
def test_own_prices_beat_the_list_and_an_unknown_model_is_not_free(
    service, up, ask, upstream, model, dollars
):
    up.script(Reply(chat(prompt_tokens=10**6, completion_tokens=10**6)))
    record = service.record(ask(upstream, model))
    assert (record["cost_dollars"], record["unpriced"]) == (dollars, dollars is None)
    counted, absent = "cost_dollars_total", "unpriced_total"
    if dollars is None:
        counted, absent = absent, counted
    eventually(lambda: service.samples(counted, upstream=upstream, model=model))
    assert service.samples(absent, upstream=upstream, model=model) == []


def test_a_deployments_name_is_priced_by_the_model_that_answered(service, up, ask):
    rest = chat(prompt_tokens=10**6, completion_tokens=10**6)
    up.script(Reply([chunk("Hi", model="o4-mini-2025-04-16"), *rest]))
    assert service.record(ask("openai", "prod"))["cost_dollars"] == 1.1 + 4.4


@pytest.mark.parametrize(("name", "dollars"), [("as-sent", 3), ("as-recorded", 7)])
def test_an_arn_is_priced_with_or_without_its_account(service, up, ask, name, dollars):
    up.script(Reply(chat(prompt_tokens=10**6, completion_tokens=10**6)))
    arn = f"arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/{name}"
    record = service.record(ask("own", arn))
    assert (record["cost_dollars"], "123456789012" in json.dumps(record)) == (dollars, False)


def test_a_cut_stream_is_estimated_from_its_text_and_not_from_its_pictures(service, up, send):
    up.script(Reply([chunk("abc " * 100)]))
    picture = base64.b64encode(random.Random(0).randbytes(1 << 20)).decode()
    body = json.dumps({"model": "o4-mini", "stream": True, "messages": [picture, "abc " * 50_000]})
    url = f"{service.url}/openai/v1/chat/completions"
    record = service.record(send("POST", url, content=body, headers=JSON))
    assert (record["outcome"], record["usage"], record["estimated"]) == (
        "transport_closed",
        None,
        True,
    )
    input = record["tokens"]["input"]
    assert (input, record["tokens"]["output"]) == (pytest.approx(50_000, rel=0.05), 100)
    assert record["cost_dollars"] == pytest.approx((input * 1.1 + 100 * 4.4) / 1e6)


def test_an_estimate_keeps_what_was_reported_before_the_cut(service, up, ask):
    up.script(Reply(anthropic({}, "abc " * 100, input_tokens=7, cache_read_input_tokens=70)[:3]))
    record = service.record(ask("anthropic", path="/v1/messages"))
    assert (record["tokens"], record["estimated"]) == (tokens(77, 100, cache_read=70), True)


@pytest.mark.parametrize(
    "reply", [Reply(["{}"], 400, JSON), Reply([event({"error": {"code": "x"}})])]
)
def test_a_request_that_the_provider_refused_costs_nothing(service, up, ask, reply):
    up.script(reply)
    record = service.record(ask("openai", "gpt-5"))
    assert (record["tokens"], record["cost_dollars"], record["unpriced"]) == (None, None, False)


def test_the_summary_and_the_metrics_say_what_broken_and_retried_replies_cost(service, up, ask):
    model = f"m-{unique()}"
    up.script(Reply([]), Reply(chat(prompt_tokens=1000, completion_tokens=1000)), Reply([WORD]))
    rescued, cut = (service.record(ask("own", model)) for _ in range(2))
    (first, second), broken = (a["cost_dollars"] for a in rescued["attempts"]), cut["cost_dollars"]
    assert (first > 0, second, broken > first) == (True, 0.01, True)
    assert rescued["cost_dollars"] == pytest.approx(first + second)

    summary = httpx.get(f"{service.url}/api/streams/summary").json()
    [cost] = [row["cost"] for row in summary["models"] if row["model"] == model]
    assert cost == pytest.approx(
        {
            "total": first + second + broken,
            "retried": first,
            "broken": broken,
            "cancelled": 0,
            "estimated": first + broken,
            "unpriced_requests": 0,
        }
    )
    for key, value in summary["cost"].items():
        assert value == pytest.approx(sum(row["cost"][key] for row in summary["models"]))

    def counted():
        marks = ("outcome", "retried", "estimated")
        found = service.samples("cost_dollars_total", model=model)
        return {" ".join(map(s.labels.get, marks)): s.value for s in found}

    expected = {
        "transport_closed true true": first,
        "completed false false": second,
        "transport_closed false true": broken,
    }
    eventually(lambda: counted() == expected)


def test_an_agent_as_a_model_counts_as_openai_does(service, up):
    up.script(Reply(EXAMPLES["anthropic-messages"][1]))
    with openai.OpenAI(base_url=f"{service.url}/api/openai/v1", api_key="none") as client:
        question = [{"role": "user", "content": "Hi"}]
        usage = client.chat.completions.create(model="claude", messages=question).usage
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (10_000, 8000)
    assert (usage.total_tokens, usage.completion_tokens_details.reasoning_tokens) == (11_000, 600)
