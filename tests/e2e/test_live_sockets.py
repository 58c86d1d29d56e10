"""OpenAI's Realtime and Gemini Live: the official SDKs get through Lastword what they get directly.

All of it is over TLS, since most of these clients turn any base URL into `wss`. Both ends use
asyncio: over TLS, the threaded half of `websockets` now and then hangs in a handshake.
"""

import asyncio
import json
import queue
import random
from base64 import b64encode
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpx
import openai
import pytest
from anyio.from_thread import start_blocking_portal
from google import genai
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from tests.support import node
from tests.support.service import PATIENCE, Service, eventually
from tests.support.tls import Authority

KEY, TEXT = "sk-the-clients-own-key", "Grüße"
SOUND = random.Random(0).randbytes(150_000)  # longer than one read, even when it is deflated
AUDIO = b64encode(SOUND).decode()
GOODBYE = (4000, "The session is over.")
# What differs between any two connections.
OF_THE_CONNECTION = ("host", "sec-websocket-key", "connection", "upgrade")

# The provider's turn.
REALTIME = [
    {"type": "response.output_text.delta", "delta": TEXT},
    {"type": "response.output_audio.delta", "delta": AUDIO},
    {"type": "response.done", "response": {"status": "completed"}},
]
PARTS = [{"text": TEXT}, {"inlineData": {"mimeType": "audio/pcm;rate=24000", "data": AUDIO}}]
GEMINI = [
    *({"serverContent": {"modelTurn": {"parts": [part]}}} for part in PARTS),
    {"serverContent": {"turnComplete": True}},
]


@dataclass
class Visit:
    """What the provider saw of one socket."""

    target: str
    headers: dict
    messages: list
    close: tuple


class LiveStandIn:
    closer = "client"

    @asynccontextmanager
    async def serving(self, authority):
        async with serve(
            self._talk,
            "127.0.0.1",
            0,
            ssl=authority.server_context(),
            select_subprotocol=lambda _, offered: offered[0] if offered else None,
        ) as server:
            self.visits = queue.Queue()
            self.url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield self

    async def _talk(self, socket):
        target, messages = socket.request.path, []
        if "/realtime" in target:
            await socket.send('{"type": "session.created"}')
        with suppress(ConnectionClosed):
            async for message in socket:
                messages.append(message)
                if await self._answer(socket, json.loads(message)) and self.closer == "provider":
                    await socket.close(*GOODBYE)
        await socket.wait_closed()
        headers = {name.lower(): value for name, value in socket.request.headers.raw_items()}
        headers = {name: headers[name] for name in headers.keys() - OF_THE_CONNECTION}
        self.visits.put(Visit(target, headers, messages, (socket.close_code, socket.close_reason)))

    async def _answer(self, socket, message):
        """Whether that ended the turn. Gemini sends its JSON in binary messages."""
        if "setup" in message:
            await socket.send(b'{"setupComplete": {}}')
            return False
        if message.keys() & {"clientContent", "client_content"}:
            answers = [json.dumps(event).encode() for event in GEMINI]
        elif message.get("type") == "response.create":
            answers = [json.dumps(event, ensure_ascii=False) for event in REALTIME]
        else:
            return False
        for answer in answers:
            await socket.send(answer)
        return True


async def realtime(url, closer, authority):
    seen, options = [], {"ssl": authority.client_context()}
    async with (
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client,
        client.realtime.connect(model="m", websocket_connection_options=options) as live,
    ):
        content = [{"type": "input_text", "text": TEXT}]
        item = {"type": "message", "role": "user", "content": content}
        await live.conversation.item.create(item=item)
        await live.input_audio_buffer.append(audio=AUDIO)
        await live.response.create()
        try:
            while closer == "provider" or len(seen) <= len(REALTIME):
                seen.append((await live.recv()).to_dict())
        except ConnectionClosed as closed:
            return [seen, closed.rcvd.code, closed.rcvd.reason]
    return [seen]


async def gemini(url, closer, authority):
    options = {"base_url": url, "async_client_args": {"ssl": authority.client_context()}}
    async with (
        genai.Client(api_key=KEY, http_options=options).aio as client,
        client.live.connect(model="m") as live,
    ):
        await live.send_realtime_input(audio={"data": SOUND, "mime_type": "audio/pcm"})
        await live.send_client_content(turns={"parts": [{"text": TEXT}]})
        seen = [message.to_json_dict() async for message in live.receive()]
        if closer == "client":
            return [seen]
        with pytest.raises(genai.errors.APIError) as closed:
            await anext(live.receive())
        return [seen, closed.value.code, closed.value.details]


IN_PYTHON = {"python-realtime": realtime, "python-gemini": gemini}
# Where each client puts its key.
KEY_PLACES = {
    "python-realtime": "authorization",
    "python-gemini": "x-goog-api-key",
    "node-realtime": "authorization",
    "browser-realtime": "sec-websocket-protocol",
    "node-gemini": "the query",
}
CLIENTS = [
    pytest.param(name, marks=() if name in IN_PYTHON else pytest.mark.slow) for name in KEY_PLACES
]


@pytest.fixture(scope="module")
def authority():
    return Authority()


@pytest.fixture(scope="module")
def ca_file(authority, tmp_path_factory):
    return authority.write(tmp_path_factory.mktemp("tls") / "ca.pem")


@pytest.fixture(scope="module")
def provider(authority):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(LiveStandIn().serving(authority)) as provider,
    ):
        yield provider


@pytest.fixture(scope="module")
def lastword(provider, authority, ca_file):
    config = f"ca_file = '{ca_file}'\ncapture = 'failures'"
    flags = ("--upstream", f"default={provider.url}")
    with Service(*flags, upstream=provider.url, config=config, tls=authority) as service:
        yield service


@pytest.fixture
def talk(provider, authority, ca_file, monkeypatch):
    """Gives what the client saw, and what the provider saw."""
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(ca_file))

    def talk(client, url, closer):
        provider.closer = closer
        if client in IN_PYTHON:
            seen = asyncio.run(
                asyncio.wait_for(IN_PYTHON[client](url, closer, authority), PATIENCE)
            )
        else:
            call = {"client": client, "url": url, "key": KEY, "audio": AUDIO, "closer": closer}
            seen = node.run("live-calls.js", call, PATIENCE)
        return seen, provider.visits.get(timeout=PATIENCE)

    return talk


def has_text_and_audio(messages):
    """Google's Python SDK writes base64 in the alphabet for URLs."""
    written = json.dumps(messages, ensure_ascii=False).replace("-", "+").replace("_", "/")
    return TEXT in written and AUDIO in written


@pytest.mark.parametrize(("route", "closer"), [("named", "client"), ("default", "provider")])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_conversation_is_the_same_as_directly(
    talk, provider, lastword, authority, client, route, closer
):
    upstream = "default" if route == "default" else "gemini" if "gemini" in client else "openai"
    seen, visit = talk(client, provider.url, closer)
    assert has_text_and_audio(seen) and has_text_and_audio([*map(json.loads, visit.messages)])
    assert KEY in (visit.headers | {"the query": visit.target})[KEY_PLACES[client]]
    if closer == "provider":
        assert tuple(seen[1:]) == GOODBYE

    logged, counted = len(lastword.records()), lastword.total("unaudited_total", upstream=upstream)
    url = lastword.url if route == "default" else f"{lastword.url}/{upstream}"
    relayed_seen, relayed_visit = talk(client, url, closer)
    if route == "named":  # Google's Node SDK doubles the slash after a base URL that has no path
        visit.target = visit.target.replace("//", "/")
    assert relayed_visit.headers.pop("via") == "1.1 lastword"
    assert relayed_seen == seen
    assert relayed_visit == visit

    (record,) = eventually(lambda: lastword.records()[logged:])
    assert (record["status"], record["unaudited"], record["outcome"]) == (101, True, None)
    assert record["upstream"] == upstream
    assert lastword.total("unaudited_total", upstream=upstream) == counted + 1
    with httpx.Client(base_url=lastword.url, verify=authority.client_context()) as api:
        eventually(lambda: record["id"] in api.get("/api/streams?unaudited=true").text)
    written = [path.read_bytes() for path in lastword.folder.rglob("*") if path.is_file()]
    assert not any(KEY.encode() in data for data in [*written, lastword.metrics().encode()])
