"""What can only be seen from inside the process."""

import asyncio
import io
import itertools
import json
import threading
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest

from lastword.process.application import Application
from lastword.relay.client import Client
from lastword.runtime.config import build_config
from lastword.runtime.service import Service
from lastword.settings import Settings
from lastword.settings.schema import BUILT_IN_UPSTREAMS
from tests.e2e.conftest import CHAT, WORD, question
from tests.e2e.retrying import GOOD, WHOLE, failure
from tests.fuzz.serving import connected, ours
from tests.support.upstream import Reply, Upstream, eventually


def config(url, release, **more):
    urls = dict.fromkeys([*BUILT_IN_UPSTREAMS, "spare"], f"{url}/{release}")
    upstreams = {name: {"base_url": base_url} for name, base_url in urls.items()}
    upstreams["main"] = {"base_url": f"{url}/{release}", "fallbacks": ["spare"]}
    no_files = {"stream_log": False, "open_access": True}
    return build_config(Settings.model_validate({**no_files, "upstreams": upstreams, **more}), {})


def asking(upstream):
    body = json.dumps(question()).encode()
    head = f"POST /{upstream}{CHAT} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
    return b"%bcontent-length: %d\r\n\r\n%b" % (head.encode(), len(body), body)


async def ask(handle, upstream, on_word=lambda: None):
    """All that a client gets who stays to the end."""
    async with asyncio.timeout(10), connected(ours(handle)) as client:
        await client.send(asking(upstream))
        while not (client.is_closed or WORD in client.received):
            await client.listen()
        on_word()
        while not client.is_closed:
            await client.listen()
    return client.received


def body_of(received):
    reply = HTTPResponse(SimpleNamespace(makefile=lambda mode: io.BytesIO(received)))
    reply.begin()
    return reply.read()


async def test_a_running_request_keeps_its_settings_and_the_next_takes_the_new():
    gate = threading.Event()
    with Upstream() as provider:
        provider.script(Reply([gate, *failure(503).chunks], status=503), GOOD)
        old, new = config(provider.url, "old"), config(provider.url, "new")
        service = Service(old)
        handle = Application(service).handle
        running = asyncio.create_task(ask(handle, "main"))
        await eventually(lambda: provider.requests)
        service.config = new
        gate.set()
        assert body_of(await running) == WHOLE
        assert body_of(await ask(handle, "main")) == WHOLE
        await old.aclose()
        await service.aclose()
    assert [sent.target[1:4] for sent in provider.requests] == [b"old", b"old", b"new"]


def test_settings_cannot_be_changed_in_place():
    built = config("http://127.0.0.1:1", "old")
    with pytest.raises(ValueError, match="frozen"):
        built.settings.port = 1
    with pytest.raises(TypeError):
        built.upstreams["other"] = built.upstreams["main"]


@pytest.mark.parametrize(("ending", "lost"), [("reset", 1), ("stall", 0)])
async def test_a_shutdown_is_no_lost_answer(ending, lost):
    def stop():
        if ending == "stall":
            next(iter(service.shutdown.under_way)).stop()

    with Upstream() as provider:
        provider.script(Reply([WORD], ending=ending))
        service = Service(config(provider.url, "old"))
        await ask(Application(service).handle, "spare", stop)
        await service.aclose()
    lines = service.metrics.exposition().decode().splitlines()
    assert sum(float(x.split()[-1]) for x in lines if x.startswith("lastword_lost_")) == lost


@pytest.mark.parametrize("mode", ["observe", "guard"])
async def test_a_client_that_has_stopped_reading_is_waited_for_once(mode, monkeypatch):
    waits = []

    async def drain(self, timeouts):
        waits.append(timeouts.seconds)

    monkeypatch.setattr(Client, "drain", drain)  # any wait after the attempt's own
    with Upstream() as provider:
        provider.script(Reply(itertools.repeat(WORD * 100)))
        service = Service(config(provider.url, "old", mode=mode, client_timeout=0.1))
        async with connected(ours(Application(service).handle)) as client:
            client.socket.sendall(asking("spare"))
            await eventually(lambda: provider.requests and not service.shutdown.under_way)
        await service.aclose()
    assert waits == []
