"""The official SDKs take the drill for their provider."""

import json
from contextlib import nullcontext

import anthropic
import httpx2
import openai
import pytest
from google import genai
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from lastword.drill.answers import PROSE, OfferedTool
from tests.support.drill import drill_request, running_drill

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ARGUMENTS = {"city": "example"}
HELLO = [{"role": "user", "content": "Hello"}]
GEMINI_REPLY = TypeAdapter(genai.types.GenerateContentResponse)
TYPES = {
    "openai-chat": (TypeAdapter(ChatCompletion), TypeAdapter(ChatCompletionChunk)),
    "openai-responses": (TypeAdapter(Response), TypeAdapter(ResponseStreamEvent)),
    "anthropic-messages": (
        TypeAdapter(anthropic.types.Message),
        TypeAdapter(anthropic.types.RawMessageStreamEvent),
    ),
    "gemini": (GEMINI_REPLY, GEMINI_REPLY),
}


@pytest.fixture(scope="module")
def drill():
    with running_drill() as drill:
        yield drill


@pytest.fixture(scope="module")
def gpt(drill):
    with openai.OpenAI(base_url=f"{drill.url}/any/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def claude(drill):
    with anthropic.Anthropic(base_url=drill.url, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def gemini(drill):
    with genai.Client(api_key="unused", http_options={"base_url": drill.url}) as client:
        yield client


@pytest.mark.parametrize("tool", [None, OfferedTool("weather", SCHEMA)], ids=["text", "tool"])
@pytest.mark.parametrize("fault", ["none", "token-limit", "refusal", "empty", "bad-arguments"])
@pytest.mark.parametrize("leading", [{}, {"reasoning": 2, "preamble": 2}], ids=["plain", "led"])
@pytest.mark.parametrize("dialect", TYPES)
def test_replies_fit_the_sdks_types(drill, dialect, fault, tool, leading):
    whole_type, event_type = TYPES[dialect]
    whole, stream = (
        drill.client.request(
            **drill_request(
                drill.url, dialect, streamed=streamed, tool=tool, fault=fault, **leading
            )
        )
        for streamed in (False, True)
    )
    whole_type.validate_json(whole.content)
    events = [line[6:] for line in stream.text.splitlines() if line.startswith("data: {")]
    assert events
    for event in events:
        if json.loads(event) != {"type": "ping"}:
            event_type.validate_json(event)


@pytest.mark.parametrize("streamed", [True, False])
def test_chat_runs_a_tool_loop(gpt, streamed):
    def ask(messages):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        request = {"model": "m", "messages": messages, "tools": tools}
        if not streamed:
            return gpt.chat.completions.create(**request)
        usage = {"include_usage": True}
        with gpt.chat.completions.stream(**request, stream_options=usage) as stream:
            return stream.get_final_completion()

    (call,) = ask(HELLO).choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", ARGUMENTS)
    reply = ask([*HELLO, {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}])
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == (PROSE, 24)


@pytest.mark.parametrize("streamed", [True, False])
def test_responses_runs_a_tool_loop(gpt, streamed):
    def ask(items):
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]
        if not streamed:
            return gpt.responses.create(model="m", input=items, tools=tools)
        with gpt.responses.stream(model="m", input=items, tools=tools) as stream:
            return stream.get_final_response()

    (call,) = ask(HELLO).output
    assert (call.name, json.loads(call.arguments)) == ("weather", ARGUMENTS)
    reply = ask([*HELLO, {"type": "function_call_output", "call_id": call.call_id, "output": "1"}])
    assert (reply.output_text, reply.usage.output_tokens) == (PROSE, 24)


@pytest.mark.parametrize("streamed", [True, False])
def test_anthropic_runs_a_tool_loop(claude, streamed):
    def ask(messages):
        tools = [{"name": "weather", "input_schema": SCHEMA}]
        request = {"model": "m", "max_tokens": 99, "messages": messages, "tools": tools}
        if not streamed:
            return claude.messages.create(**request)
        with claude.messages.stream(**request) as stream:
            return stream.get_final_message()

    (call,) = ask(HELLO).content
    assert (call.name, call.input) == ("weather", ARGUMENTS)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sunny"}
    reply = ask([*HELLO, {"role": "user", "content": [result]}])
    assert (reply.content[0].text, reply.usage.output_tokens) == (PROSE, 24)


@pytest.mark.parametrize("streamed", [True, False])
def test_gemini_runs_a_tool_loop(gemini, streamed):
    calls = []

    def weather(city: str, days: int) -> str:
        """The forecast."""
        calls.append((city, days))
        return "Sunny"

    chat = gemini.chats.create(model="m", config={"tools": [weather]})
    chunks = list(chat.send_message_stream("Hi")) if streamed else [chat.send_message("Hi")]
    assert calls == [("example", 1)]
    assert "".join(part.text or "" for chunk in chunks for part in chunk.parts) == PROSE
    assert chunks[-1].usage_metadata.candidates_token_count == 24


@pytest.fixture(params=TYPES)
def plain_loop(request, gpt, claude, gemini):
    """Yields the text of a stream as an application's ordinary loop would see it."""

    def chat(model):
        for chunk in gpt.chat.completions.create(model=model, messages=HELLO, stream=True):
            yield chunk.choices[0].delta.content or ""

    def responses(model):
        for event in gpt.responses.create(model=model, input="Hi", stream=True):
            yield getattr(event, "delta", "")

    def messages(model):
        for event in claude.messages.create(model=model, max_tokens=9, messages=HELLO, stream=True):
            yield event.delta.text if event.type == "content_block_delta" else ""

    def generate(model):
        for chunk in gemini.models.generate_content_stream(model=model, contents="Hi"):
            yield chunk.text or ""

    return dict(zip(TYPES, (chat, responses, messages, generate), strict=True))[request.param]


API_ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)


@pytest.mark.filterwarnings("ignore:.*MALFORMED_RESPONSE")
@pytest.mark.parametrize(
    ("fault", "reaction"),
    [
        ("cut", nullcontext()),
        ("quiet-error", nullcontext()),
        ("error-event", pytest.raises(API_ERRORS, match="overloaded")),
        ("reset", pytest.raises((httpx2.RemoteProtocolError, *API_ERRORS))),
    ],
)
def test_a_fault_follows_some_text(plain_loop, fault, reaction):
    text = ""
    with reaction:
        for piece in plain_loop(f"fault-{fault}"):
            text += piece
    assert text and text != PROSE and PROSE.startswith(text)


def test_an_sdk_shows_the_message_of_an_http_error(plain_loop):
    with pytest.raises(API_ERRORS, match="rate limit was reached"):
        list(plain_loop("fault-rate-limit"))


def test_an_sdk_retries_until_the_attempts_stop_breaking(gpt):
    wishes = {"fault": "rate-limit", "retry-after": "0", "attempts": "2", "id": "sdk-retries"}
    reply = gpt.with_options(max_retries=2).responses.with_raw_response.create(
        model="m", input="Hi", extra_headers={f"x-drill-{k}": v for k, v in wishes.items()}
    )
    assert (reply.retries_taken, reply.parse().output_text) == (2, PROSE)
    assert reply.request_id.startswith("req_drill_")
