"""`HttpModel` over real sockets."""

import asyncio
import gzip
import json
import socket
import threading
from dataclasses import replace

import httpx
import pytest

from lastword_auditor.wire import Audit
from lastword_harness import Agent, HarnessError, HttpModel, TurnError
from lastword_harness.content.messages import text_of
from lastword_harness.events import Usage
from lastword_harness.models.base import ModelRequest, ToolSpec
from tests.harness.replies import ALL, CHAT, GEMINI, MESSAGES, RESPONSES, calls, shown, sse
from tests.support.drill import running_drill
from tests.support.upstream import Reply, Upstream, eventually

KEY = "sk-very-secret"
HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"city": {"const": "Oslo"}}, "required": ["city"]}
TOOLS = [ToolSpec("weather", "", SCHEMA)]
BEGUN = sse([{"choices": [{"delta": {"content": "Hi"}}]}])
WHOLE = BEGUN + sse([{"choices": [{"finish_reason": "stop"}]}]) + b"data: [DONE]\n\n"


@pytest.fixture(scope="module")
def drill():
    with running_drill() as running:
        yield running.url


@pytest.fixture
def up():
    with Upstream() as upstream:
        yield upstream


async def ask(url, name="m", tools=(), **settings):
    model, deltas = HttpModel(name, base_url=url, api_key=KEY, **settings), []

    async def on_delta(kind, text):
        deltas.append((kind, text))

    try:
        reply = await model.reply(ModelRequest(messages=HELLO, tools=tools), on_delta)
    finally:
        await model.aclose()
    assert KEY not in repr((reply, model))
    return reply, deltas


def refusal(status, error, **headers):
    headers = {"content-type": "application/json", **headers}
    return Reply([json.dumps({"error": error})], status, headers)


@pytest.mark.parametrize("dialect", ALL)
async def test_text_and_a_tool_call(drill, dialect):
    reply, deltas = await ask(drill, dialect=dialect)
    assert (reply.outcome, reply.usage.output, reply.failure) == ("completed", 24, None)
    assert len(text_of(reply.parts).split()) == 24
    assert (deltas[0][0], shown(deltas, "text")) == ("start", text_of(reply.parts))
    reply, _ = await ask(drill, dialect=dialect, tools=TOOLS)
    assert [call[1:] for call in calls(reply)] == [("weather", {"city": "Oslo"})]


@pytest.mark.parametrize("dialect", ALL)
@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ("cut", "transport_closed"),
        ("cut-mid-event", "transport_closed"),
        ("reset", "error"),
        ("error-event", "error"),
        ("rate-limit", "error"),
        ("server-error", "error"),
        ("stall", "timeout"),
        ("pings", "timeout"),
        ("hang", "timeout"),
    ],
)
async def test_a_broken_reply_has_no_parts_and_can_be_retried(drill, dialect, fault, outcome):
    timeout = 0.3 if outcome == "timeout" else 60
    reply, _ = await ask(drill, f"fault-{fault}", TOOLS, dialect=dialect, timeout=timeout)
    assert (reply.outcome, reply.parts, reply.failure.retryable) == (outcome, (), True)


@pytest.mark.parametrize("dialect", ALL)
@pytest.mark.parametrize(
    ("fault", "outcome"), [("token-limit", "incomplete"), ("refusal", "refusal")]
)
async def test_an_honest_ending_is_no_failure(drill, dialect, fault, outcome):
    reply, _ = await ask(drill, f"fault-{fault}", TOOLS, dialect=dialect)
    assert (reply.outcome, reply.failure, calls(reply)) == (outcome, None, [])


@pytest.mark.parametrize(
    ("dialect", "base", "target", "header"),
    [
        (CHAT, "", "/v1/chat/completions", "authorization"),
        (CHAT, "/openai/v1/?v=1", "/openai/v1/chat/completions?v=1", "authorization"),
        (RESPONSES, "/openai", "/openai/v1/responses", "authorization"),
        (MESSAGES, "/v1", "/v1/messages", "x-api-key"),
        (GEMINI, "", "/v1beta/models/m:streamGenerateContent?alt=sse", "x-goog-api-key"),
    ],
)
async def test_the_path_and_the_key(up, dialect, base, target, header):
    await ask(up.url + base, dialect=dialect)
    [request] = up.requests
    assert request.target.decode() == target
    assert [name for name, value in request.headers.items() if KEY in value] == [header]


async def test_gzip(up):
    packed = gzip.compress(WHOLE)
    headers = {"content-encoding": "gzip"}
    up.script(*(Reply([body], headers=headers) for body in (packed, packed[:30], b"not gzip")))
    outcomes = [(await ask(up.url))[0].outcome for _ in range(3)]
    assert outcomes == ["completed", "transport_closed", "error"]


async def test_a_compressed_reply_is_inflated_in_small_pieces(up, monkeypatch):
    sizes, feed = [], Audit.feed
    monkeypatch.setattr(
        Audit, "feed", lambda it, chunk: sizes.append(len(chunk)) or feed(it, chunk)
    )
    padded = gzip.compress((b":" + b" " * 100_000 + b"\n\n") * 50 + WHOLE)
    up.script(Reply([padded], headers={"content-encoding": "gzip"}))
    assert (await ask(up.url))[0].outcome == "completed"
    assert max(sizes) < 200_000


@pytest.mark.parametrize("encoding", ["br", "zstd", "gzip, gzip"])
async def test_an_encoding_with_no_bound_is_neither_asked_for_nor_read(up, encoding):
    up.script(Reply([b"unread"], headers={"content-encoding": encoding}))
    reply, _ = await ask(up.url, headers={"Accept-Encoding": encoding})
    assert (reply.failure.message, reply.failure.retryable) == ("error: unknown_encoding", False)
    assert up.requests[-1].headers["accept-encoding"] == "gzip, deflate"


async def test_a_client_whose_hook_reads_a_compressed_reply(up):
    up.script(Reply([gzip.compress(WHOLE)], headers={"content-encoding": "gzip"}))
    async with httpx.AsyncClient(event_hooks={"response": [httpx.Response.aread]}) as client:
        assert (await ask(up.url, client=client))[0].outcome == "completed"


@pytest.mark.parametrize(
    ("sent", "retryable", "too_long"),
    [
        (refusal(401, {"message": f"Incorrect API key: {KEY}"}), False, False),
        (refusal(400, {"code": KEY}), False, False),
        (refusal(429, {"code": "insufficient_quota"}), False, False),
        (refusal(400, {"code": "context_length_exceeded"}), False, True),
        (refusal(500, {"message": "the request exceeds the available context size"}), False, True),
        (Reply(["<h1>Bad gateway</h1>"], 502), True, False),
        (Reply([f"not HTTP {KEY}\r\n\r\n"], framing="raw"), True, False),
    ],
)
async def test_a_failure_says_whether_to_try_again(up, sent, retryable, too_long):
    up.script(sent)
    failure = (await ask(up.url))[0].failure
    assert (failure.retryable, failure.too_long) == (retryable, too_long)


async def test_a_provider_that_asks_for_an_hour_gets_no_retry(up):
    up.script(refusal(429, {"message": "Slow down"}, **{"retry-after": "3600"}))
    async with Agent(HttpModel("m", base_url=up.url)) as agent:
        with pytest.raises(TurnError, match="Slow down"):
            await agent.ask("Hi")
    assert len(up.requests) == 1


ONE_BILL = {
    CHAT: {
        "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": 1000,
            "completion_tokens": 50,
            "total_tokens": 1250,  # some servers count reasoning nowhere else
            "prompt_tokens_details": {"cached_tokens": 900},
        },
    },
    RESPONSES: {
        "status": "completed",
        "output": [{"type": "message", "content": "Hi"}],
        "usage": {
            "input_tokens": 1000,
            "output_tokens": 250,
            "input_tokens_details": {"cached_tokens": 900},
        },
    },
    MESSAGES: {
        "type": "message",
        "content": [{"type": "text", "text": "Hi"}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 250},
    },
    GEMINI: {
        "candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": 1000,
            "cachedContentTokenCount": 900,
            "candidatesTokenCount": 50,
            "thoughtsTokenCount": 200,
        },
    },
}


@pytest.mark.parametrize("dialect", ALL)
async def test_one_bill_reads_the_same_in_every_dialect(up, dialect):
    up.script(Reply([json.dumps(ONE_BILL[dialect])], headers={"content-type": "application/json"}))
    async with Agent(HttpModel("m", base_url=up.url, dialect=dialect)) as agent:
        usage = (await agent.ask("Hi")).usage
    assert replace(usage, reasoning=0) == Usage(input=1000, output=250, cache_read=900)


async def test_a_reply_that_is_cut_before_its_usage_still_counts(up):
    up.script(Reply([sse([{"choices": [{"delta": {"content": "abc " * 375}}]}])]))
    usage = (await ask(up.url))[0].usage
    assert (usage.input, usage.output) == (len(up.requests[0].body) // 4, 375)


async def test_a_failure_has_the_providers_words_and_wait(up):
    up.script(refusal(429, {"message": "Slow down"}, **{"retry-after": "7"}))
    failure = (await ask(up.url))[0].failure
    assert (failure.wait, failure.retryable, "Slow down" in failure.message) == (7, True, True)


@pytest.mark.parametrize(("advice", "retryable"), [("false", False), ("true", True)])
async def test_a_server_can_advise_against_a_retry(up, advice, retryable):
    up.script(refusal(503, {"message": "Busy"}, **{"x-should-retry": advice}))
    assert (await ask(up.url))[0].failure.retryable is retryable


@pytest.mark.parametrize(
    "sent", [Reply(framing="raw", ending="stall"), Reply([BEGUN], ending="stall")]
)
async def test_the_timeout_holds_for_the_head_and_for_an_event(up, sent):
    up.script(sent)
    reply, _ = await ask(up.url, timeout=0.1)
    assert (reply.outcome, reply.failure.retryable) == ("timeout", True)


async def test_the_timeout_starts_anew_after_the_head_and_after_each_event(up, monkeypatch):
    """The loop's clock is moved by hand: each wait takes 0.6 of the timeout."""
    loop, skipped = asyncio.get_running_loop(), [0]
    clock = loop.time
    monkeypatch.setattr(loop, "time", lambda: clock() + skipped[0])
    head, first, second = gates = [threading.Event() for _ in range(3)]
    up.script(Reply([first, BEGUN, second, WHOLE], head_gate=head))
    steps = asyncio.Queue()

    async def note(*step):
        if step[0] not in ("start", "end"):
            steps.put_nowait(step)

    async with httpx.AsyncClient(event_hooks={"request": [note], "response": [note]}) as client:
        model = HttpModel("m", base_url=up.url, timeout=1000, client=client)
        task = asyncio.create_task(model.reply(ModelRequest(messages=HELLO), note))
        await steps.get()
        await eventually(lambda: up.requests)
        for gate in gates:
            skipped[0] += 600
            gate.set()
            await asyncio.wait_for(steps.get(), 60)
        assert (await task).outcome == "completed"


async def test_a_redirect_is_not_followed(up):
    up.script(Reply(status=307, headers={"location": f"{up.url}/elsewhere"}))
    reply, _ = await ask(up.url)
    assert (reply.outcome, len(up.requests)) == ("error", 1)


async def test_a_refused_connection():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        reply, _ = await ask(f"http://127.0.0.1:{unlistening.getsockname()[1]}")
    assert ("ConnectError" in reply.failure.message, reply.failure.retryable) == (True, True)


async def test_cancelling_closes_the_request(up):
    up.script(Reply([BEGUN], ending="stall"))
    task = asyncio.create_task(ask(up.url))
    await eventually(lambda: up.requests and up.requests[0].replied.is_set())
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await eventually(up.requests[0].peer_closed.is_set)


async def test_a_providers_key_does_not_go_to_a_base_url(up, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    model = HttpModel("openai/gpt-5", base_url=up.url)
    await model.reply(ModelRequest(messages=HELLO), None)
    await model.aclose()
    assert "authorization" not in up.requests[0].headers


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("anthropic/m", {}, "ANTHROPIC_API_KEY"),
        ("m", {}, "base_url"),
        ("m", {"base_url": "localhost"}, "must be a URL"),
        ("openai/m", {"dialect": "x"}, "openai-chat"),
        ("openai/m", {"api_key": f"{KEY}\nx"}, "one line"),
    ],
)
def test_a_wrong_setting_is_named(name, settings, words):
    with pytest.raises(HarnessError, match=words) as raised:
        HttpModel(name, **settings)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "settings", "path", "sent"),
    [
        ("anthropic/claude-opus-5", {}, "/v1/messages", "claude-opus-5"),
        ("openai/gpt-5", {}, "/v1/responses", "gpt-5"),
        ("gemini/gemini-3-pro", {}, "/v1beta/models/gemini-3-pro:streamGenerateContent", None),
        ("openai/gpt-oss-120b", {}, "/v1/chat/completions", "openai/gpt-oss-120b"),
        ("qwen/qwen3", {}, "/v1/chat/completions", "qwen/qwen3"),
        ("anthropic/claude-5", {"dialect": CHAT}, "/v1/chat/completions", "anthropic/claude-5"),
        (
            "anthropic/claude-5",
            {"profile": {"like_host": "openrouter.ai"}},
            "/v1/chat/completions",
            "anthropic/claude-5",
        ),
    ],
)
async def test_a_prefix_chooses_the_dialect_unless_it_is_part_of_the_name(
    up, name, settings, path, sent
):
    await ask(up.url, name, **settings)
    [request] = up.requests
    assert (request.target.decode().partition("?")[0], request.json().get("model")) == (path, sent)


async def test_a_key_in_the_base_url_is_not_logged(up, caplog):
    caplog.set_level("INFO")
    await ask(f"{up.url}/v1?key=hunter2-query")
    assert ("HTTP Request" in caplog.text, "hunter2" in caplog.text) == (True, False)
