"""However a socket ends, its memory is freed at once. It is too old for the collector to visit."""

import json
import signal
from contextlib import suppress

import pytest

from tests.sockets.rig import RESPONSES, answer, create, error, opened
from tests.support.service import Service, eventually

# Loaded by the service's interpreter, to answer a signal with what is alive of sockets.
CENSUS = """
import gc, json, os, signal

def census(*_):
    names = (f"{type(each).__module__}.{type(each).__name__}" for each in gc.get_objects())
    parts = ("lastword.relay.", "net.websocket", "Upgraded", "attempt.Attempt", "ResponseReader")
    with open("census.part", "w") as file:
        json.dump(sorted({n for n in names if any(part in n for part in parts)}), file)
    os.rename("census.part", "census.json")

gc.disable()
signal.signal(signal.SIGUSR1, census)
"""
ENDINGS = {
    "the client closes": lambda ends: ends.client.close(),
    "the client vanishes": lambda ends: ends.client.reset(),
    "the client breaks a frame": lambda ends: ends.client.connection.socket.sendall(b"\x81\0"),
    "the client sends too much": lambda ends: ends.client.send(create(input="x" * 2_000_000)),
    "the upstream closes": lambda ends: ends.up.close(),
    "the upstream vanishes": lambda ends: ends.up.reset(),
    "the upstream stalls": lambda ends: None,
}


@pytest.fixture(scope="module")
def service(provider, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("census")).joinpath("sitecustomize.py").write_text(CENSUS)
    config = "idle_timeout = 0.5\nretries = 1\nretry_backoff = 0.01\nmax_request_bytes = '1MB'"
    with Service(upstream=provider.url, config=config, env={"PYTHONPATH": str(folder)}) as service:
        yield service


def alive(service):
    (file := service.folder / "census.json").unlink(missing_ok=True)
    service.process.send_signal(signal.SIGUSR1)
    service.catch_up()
    eventually(file.exists)
    return json.loads(file.read_text())


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("path", [RESPONSES, "/v1/realtime"])
def test_nothing_is_left(service, provider, path, ending):
    with opened(service, provider, path=path, mode="rescue") as ends:
        ends.ask()
        if path == RESPONSES:
            ends.up.send(error(500, None))
            ends.up.read()
        ends.up.send(*answer())
        ends.client.read_many(len(answer()))
        assert "lastword.net.server.upgraded.Upgraded" in alive(service)
        ends.ask(previous_response_id="resp_1")
        ends.up.send(*answer()[:5])
        ends.client.read_many(5)
        ENDINGS[ending](ends)
        if path == RESPONSES:
            ends.responses(3 if "too much" in ending else 2)
    ends.own_record()
    with suppress(AssertionError):
        eventually(lambda: not alive(service), patience=5)
    assert alive(service) == []
