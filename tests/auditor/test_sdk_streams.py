"""The official SDKs' own objects, read from the drill over real sockets."""

from contextlib import ExitStack

import anthropic
import openai
import pytest
from google import genai

from lastword_auditor import BrokenStreamError, audit_async_stream, audit_stream, ensure_whole
from tests.support.drill import running_drill

HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "parameters": SCHEMA}
TOOLS = {
    "openai-chat": {"tools": [{"type": "function", "function": FUNCTION}]},
    "openai-responses": {"tools": [{"type": "function", **FUNCTION}]},
    "anthropic-messages": {"tools": [{"name": "weather", "input_schema": SCHEMA}]},
    "gemini": {"config": {"tools": [{"function_declarations": [FUNCTION]}]}},
}
PROMPTS = {
    "openai-chat": {"messages": HELLO},
    "openai-responses": {"input": "Hello"},
    "anthropic-messages": {"messages": HELLO, "max_tokens": 99},
    "gemini": {"contents": "Hello"},
}


@pytest.fixture(scope="module")
def url():
    with running_drill() as drill:
        yield drill.url


def endpoint(name, gpt, claude, gemini):
    return {
        "openai-chat": gpt.chat.completions,
        "openai-responses": gpt.responses,
        "anthropic-messages": claude.messages,
        "gemini": gemini.models,
    }[name]


@pytest.fixture(scope="module")
def clients(url):
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as gpt,
        anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0) as claude,
        genai.Client(api_key="unused", http_options={"base_url": url}) as gemini,
    ):
        yield gpt, claude, gemini


def request(name, fault, tool=False):
    return {"model": f"fault-{fault}", **PROMPTS[name], **(TOOLS[name] if tool else {})}


def open_stream(name, api, **asked):
    if name == "gemini":
        return api.generate_content_stream(**asked)
    return api.create(**asked, stream=True)


@pytest.fixture
def ask(dialect, clients):
    name = dialect.name
    api = endpoint(name, *clients)

    def ask(way, fault, tool=False):
        asked = request(name, fault, tool)
        if way == "whole":
            return (api.generate_content if name == "gemini" else api.create)(**asked)
        if way == "helper" and name != "gemini":
            return stack.enter_context(api.stream(**asked))
        return open_stream(name, api, **asked)

    with ExitStack() as stack:
        yield ask


@pytest.mark.parametrize("way", ["stream", "helper", "whole"])
@pytest.mark.parametrize(
    ("fault", "tool", "outcome"),
    [
        ("none", False, "completed"),
        ("none", True, "tool_use"),
        ("token-limit", False, "incomplete"),
        ("refusal", False, "refusal"),
    ],
)
def test_an_sdks_objects_are_judged(dialect, ask, way, fault, tool, outcome):
    report = audit_stream(ask(way, fault, tool), dialect.name)
    assert (report.outcome, report.diagnostics) == (outcome, ())
    assert report.model and report.stop_reason


@pytest.mark.parametrize("way", ["stream", "helper"])
def test_ensure_whole_raises_where_the_sdk_does_not(dialect, ask, way):
    sound = list(ask(way, "none"))
    assert list(ensure_whole(sound, dialect.name)) == sound
    seen = []
    with pytest.raises(BrokenStreamError, match="transport_closed"):
        seen.extend(ensure_whole(ask(way, "cut"), dialect.name))
    assert 0 < len(seen) < len(sound)


def test_an_sdks_own_exception_passes_through(dialect, ask):
    with pytest.raises((openai.APIError, anthropic.APIError, genai.errors.APIError)):
        list(ensure_whole(ask("stream", "error-event"), dialect.name))


async def test_async_streams(dialect, url):
    name = dialect.name
    async with (
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as gpt,
        anthropic.AsyncAnthropic(base_url=url, api_key="unused") as claude,
        genai.Client(api_key="unused", http_options={"base_url": url}).aio as gemini,
    ):
        api = endpoint(name, gpt, claude, gemini)
        stream = await open_stream(name, api, **request(name, "none"))
        assert (await audit_async_stream(ensure_whole(stream, name), name)).outcome == "completed"
        stream = await open_stream(name, api, **request(name, "cut"))
        with pytest.raises(BrokenStreamError, match="transport_closed"):
            async for _ in ensure_whole(stream, name):
                pass
