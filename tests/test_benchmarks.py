"""That the benchmarks measure what they say. Nothing here is timed."""

import json
import re
import sys
import threading
from http.server import ThreadingHTTPServer

import httpx
import pytest

from benchmarks import sockets
from benchmarks.contenders import Field, check_audit
from benchmarks.figures import Figures
from benchmarks.replies import MODEL, SHAPES, order
from benchmarks.report import socket_report
from benchmarks.socket_load import Way, converse, opened
from benchmarks.worst_cases import SETTINGS, WildProvider
from benchmarks.worst_sockets import MB, TALKS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


@pytest.fixture(scope="module")
def field():
    with Field() as field:
        yield field


@pytest.fixture(scope="module")
def wild():
    with ThreadingHTTPServer(("127.0.0.1", 0), WildProvider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_a_socket_carries_the_same_payloads_as_http(field):
    shape, target = SHAPES["openai-responses"], field.direct().target
    body = shape.request(order(3), MODEL, type="response.create")
    reply = httpx.post(f"http://127.0.0.1:{target.port}{shape.path}", content=body, trust_env=False)
    events = re.findall("data: (.*)", reply.text)
    assert json.loads(events[-1])["type"] == "response.completed"
    async with opened(target, Way(), 1) as [socket]:
        await socket.send(body, text=True)
        assert [await socket.recv() for _ in events] == events


@pytest.mark.parametrize("name", [sockets.PLAIN, sockets.DEFLATE, sockets.LANES])
async def test_each_response_of_the_load_is_audited(field, name):
    ours, way = field.lastword(tls=True), sockets.WAYS[name]
    async with opened(ours.target, way, 5) as connections:
        tally = await converse(connections, ours.target, way, events=4, requests=2)
    assert (tally.requests, tally.events) == (10, 40)
    check_audit(ours)
    counts = re.findall(r"(?m)^lastword_outcomes_total\S+ (\S+)", ours.server.get("/metrics"))
    assert sum(map(float, counts)) == 10


@pytest.mark.parametrize(("cost", "verdict"), [(1.2, "met"), (1.3, "**missed**")])
def test_the_target_for_a_message_is_a_ratio_within_each_run(tmp_path, cost, verdict):
    figures = Figures(tmp_path / "figures.json")
    for comparison in sockets.COMPARISONS:
        for http, ratio in ((50, cost), (70, 2), (90, 1)):
            figures.add(comparison.figure, sockets.HTTP, http)
            for name in comparison.ways:
                figures.add(comparison.figure, name, http * ratio)
    assert f"`guard`, against SSE | 1.25 | {cost:.2f} | {verdict} |" in socket_report(figures)


@pytest.mark.parametrize(
    ("name", "ending", "megabytes"),
    [
        ("a client's bomb of 2 GB", "error 413", 200),
        ("an upstream's bomb of 2 GB", "error 502", 200),
        ("a client's message of 1 GB", "error 413", 200),
        ("an upstream's message of 1 GB", "error 502", 200),
        ("a tunnel with 1 GB each way", "completed", 40),
        ("a client that never reads", "left", 40),
        ("a client that never reads a tunnel", "left", 40),
    ],
)
def test_a_worst_socket_takes_bounded_memory(wild, tmp_path, name, ending, megabytes):
    with Field() as field:
        settings = SETTINGS.format(url=wild, folder=tmp_path)
        ours = field.lastword(settings=settings, env={"LENT_KEY": "a-dummy-key"})
        idle = ours.server.resident_bytes()
        assert TALKS[name](ours.target.port) == [ending]
        assert ours.server.peak_bytes() - idle < megabytes * MB
        assert TALKS["an ordinary response"](ours.target.port) == ["completed"]
