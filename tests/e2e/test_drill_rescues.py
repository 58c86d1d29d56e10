"""The drill plays each rescue, and each refusal, to the official SDKs behind `lastword serve`."""

import json
from typing import NamedTuple

import anthropic
import ollama
import openai
import pytest
from google import genai

from lastword.drill.answers import OTHER_PROSE, PREAMBLES, PROSE, THOUGHTS
from tests.e2e.conftest import unique
from tests.support.service import Service, eventually

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "parameters": SCHEMA}
CALL = {"city": "example"}
HELLO = [{"role": "user", "content": "Hello"}]
ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError, ollama.ResponseError)
CONFIG = """
upstreams.plain = {{ base_url = "{url}" }}
upstreams.continued = {{ base_url = "{url}", continuation = true }}
"""


class Message(NamedTuple):
    text: str
    thought: str = ""
    call: dict | None = None
    signature: object = None
    tokens: tuple[int, int] | None = None


def chat(url, headers, model, tool=False, **options):
    options |= {"tools": [{"type": "function", "function": FUNCTION}]} if tool else {}
    options |= {"model": model, "messages": HELLO, "stream_options": {"include_usage": True}}
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client,
        client.chat.completions.stream(**options, extra_headers=headers) as stream,
    ):
        reply = stream.get_final_completion()
    said, tokens = (
        reply.choices[0].message,
        (reply.usage.prompt_tokens, reply.usage.completion_tokens),
    )
    call = json.loads(said.tool_calls[0].function.arguments) if said.tool_calls else None
    return Message(said.content or "", getattr(said, "reasoning_content", ""), call, None, tokens)


def responses(url, headers, model, tool=False, **options):
    options |= {"tools": [{"type": "function", "strict": False, **FUNCTION}]} if tool else {}
    options.setdefault("store", "background" in options)
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client,
        client.responses.stream(
            model=model, input="Hello", extra_headers=headers, **options
        ) as stream,
    ):
        text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
        reply = stream.get_final_response()
    assert reply.output_text == text
    items = {item.type: item for item in reply.output}
    thought, call = items.get("reasoning"), items.get("function_call")
    return Message(
        text,
        thought.summary[0].text if thought else "",
        call and json.loads(call.arguments),
        thought and thought.encrypted_content,
        (reply.usage.input_tokens, reply.usage.output_tokens),
    )


def messages(url, headers, model, tool=False, **options):
    tools = {"tools": [{"name": "weather", "input_schema": SCHEMA}]} if tool else {}
    request = {"model": model, "max_tokens": 99, "messages": HELLO, "extra_body": options}
    with (
        anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0) as client,
        client.messages.stream(**request, **tools, extra_headers=headers) as stream,
    ):
        reply = stream.get_final_message()
    blocks = {block.type: block for block in reply.content}
    assert len(blocks) == len(reply.content)
    text, thought, call = map(blocks.get, ("text", "thinking", "tool_use"))
    return Message(
        text.text if text else "",
        thought.thinking if thought else "",
        call and call.input,
        thought and thought.signature,
        (reply.usage.input_tokens, reply.usage.output_tokens),
    )


def gemini(url, headers, model, tool=False, **options):
    function = {"name": "weather", "parameters_json_schema": SCHEMA}
    options |= {"tools": [{"function_declarations": [function]}]} if tool else {}
    with genai.Client(
        api_key="unused", http_options={"base_url": url, "headers": headers}
    ) as client:
        chunks = list(
            client.models.generate_content_stream(model=model, contents="Hello", config=options)
        )
    parts, usage = [part for chunk in chunks for part in chunk.parts], chunks[-1].usage_metadata
    return Message(
        "".join(part.text or "" for part in parts if not part.thought),
        "".join(part.text for part in parts if part.thought),
        next((part.function_call.args for part in parts if part.function_call), None),
        b"".join(part.thought_signature or b"" for part in parts) or None,
        (usage.prompt_token_count, usage.candidates_token_count),
    )


def ollama_chat(url, headers, model, tool=False, **options):
    tools = [{"type": "function", "function": FUNCTION}] if tool else None
    with ollama.Client(url, headers=headers) as client:
        parts = list(client.chat(model, HELLO, tools=tools, stream=True, options=options))
    calls = [call.function.arguments for part in parts for call in part.message.tool_calls or ()]
    return Message(
        "".join(part.message.content for part in parts),
        "".join(part.message.thinking or "" for part in parts),
        calls[0] if calls else None,
        None,
        (parts[-1].prompt_eval_count, parts[-1].eval_count),
    )


def interactions(url, headers, model, **options):
    with genai.Client(
        api_key="unused", http_options={"base_url": url, "headers": headers}
    ) as client:
        events = client.interactions.create(model=model, input="Hello", stream=True, **options)
        return Message("".join(e.delta.text for e in events if e.event_type == "step.delta"))


UNSIGNED, SIGNED = (chat, ollama_chat), (responses, messages, gemini)
CLIENTS = UNSIGNED + SIGNED


@pytest.fixture(scope="module")
def service(drill):
    with Service("--mode=rescue", upstream=drill.url, config=CONFIG.format(url=drill.url)) as it:
        yield it


@pytest.fixture
def ask(service):
    """The message, or None for an error, and how it was rescued, or why not."""

    def ask(read, wishes, upstream="plain", **options):
        wishes = {"fault": "cut", "attempts": 1, "id": unique()} | wishes
        headers = {f"x-drill-{name}": str(value) for name, value in wishes.items()}
        model = unique()  # what a probe finds out is remembered for its model
        try:
            message = read(f"{service.url}/{upstream}", headers, model, **options)
        except ERRORS as error:
            assert "Lastword" in str(error)
            message = None
        (record,) = eventually(lambda: [r for r in service.records() if r["model"] == model])
        return message, record["not_retried"] or [a["rescue"] for a in record["attempts"][1:]]

    return ask


@pytest.mark.parametrize("read", CLIENTS)
def test_a_call_after_a_preamble_is_one_attempts(ask, read):
    message, how = ask(read, {"preamble": 5, "after": 999, "retry": "different"}, tool=True)
    assert (message.text, message.call, how) == (PREAMBLES[1], CALL, ["retry"])


@pytest.mark.parametrize("read", SIGNED)
@pytest.mark.parametrize(("tool", "after"), [(False, 6), (True, 999)])
def test_signed_reasoning_is_one_attempts(ask, read, tool, after):
    wishes = {"reasoning": 8, "preamble": 5, "after": after, "retry": "different"}
    message, how = ask(read, wishes, tool=tool)
    assert (message.thought, how) == (THOUGHTS[1], ["retry"])
    assert (message.text, message.call) == ((PREAMBLES[1], CALL) if tool else (OTHER_PROSE, None))
    assert message.signature


@pytest.mark.parametrize("read", UNSIGNED)
def test_a_retry_goes_on_from_unsigned_reasoning(ask, read):
    message, how = ask(read, {"reasoning": 8, "after": 5, "retry": "different"})
    assert (message.text, how) == (OTHER_PROSE, ["after_reasoning"])
    assert message.thought.startswith("Let me think") and message.thought.endswith(THOUGHTS[1])


@pytest.mark.parametrize("read", [responses, interactions])
@pytest.mark.parametrize("breaks", [1, 2])
def test_a_generation_in_the_background_is_fetched_again(ask, read, breaks):
    message, how = ask(read, {"attempts": breaks, "retry": "different"}, background=True)
    assert (message.text, how) == (PROSE, ["reconnect"] * breaks)


@pytest.mark.parametrize("read", CLIENTS)
def test_a_repeatable_request_is_replayed(ask, read):
    message, how = ask(read, {}, temperature=0)
    assert (message.text, how) == (PROSE, ["replay"])


@pytest.mark.parametrize("read", CLIENTS)
def test_a_prefix_is_continued_and_usage_adds_up(ask, read):
    uncut, _ = ask(read, {"prefix": "continue", "fault": "none"}, "continued")
    assert (uncut.text, uncut.tokens) == (PROSE, (1, 24))
    assert ask(read, {"prefix": "continue"}, "continued") == (uncut, ["continuation"])


@pytest.mark.parametrize("read", CLIENTS)
@pytest.mark.parametrize(
    ("wishes", "options", "why"),
    [
        ({}, {}, "text_shown"),
        ({"retry": "different"}, {"temperature": 0}, "diverged"),
        ({"prefix": "restart"}, {"upstream": "continued"}, "restarts"),
        ({"prefix": "pretend"}, {"upstream": "continued"}, "restarts"),
        ({"preamble": 200, "after": 999}, {"tool": True}, "text_shown"),
    ],
)
def test_with_no_proof_the_client_gets_an_error(ask, read, wishes, options, why):
    assert ask(read, wishes, **options) == (None, why)


@pytest.mark.parametrize("read", [responses, messages])
def test_text_after_signed_reasoning_binds_the_client(ask, read):
    assert ask(read, {"reasoning": 2}, temperature=0) == (None, "bound")
