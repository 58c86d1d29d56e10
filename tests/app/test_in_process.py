"""What can only be seen from inside the process, under another ASGI server."""

import asyncio
import json
import threading

import httpx
import pytest

from lastword.config import build_config
from lastword.main import Application
from lastword.relay.client import Client
from lastword.service import Service
from lastword.settings import Settings
from lastword.settings.schema import BUILT_IN_UPSTREAMS
from tests.e2e.conftest import CHAT, WORD, question
from tests.e2e.retrying import GOOD, WHOLE, failure
from tests.support.upstream import Reply, Upstream, wait_until


def config(url, release, **more):
    urls = dict.fromkeys([*BUILT_IN_UPSTREAMS, "spare"], f"{url}/{release}")
    upstreams = {name: {"base_url": base_url} for name, base_url in urls.items()}
    upstreams["main"] = {"base_url": f"{url}/{release}", "fallbacks": ["spare"]}
    no_files = {"stream_log": False, "open_access": True}
    return build_config(Settings.model_validate({**no_files, "upstreams": upstreams, **more}), {})


async def test_a_running_request_keeps_its_settings_and_the_next_takes_the_new():
    gate = threading.Event()
    with Upstream() as provider:
        provider.script(Reply([gate, *failure(503).chunks], status=503), GOOD)
        old, new = config(provider.url, "old"), config(provider.url, "new")
        service = Service(old)
        transport = httpx.ASGITransport(Application(service))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            running = asyncio.create_task(client.post(f"/main{CHAT}", json=question()))
            await asyncio.to_thread(wait_until, lambda: provider.requests)
            service.config = new
            gate.set()
            assert (await running).content == WHOLE
            assert (await client.post(f"/main{CHAT}", json=question())).content == WHOLE
        await old.aclose()
        await service.aclose()
    assert [sent.target[1:4] for sent in provider.requests] == [b"old", b"old", b"new"]


def test_settings_cannot_be_changed_in_place():
    built = config("http://127.0.0.1:1", "old")
    with pytest.raises(ValueError, match="frozen"):
        built.settings.port = 1
    with pytest.raises(TypeError):
        built.upstreams["other"] = built.upstreams["main"]


async def serve_one(service, send):
    """One streamed request, from a client that stays to the end."""
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": json.dumps(question()).encode()})
    path = f"/spare{CHAT}"
    scope = {"type": "http", "method": "POST", "http_version": "1.1", "query_string": b""}
    scope |= {"path": path, "raw_path": path.encode(), "headers": []}
    await Application(service)(scope, messages.get, send)
    await service.aclose()


@pytest.mark.parametrize(("ending", "lost"), [("reset", 1), ("stall", 0)])
async def test_a_shutdown_is_no_lost_answer(ending, lost):
    async def send(message):
        if message.get("body") and ending == "stall":
            next(iter(service.shutdown.under_way)).stop()

    with Upstream() as provider:
        provider.script(Reply([WORD], ending=ending))
        service = Service(config(provider.url, "old"))
        await serve_one(service, send)
    lines = service.metrics.exposition().decode().splitlines()
    assert sum(float(x.split()[-1]) for x in lines if x.startswith("lastword_lost_")) == lost


@pytest.mark.parametrize("mode", ["observe", "guard"])
async def test_a_client_that_has_stopped_reading_is_waited_for_once(mode, monkeypatch):
    waits = []

    async def send(message):
        if message.get("body"):
            await asyncio.Event().wait()

    async def drain(self, timeouts):
        waits.append(timeouts.seconds)

    monkeypatch.setattr(Client, "drain", drain)  # any wait after the attempt's own
    with Upstream() as provider:
        provider.script(Reply([WORD], ending="stall"))
        await serve_one(Service(config(provider.url, "old", mode=mode, client_timeout=0.1)), send)
    assert waits == []
