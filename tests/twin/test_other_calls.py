"""The official SDKs' calls that generate nothing: the same results, and the same requests."""

import hashlib
import io
import re

import anthropic
import openai
import pytest
from google import genai

from tests.support import node
from tests.support.service import Service
from tests.support.upstream import Upstream
from tests.twin.other_provider import CONTENT, answer

MODES = ("observe", "guard", "rescue", "hold")
LARGE = CONTENT * 9  # Google's SDKs send it in two parts
UPLOAD = ("a.bin", CONTENT)
MESSAGES = [{"role": "user", "content": "Hello"}]
BINARY = {"mime_type": "application/octet-stream"}
OF_ONE_HOP = {"host", "connection", "via"}


def upload_in_parts(client):
    made = client.uploads.create(bytes=1, filename="a", mime_type="text/plain", purpose="batch")
    part = client.uploads.parts.create(made.id, data=UPLOAD)
    return client.uploads.complete(made.id, part_ids=[part.id]).id


CALLS = {
    "openai": {
        "upload": lambda c: c.files.create(file=UPLOAD, purpose="batch").id,
        "upload in parts": upload_in_parts,
        "download": lambda c: c.files.content("f1").read(),
        "delete": lambda c: c.files.delete("f1").id,
        "embeddings": lambda c: c.embeddings.create(model="m", input="a").data[0].embedding,
        "batch": lambda c: (
            c.batches.create(
                input_file_id="f1", endpoint="/v1/chat/completions", completion_window="24h"
            ).status
        ),
        "models": lambda c: [model.id for model in c.models.list()],
        "model": lambda c: c.models.retrieve("org/m:1").id,
        "tokens": lambda c: c.responses.input_tokens.count(model="m", input="a").input_tokens,
        "speech": lambda c: c.audio.speech.create(model="m", voice="ash", input="a").read(),
        "transcription": lambda c: c.audio.transcriptions.create(model="m", file=UPLOAD).text,
        "streamed transcription": lambda c: [
            event.type
            for event in c.audio.transcriptions.create(model="m", file=UPLOAD, stream=True)
        ],
    },
    "anthropic": {
        "upload": lambda c: c.files.upload(file=UPLOAD).id,
        "download": lambda c: c.files.download("f1").read(),
        "batch": lambda c: (
            c.messages.batches.create(
                requests=[{"custom_id": "a", "params": {"model": "m", "messages": MESSAGES}}]
            ).results_url
        ),
        "results": lambda c: [line.custom_id for line in c.messages.batches.results("b1")],
        "models": lambda c: [model.id for model in c.models.list()],
        "tokens": lambda c: c.messages.count_tokens(model="m", messages=MESSAGES).input_tokens,
    },
    "gemini": {
        "upload": lambda c: c.files.upload(file=io.BytesIO(LARGE), config=BINARY).sha256_hash,
        "upload to a store": lambda c: (
            c.file_search_stores.upload_to_file_search_store(
                file_search_store_name="fileSearchStores/s", file=io.BytesIO(CONTENT), config=BINARY
            ).name
        ),
        "file": lambda c: c.files.get(name="f1").name,
        "download": lambda c: c.files.download(file="files/f1") == CONTENT,
        "embeddings": lambda c: c.models.embed_content(model="m", contents="a").embeddings,
        "batch": lambda c: c.batches.create(model="m", src=[{"contents": "a"}]).name,
        "models": lambda c: [model.name for model in c.models.list()],
        "tokens": lambda c: c.models.count_tokens(model="m", contents="a").total_tokens,
    },
}
CLIENTS = {
    "openai": lambda url: openai.OpenAI(base_url=f"{url}/v1", api_key="a-key"),
    "anthropic": lambda url: anthropic.Anthropic(base_url=url, api_key="a-key"),
    "gemini": lambda url: genai.Client(api_key="a-key", http_options={"base_url": url}),
}


@pytest.fixture(scope="module")
def provider():
    with Upstream() as provider:
        provider.script(answer)
        yield provider


@pytest.fixture(scope="module")
def wrong():
    """The default upstream, and every other that the calls are not for."""
    with Upstream() as wrong:
        yield wrong


def serving(provider, wrong, *flags):
    config = "".join(
        f'upstreams.{mode} = {{ base_url = "{provider.url}", mode = "{mode}", retries = 2 }}\n'
        for mode in MODES
    )
    flags += ("--upstream", wrong.url, "--upstream", f"gemini={provider.url}")
    return Service(*flags, upstream=wrong.url, config=config, is_plain=True)


@pytest.fixture(scope="module")
def service(provider, wrong):
    with serving(provider, wrong) as service:
        yield service


def as_seen(request):
    """A multipart body has a random boundary."""
    boundary = re.search(r"boundary=(.+)", request.headers.get("content-type", ""))
    random = boundary[1] if boundary else "no boundary"
    headers = request.headers.multi_items()
    kept = sorted((name, v.replace(random, "")) for name, v in headers if name not in OF_ONE_HOP)
    body = hashlib.sha256(request.body.replace(random.encode(), b"")).hexdigest()
    return request.method, request.target, kept, body


def compare(provider, wrong, call, urls):
    def observed(url):
        provider.requests.clear()
        result = call(url)
        return result, list(map(as_seen, provider.requests))

    direct = observed(provider.url)
    assert direct[0]
    for url in urls:
        assert observed(url) == direct, url
        # The SDK fetches a batch's results from the provider itself, by the URL in its reply.
        assert all("via" in r.headers or b"/results" in r.target for r in provider.requests)
    assert not wrong.requests


def in_python(sdk, name):
    def call(url):
        with CLIENTS[sdk](url) as client:
            return CALLS[sdk][name](client)

    return call


def in_node(url):
    return node.run("other-calls.js", {"url": url})


@pytest.mark.parametrize(("sdk", "name"), [(sdk, name) for sdk in CALLS for name in CALLS[sdk]])
def test_in_python(provider, wrong, service, sdk, name):
    compare(provider, wrong, in_python(sdk, name), [f"{service.url}/{mode}" for mode in MODES])


@pytest.mark.parametrize("name", ["upload", "download"])
def test_googles_files_at_the_default_upstream(provider, wrong, name):
    with Service("--upstream", provider.url, upstream=wrong.url, is_plain=True) as service:
        compare(provider, wrong, in_python("gemini", name), [service.url])


@pytest.mark.slow
def test_in_node(provider, wrong, service):
    compare(provider, wrong, in_node, [f"{service.url}/{mode}" for mode in MODES])


@pytest.mark.slow
def test_uploads_with_several_workers(provider, wrong):
    with serving(provider, wrong, "--workers", "2") as service:
        urls = [f"{service.url}/gemini", f"{service.url}/api/llm/gemini"]
        compare(provider, wrong, in_python("gemini", "upload"), urls * 3)
        compare(provider, wrong, in_node, urls)
