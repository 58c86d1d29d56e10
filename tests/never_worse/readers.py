"""How an application gets an answer from each SDK: by a plain loop, or by the SDK's helper."""

import json
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import anthropic
import httpx2
import openai
from google import genai

from tests.never_worse.healthy import Answer
from tests.support.service import PATIENCE
from tests.twin.clients.python_sdks import KEY, MESSAGES, PROMPT, TLS

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
FUNCTION = {"name": "refund", "parameters": SCHEMA}
CHAT = {"model": "m", "messages": MESSAGES, "tools": [{"type": "function", "function": FUNCTION}]}
RESPONSES = {"model": "m", "input": PROMPT, "tools": [{"type": "function", **FUNCTION}]}
ANTHROPIC = CHAT | {"max_tokens": 99, "tools": [{"name": "refund", "input_schema": SCHEMA}]}
GEMINI = {
    "model": "m",
    "contents": PROMPT,
    "config": {"tools": [{"function_declarations": [FUNCTION]}]},
}


@contextmanager
def clients(openai_url, anthropic_url, gemini_url):
    def options():
        http = httpx2.Client(verify=TLS)
        return {"api_key": KEY, "max_retries": 0, "timeout": PATIENCE, "http_client": http}

    http = {
        "base_url": gemini_url,
        "timeout": PATIENCE * 1000,
        "client_args": {"verify": TLS},
        "async_client_args": {"verify": TLS, "ssl": TLS},
    }
    made = {
        "openai": openai.OpenAI(base_url=f"{openai_url}/v1", **options()),
        "anthropic": anthropic.Anthropic(base_url=anthropic_url, **options()),
        "gemini": genai.Client(api_key=KEY, vertexai=False, http_options=http),
    }
    with ExitStack() as stack:
        yield SimpleNamespace(**{name: stack.enter_context(sdk) for name, sdk in made.items()})


def answer(texts, calls):
    """Arguments that are not JSON stay text: it is not the SDK that raises on them."""

    def parsed(arguments):
        try:
            return json.loads(arguments) if isinstance(arguments, str) else arguments
        except ValueError:
            return arguments

    text = "".join(str(text) for text in texts if text is not None)
    return Answer(text, tuple((name, parsed(arguments)) for name, arguments in calls))


def chat_loop(sdk):
    texts, calls = [], defaultdict(lambda: ["", ""])
    with sdk.openai.chat.completions.create(**CHAT, stream=True) as stream:
        for chunk in stream:
            for choice in chunk.choices[:1] if chunk else ():
                texts.append(choice.delta.content)
                for call in choice.delta.tool_calls or ():
                    calls[call.index][0] += call.function.name or ""
                    calls[call.index][1] += call.function.arguments or ""
    return answer(texts, calls.values())


def chat_helper(sdk):
    with sdk.openai.chat.completions.stream(**CHAT) as stream:
        message = stream.get_final_completion().choices[0].message
    functions = (call.function for call in message.tool_calls or ())
    return answer([message.content], ((f.name, f.arguments) for f in functions))


def responses_loop(sdk):
    with sdk.openai.responses.create(**RESPONSES, stream=True) as stream:
        events = [event for event in stream if event]
    texts = (event.delta for event in events if event.type == "response.output_text.delta")
    items = (event.item for event in events if event.type == "response.output_item.done")
    return answer(texts, ((i.name, i.arguments) for i in items if i.type == "function_call"))


def responses_helper(sdk):
    with sdk.openai.responses.stream(**RESPONSES) as stream:
        whole = stream.get_final_response()
    calls = ((i.name, i.arguments) for i in whole.output if i.type == "function_call")
    return answer([whole.output_text], calls)


def messages_loop(sdk):
    texts, calls = [], defaultdict(lambda: ["", ""])
    with sdk.anthropic.messages.create(**ANTHROPIC, stream=True) as stream:
        for event in stream:
            if event.type == "content_block_start" and event.content_block.type == "tool_use":
                calls[event.index][0] = event.content_block.name
            elif event.type == "content_block_delta" and event.delta.type == "text_delta":
                texts.append(event.delta.text)
            elif event.type == "content_block_delta":
                calls[event.index][1] += event.delta.partial_json
    return answer(texts, calls.values())


def messages_helper(sdk):
    with sdk.anthropic.messages.stream(**ANTHROPIC) as stream:
        blocks = stream.get_final_message().content
    texts = (block.text for block in blocks if block.type == "text")
    return answer(texts, ((b.name, b.input) for b in blocks if b.type == "tool_use"))


def gemini_loop(sdk):
    """This SDK has no helper that accumulates."""
    chunks = list(sdk.gemini.models.generate_content_stream(**GEMINI))
    parts = [part for chunk in chunks for part in chunk.parts or ()]
    calls = (part.function_call for part in parts if part.function_call)
    return answer((part.text for part in parts), ((call.name, call.args) for call in calls))


READERS = {
    chat_loop: "openai-chat",
    chat_helper: "openai-chat",
    responses_loop: "openai-responses",
    responses_helper: "openai-responses",
    messages_loop: "anthropic-messages",
    messages_helper: "anthropic-messages",
    gemini_loop: "gemini",
}
