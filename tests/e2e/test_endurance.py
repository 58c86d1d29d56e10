"""Thousands of requests against a provider that breaks: few are lost, and nothing is left over."""

import asyncio
import json
import os
import random
import signal
import socket
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from lastword.drill.answers import PROSE
from lastword.drill.faults import Fault
from lastword.net.transport import make_ssl_context, open_transport
from lastword.net.transport.base import OutgoingRequest, ProtocolError
from tests.e2e.conftest import PATHS
from tests.support.drill import drill_request, running_drill
from tests.support.service import Service, eventually

pytestmark = pytest.mark.slow

CLIENTS = 64
HABITS = {"reads": 80, "leaves": 7, "resets": 7, "dawdles": 5.8, "floods": 0.2}
TEXT_OF = {
    "openai-chat": lambda e: "".join(c["delta"].get("content") or "" for c in e["choices"]),
    "openai-responses": lambda e: e["delta"] if e["type"] == "response.output_text.delta" else "",
    "anthropic-messages": lambda e: e.get("delta", {}).get("text", ""),
    "gemini": lambda e: "".join(p["text"] for p in e["candidates"][0]["content"]["parts"]),
}
LAST_WORD = {
    "openai-chat": b"[DONE]",
    "openai-responses": b"response.completed",
    "anthropic-messages": b"message_stop",
    "gemini": b"finishReason",
}
# Loaded by the service's interpreter, to answer a signal with a count of what is alive in it.
CENSUS = """
import asyncio, collections, gc, json, os, signal

def census(*_):
    gc.collect()
    objects = gc.get_objects()
    kinds = collections.Counter(f"{type(o).__module__}.{type(o).__name__}" for o in objects)
    tasks = sum(issubclass(type(o), asyncio.Task) for o in objects)
    with open("census.part", "w") as file:
        json.dump({"tasks": tasks, "objects": len(objects), "kinds": kinds}, file)
    os.rename("census.part", "census.json")

signal.signal(signal.SIGUSR1, census)
"""


async def in_parallel(act, jobs):
    jobs, results = iter(jobs), []

    async def client():
        for job in jobs:
            results.append(await act(job))

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return results


def is_whole(dialect, lines):
    text = "".join(TEXT_OF[dialect](json.loads(line)) for line in lines if b"[DONE]" not in line)
    return text == PROSE and LAST_WORD[dialect] in lines[-1]


async def test_hold_with_three_retries_delivers_999_in_1000_whole():
    flags = ("--mode", "hold", "--retries", 3, "--idle-timeout", 1)
    with (
        running_drill("--rate", 0.1, "--words", len(PROSE.split())) as drill,
        Service(*flags, upstream=drill.url) as service,
    ):
        transport = open_transport(httpx.URL(service.url), make_ssl_context(None))

        async def ask(dialect):
            request = httpx.Request(**drill_request(f"{service.url}/openai", dialect))
            target, headers = request.url.raw_path, request.headers.raw
            reply = await transport.send(
                OutgoingRequest("POST", target, headers, request.content), 10
            )
            body = b""
            with suppress(ProtocolError):  # Gemini's error ends in a broken connection
                async for chunk in reply:
                    body += chunk
            if reply.status >= 400:
                return "error" if "error" in json.loads(body) else body
            events = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
            if events and all(b'"error"' in event for event in events):
                return "error"
            return "whole" if is_whole(dialect, events) else body

        got = Counter(await in_parallel(ask, list(PATHS) * 1250))
        await transport.aclose()
        stats = drill.settled_stats()
        broken = stats["requests"] - stats["faults"]["none"]
        print(f"\n{dict(got)}; {broken} of {stats['requests']} attempts were broken")
        assert broken > 450
        assert got["whole"] >= 4995
        assert got["whole"] + got["error"] == 5000
        assert service.total("deliveries_total", outcome="completed") == got["whole"]


@dataclass
class Visit:
    request: bytes
    habit: str


def mixed_visits(count, seed):
    chance = random.Random(seed)
    for _ in range(count):
        (habit,) = chance.choices(list(HABITS), HABITS.values())
        wishes = {"words": 6, "retry_after": 0}
        if habit == "floods":  # a slow reader of far more than its socket holds
            wishes["words"] = 2000
        elif habit != "reads":
            wishes["pause"] = 0.005
        request = drill_request(
            chance.choice(["/once", "/retried"]),
            chance.choice(list(PATHS)),
            streamed=chance.random() < 0.8,
            **wishes,
        )
        body = json.dumps(request["json"] | chance.choice([{}, {"seed": 1}]))
        headers = request["headers"] | {
            "host": "localhost",
            "connection": "close",
            "content-length": len(body),
            "x-lastword-mode": chance.choice(["observe", "guard", "rescue", "hold"]),
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        yield Visit(f"POST {request['url']} HTTP/1.1\r\n{head}\r\n{body}".encode(), habit)


async def pay(visit, port):
    loop = asyncio.get_running_loop()
    with socket.socket() as sock:
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        await loop.sock_connect(sock, ("127.0.0.1", port))
        await loop.sock_sendall(sock, visit.request)
        if visit.habit == "leaves":  # at the first byte, or in the wait for it
            reading = asyncio.ensure_future(loop.sock_recv(sock, 1 << 16))
            await asyncio.wait([reading], timeout=0.15)
            reading.cancel()
            await asyncio.wait([reading])
        elif visit.habit == "resets":  # closing with bytes unread sends an RST
            await loop.sock_recv(sock, 1)
        else:
            while await loop.sock_recv(sock, 256 if visit.habit == "dawdles" else 1 << 14):
                if visit.habit != "reads":
                    await asyncio.sleep(0.01)


def take_census(service):
    file = service.folder / "census.json"
    file.unlink(missing_ok=True)
    service.process.send_signal(signal.SIGUSR1)
    eventually(lambda: service.total("streams_in_flight") == 0 and file.exists())
    process = Path("/proc", str(service.process.pid))
    pages = int((process / "statm").read_text().split()[1])
    opened = [os.path.realpath(link) for link in (process / "fd").iterdir()]
    return json.loads(file.read_text()) | {
        "descriptors": sum(".db" not in name for name in opened),  # the database has a pool
        "mebibytes": pages * 4096 >> 20,
    }


@pytest.mark.skipif(sys.platform != "linux", reason="it reads a process's sockets from /proc")
async def test_ten_thousand_mixed_requests_are_all_counted_and_leave_nothing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(CENSUS)
    faults = [word for fault in Fault for word in ("--fault", fault)]
    with running_drill("--rate", 0.2, *faults) as drill:
        config = f"""
            allow_hold = true
            idle_timeout = 0.5
            first_byte_timeout = 0.5
            progress_timeout = 0.5
            keep_alive = 0.3
            retry_backoff = 0.01
            upstreams.once = {{ base_url = "{drill.url}" }}
            upstreams.retried = {{ base_url = "{drill.url}", retries = 1, fallbacks = ["once"] }}
        """
        env = {"PYTHONPATH": str(tmp_path)}
        with Service(upstream=drill.url, config=config, env=env) as service:
            port = httpx.URL(service.url).port
            idle = take_census(service)

            async def run(count, seed):
                logged = service.stdout.count("\n")
                await in_parallel(lambda visit: pay(visit, port), mixed_visits(count, seed))
                eventually(lambda: service.stdout.count("\n") >= logged + count)
                drill.settled_stats()
                return take_census(service)

            warm = await run(1000, seed=1)  # fills the pools, and starts the metrics' series
            after = await run(10_000, seed=2)
            records, stats = service.records(), drill.settled_stats()
            attempts = [attempt for record in records for attempt in record["attempts"]]
            counted = Counter()
            for sample in service.samples("outcomes_total"):
                counted[sample.labels["outcome"]] += int(sample.value)
            delivered = service.total("deliveries_total")

            drill.process.kill()  # a pool keeps idle connections until their peer closes them
            eventually(lambda: take_census(service)["descriptors"] <= idle["descriptors"])
            end = take_census(service)

    print(f"\n{len(attempts)} attempts, {stats['requests']} at the drill: {dict(counted)}")
    for figure in ("descriptors", "tasks", "objects", "mebibytes"):
        print(figure, *(census[figure] for census in (idle, warm, after, end)))
    assert len(records) == delivered == 11_000
    assert counted == Counter(attempt["outcome"] for attempt in attempts)
    assert len(+counted) >= 8
    # An attempt that ended before any reply may not have reached the drill. All others did.
    answered = [attempt for attempt in attempts if attempt["status"] is not None]
    assert len(answered) <= stats["requests"] <= len(attempts)
    ids = [attempt["request_id"] for attempt in answered if attempt["request_id"]]
    assert len(set(ids)) == len(ids) > 5000  # none was counted twice
    assert end["tasks"] <= idle["tasks"]  # the first census may catch a task of the start
    grown = Counter(end["kinds"]) - Counter(warm["kinds"])
    assert end["objects"] - warm["objects"] < 1000, grown.most_common(10)
    assert not [
        kind for kind in end["kinds"] if kind.endswith((".Exchange", ".Attempt", ".Held", ".Gate"))
    ]
    assert end["mebibytes"] - warm["mebibytes"] < 64
