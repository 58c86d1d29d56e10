"""An application's ordinary call with each Python SDK. tests/node/sdk-calls.js has Node's.

Each function gives what the SDK does: a stream of its events, or its whole reply.
"""

import json
import ssl
from contextlib import closing, contextmanager

import anthropic
import cohere
import httpx
import httpx2
import ollama
import openai
from google import genai

from lastword.drill.answers import STAND_IN_TOOL
from lastword.drill.dialects import DIALECTS
from tests.twin.clients import aws
from tests.twin.clients.texts import TEXTS, error_in

KEY, PROMPT = "unused", "Hello"
MESSAGES = [{"role": "user", "content": PROMPT}]
# Never used on loopback, but each client would otherwise load every certificate.
TLS = ssl.create_default_context()


def tools(call):
    """The field that offers a tool. The SDKs take it as the wire has it."""
    _, body = DIALECTS[call.client.dialect].example("", False, STAND_IN_TOOL if call.tool else None)
    return {name: body[name] for name in ("tools", "toolConfig") if name in body}


def asked(call):
    return {"model": call.model, "stream": call.streamed, **tools(call)}


def timeout(call, factor=1):
    return {"timeout": call.timeout * factor} if call.timeout else {}


def options(call):
    return {
        "default_headers": call.headers,
        **timeout(call),
        "http_client": httpx2.Client(verify=TLS),
        **({} if call.sdk_retries else {"max_retries": 0}),
    }


def gpt(call):
    return openai.OpenAI(base_url=f"{call.url}/v1", api_key=KEY, **options(call))


def chat(call):
    with gpt(call) as client:
        yield client.chat.completions.create(messages=MESSAGES, **asked(call))


def responses(call):
    with gpt(call) as client:
        turn = {"input": PROMPT}
        if call.follow_up:
            with client.responses.stream(model=call.model, **turn) as first:
                turn = {
                    "input": call.follow_up,
                    "previous_response_id": first.get_final_response().id,
                }
        yield client.responses.create(**turn, **asked(call))


def completions(call):
    with gpt(call) as client:
        yield client.completions.create(prompt=PROMPT, suffix="Goodbye", **asked(call))


def claude(kind, base_path="", **credentials):
    def messages(call):
        url = call.url + base_path
        with kind(base_url=url, **credentials, **options(call)) as client:
            yield client.messages.create(messages=MESSAGES, max_tokens=99, **asked(call))

    return messages


def google(call, **http):
    http |= {
        "base_url": call.url,
        "headers": call.headers,
        **timeout(call, 1000),
        "client_args": {"verify": TLS},
        "async_client_args": {"verify": TLS, "ssl": TLS},
    }
    return genai.Client(api_key=KEY, vertexai=False, http_options=http)


def gemini(call):
    with google(call) as client:
        models = client.models
        generate = models.generate_content_stream if call.streamed else models.generate_content
        yield generate(model=call.model, contents=PROMPT, config=tools(call) or None)


def interactions(call):
    retries = {} if call.sdk_retries else {"retry_options": {"attempts": 1}}
    with google(call, **retries) as client:
        turn = {"input": PROMPT}
        if call.follow_up:
            *_, last = client.interactions.create(**turn, **asked(call))
            turn = {"input": call.follow_up, "previous_interaction_id": last.interaction.id}
        yield client.interactions.create(**turn, **asked(call))


def converse(call):
    with closing(aws.bedrock_client(call)) as client:
        messages = [{"role": "user", "content": [{"text": PROMPT}]}]
        request = {"modelId": call.model, "messages": messages, **tools(call)}
        if call.streamed:
            yield client.converse_stream(**request)["stream"]
        else:
            yield client.converse(**request)


def invoke(call):
    with closing(aws.bedrock_client(call)) as client:
        body = {"anthropic_version": "bedrock-2023-05-31", "messages": MESSAGES, "max_tokens": 99}
        request = {"modelId": call.model, "body": json.dumps(body | tools(call))}
        if call.streamed:
            yield client.invoke_model_with_response_stream(**request)["body"]
        else:
            yield json.load(client.invoke_model(**request)["body"])


def llama(call):
    return ollama.Client(call.url, headers=call.headers, **timeout(call), verify=TLS)


def ollama_chat(call):
    with llama(call) as client:
        yield client.chat(messages=MESSAGES, **asked(call))


def ollama_generate(call):
    with llama(call) as client:
        yield client.generate(prompt=PROMPT, **asked(call))


def cohere_chat(call):
    with cohere.ClientV2(
        KEY,
        base_url=call.url,
        timeout=call.timeout or 300,
        max_retries=None if call.sdk_retries else 0,
        httpx_client=httpx.Client(headers=call.headers, verify=TLS),
    ) as client:
        ask = client.chat_stream if call.streamed else client.chat
        yield ask(model=call.model, messages=MESSAGES, **tools(call))


ASKERS = {
    ("openai", "openai-chat"): chat,
    ("openai", "openai-responses"): responses,
    ("anthropic", "anthropic-messages"): claude(anthropic.Anthropic, api_key=KEY),
    ("google-genai", "gemini"): gemini,
    ("boto3", "bedrock-converse"): converse,
    ("boto3", "anthropic-bedrock"): invoke,
    ("anthropic", "anthropic-bedrock"): claude(
        anthropic.AnthropicBedrock,
        aws_region=aws.REGION,
        aws_access_key=aws.ACCESS_KEY,
        aws_secret_key=aws.SECRET_KEY,
    ),
    ("anthropic", "anthropic-vertex"): claude(
        anthropic.AnthropicVertex, "/v1", region="global", project_id="drill", access_token=KEY
    ),
    ("ollama", "ollama"): ollama_chat,
    ("ollama", "ollama-generate"): ollama_generate,
    ("openai", "openai-completions"): completions,
    ("google-genai", "gemini-interactions"): interactions,
    ("cohere", "cohere-chat"): cohere_chat,
}


def reply_to(call):
    """A context in which the SDK's reply can be read."""
    return contextmanager(ASKERS[call.client.package, call.client.dialect])(call)


def make(call):
    text_of = TEXTS[call.client.package, call.client.dialect]
    text, raised, yielded = "", None, []
    try:
        with reply_to(call) as reply:
            for item in reply if call.streamed else [reply]:
                text += text_of(item, call.streamed) or ""
                yielded += filter(None, [error_in(item)])
    except Exception as error:
        raised = f"{type(error).__name__}: {error}"
    return {"text": text, "raised": raised, "yielded": yielded}
