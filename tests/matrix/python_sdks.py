"""An application's ordinary loop for each Python SDK. tests/node/sdk-calls.js has Node's."""

import ssl
import time

import anthropic
import httpx2
import openai
from google import genai

KEY, MODEL, PROMPT = "unused", "drill", "Hello"
MESSAGES = [{"role": "user", "content": PROMPT}]
# Never used on loopback, but each client would otherwise load every certificate.
TLS = ssl.create_default_context()


def options(call):
    return {
        "api_key": KEY,
        "default_headers": call.headers,
        "timeout": call.patience,
        "http_client": httpx2.Client(verify=TLS),
        **({} if call.sdk_retries else {"max_retries": 0}),
    }


def chat(call):
    with openai.OpenAI(base_url=f"{call.url}/v1", **options(call)) as client:
        reply = client.chat.completions.create(model=MODEL, messages=MESSAGES, stream=call.streamed)
        if call.streamed:
            yield from (chunk.choices[0].delta.content for chunk in reply)
        else:
            yield reply.choices[0].message.content


def responses(call):
    with openai.OpenAI(base_url=f"{call.url}/v1", **options(call)) as client:
        reply = client.responses.create(model=MODEL, input=PROMPT, stream=call.streamed)
        if call.streamed:
            yield from (e.delta for e in reply if e.type == "response.output_text.delta")
        else:
            yield reply.output_text


def messages(call):
    with anthropic.Anthropic(base_url=call.url, **options(call)) as client:
        reply = client.messages.create(
            model=MODEL, messages=MESSAGES, max_tokens=99, stream=call.streamed
        )
        if call.streamed:
            parts = (event.delta for event in reply if event.type == "content_block_delta")
        else:
            parts = reply.content
        yield from (getattr(part, "text", None) for part in parts)


def gemini(call):
    http = {
        "base_url": call.url,
        "headers": call.headers,
        "timeout": call.patience * 1000,
        "client_args": {"verify": TLS},
        "async_client_args": {"verify": TLS, "ssl": TLS},
    }
    with genai.Client(api_key=KEY, vertexai=False, http_options=http) as client:
        if call.streamed:
            chunks = client.models.generate_content_stream(model=MODEL, contents=PROMPT)
            yield from (chunk.text for chunk in chunks)
        else:
            yield client.models.generate_content(model=MODEL, contents=PROMPT).text


LOOPS = {
    "openai-chat": chat,
    "openai-responses": responses,
    "anthropic-messages": messages,
    "gemini": gemini,
}


def make(call):
    text, raised, start = "", None, time.monotonic()
    try:
        for piece in LOOPS[call.client.dialect](call):
            text += piece or ""
    except Exception as error:
        raised = f"{type(error).__name__}: {error}"
    return {"text": text, "raised": raised, "gave_up": time.monotonic() - start >= call.patience}
