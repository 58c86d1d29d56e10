"""One scripted provider and one `lastword serve` for many tests, and the words they speak."""

import http.client
import json
import socket
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.drill import running_drill
from tests.support.service import PATIENCE, Service, eventually
from tests.support.upstream import Upstream

CHAT = "/v1/chat/completions"
JSON = {"content-type": "application/json"}
PATHS = {
    "openai-chat": CHAT,
    "openai-responses": "/v1/responses",
    "anthropic-messages": "/v1/messages",
    "gemini": "/v1beta/models/m:streamGenerateContent?alt=sse",
}
SHORT = 0.5  # a deadline that a test means to miss

# Each name is the same provider under other settings.
UPSTREAMS = {
    "based": "",
    "hasty": f"idle_timeout = {SHORT}",
    "steady": "idle_timeout = 2",
    "patient": "client_timeout = 2",
    "headless": f"first_byte_timeout = {SHORT}",
    "trailing": f"trailing_timeout = {SHORT}",
    "strict": f"client_timeout = {SHORT}",
    "trusted": "trust_done = true",
    "mapped": 'stop_reasons = { fini = "completed" }',
}


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def chunk(text=None, finish=None, **fields):
    delta = {} if text is None else {"content": text}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return event({"object": "chat.completion.chunk", "choices": [choice], **fields})


WORD, STOP, DONE = chunk("Hello"), chunk(finish="stop"), b"data: [DONE]\n\n"
ANSWER = [WORD, STOP, DONE]


def question(model="m", **fields):
    return {"model": model, "stream": True, "messages": [], **fields}


def unique():
    return f"u{uuid.uuid4().hex}"


@dataclass
class Received:
    status: int
    headers: httpx.Headers
    body: bytes  # as on the wire, not inflated
    broke: bool

    def json(self):
        return json.loads(self.body)


@pytest.fixture(scope="session")
def send():
    """Makes a request, and reads its reply to the end or to the break."""
    with httpx.Client(timeout=PATIENCE, headers={"accept-encoding": "identity"}) as client:

        def send(method, url, **request):
            client.cookies.clear()
            pieces, broke = [], False
            with client.stream(method, url, **request) as reply:
                try:
                    for piece in reply.iter_raw():
                        pieces.append(piece)
                except (httpx.RemoteProtocolError, httpx.ReadError):
                    broke = True
            return Received(reply.status_code, reply.headers, b"".join(pieces), broke)

        yield send


@pytest.fixture
def ask(send, service):
    """A streamed chat request to the service."""

    def ask(upstream="openai", model="m", *, path=CHAT, headers=None, **fields):
        url = f"{service.url}/{upstream}{path}"
        return send("POST", url, json=question(model, **fields), headers=headers)

    return ask


@contextmanager
def wire(service, line, headers=(), body=b""):
    """A socket on which exactly this request was sent: no client library has tidied it."""
    if body:
        headers = [*headers, f"content-length: {len(body)}"]
    head = "\r\n".join([f"{line} HTTP/1.1", "host: localhost", *headers, "", ""])
    with socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), PATIENCE) as sock:
        sock.sendall(head.encode("latin-1") + body)
        yield sock


def asking(service, upstream="openai", model="m", headers=()):
    return wire(service, f"POST /{upstream}{CHAT}", headers, json.dumps(question(model)).encode())


def reply_on(sock):
    """The reply, read as far as its head. Close it too, or the socket stays open."""
    reply = http.client.HTTPResponse(sock)
    reply.begin()
    return reply


def record_of(service, caller):
    """The log line of a request that got no reply to carry its id."""
    (record,) = eventually(lambda: [r for r in service.records() if r["caller"] == caller])
    return record


def verdict(record):
    return record["outcome"], record["fault"]


@pytest.fixture(scope="session")
def provider():
    with Upstream() as provider:
        yield provider


@pytest.fixture(scope="module")
def second_provider():
    with Upstream() as provider:
        yield provider


@pytest.fixture
def up(provider):
    provider.requests.clear()
    return provider


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=20_000)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def drill():
    with running_drill() as drill:
        yield drill


@pytest.fixture(scope="session")
def closed_url():
    """A port that is ours, and refuses every connection."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{sock.getsockname()[1]}"


@pytest.fixture(scope="session")
def plain(provider):
    """`lastword serve`, with no settings at all."""
    with Service(upstream=provider.url, is_plain=True) as service:
        yield service


@pytest.fixture(scope="session")
def service(provider, drill, closed_url):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # never answers a TLS handshake
        mute_url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        tables = {name: (provider.url, extra) for name, extra in UPSTREAMS.items()} | {
            "based": (f"{provider.url}/base/path", ""),
            "drill": (drill.url, ""),
            "closed": (closed_url, ""),
            "mute": (mute_url, f"connect_timeout = {SHORT}"),
        }
        config = 'mode = "observe"\n' + "".join(
            f'[upstreams.{name}]\nbase_url = "{url}"\n{extra}\n'
            for name, (url, extra) in tables.items()
        )
        with Service(upstream=provider.url, config=config) as service:
            yield service
