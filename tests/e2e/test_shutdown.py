"""On SIGTERM a reply finishes or fails in plain sight, and is counted either way."""

import http.client
import itertools
import json
import re
import signal
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from threading import Event

import httpx
import pytest

from tests.e2e.conftest import CHAT, DONE, STOP, WORD, asking, chunk, question, reply_on, wire
from tests.e2e.delivery import WHOLE, tables, up_to_the_break
from tests.support.service import PATIENCE, Service, eventually
from tests.support.upstream import Reply

MODES = ("observe", "guard", "rescue", "hold")
WORKERS = [1, pytest.param(2, marks=pytest.mark.slow)]


@contextmanager
def serving(up, settings, workers=1):
    """Each mode is an upstream's name. Every connection closes before the service does."""
    modes = {mode: f'mode = "{mode}"' for mode in MODES}
    config = f"{settings}\n" + tables(up.url, again='mode = "hold"; retries = 1', **modes)
    service = Service("--workers", workers, upstream=up.url, config=config)
    with service, ExitStack() as stack:
        yield service, stack.enter_context


def begin(service, up, keep, upstream, reply):
    """A request that has reached the provider, with its upstream's name for its caller's."""
    count = len(up.requests)
    up.script(reply)
    sock = keep(asking(service, upstream, headers=[f"x-lastword-caller: {upstream}"]))
    eventually(lambda: len(up.requests) > count)
    return sock


def await_unready(service):
    eventually(lambda: httpx.get(f"{service.url}/readyz").status_code == 503)


def last_records(service, exit_code=0):
    assert service.process.wait(PATIENCE) == exit_code
    assert "ERROR" not in service.stderr
    return sorted((r["caller"] or "", r["outcome"], r["error_type"]) for r in service.records())


@pytest.mark.parametrize("workers", WORKERS)
def test_replies_in_flight_finish_and_then_it_exits(up, workers):
    gate = Event()
    with serving(up, "shutdown_grace = 600", workers) as (service, keep):
        socks = [begin(service, up, keep, mode, Reply([WHOLE], head_gate=gate)) for mode in MODES]
        service.process.terminate()
        await_unready(service)
        gate.set()
        for sock in socks:
            reply = keep(reply_on(sock))
            assert (reply.getheader("connection"), reply.read()) == (None, WHOLE)
        assert last_records(service) == [(mode, "completed", None) for mode in sorted(MODES)]


@pytest.mark.parametrize("workers", WORKERS)
def test_those_that_are_left_fail_visibly(up, workers):
    with serving(up, "shutdown_grace = 0.2", workers) as (service, keep):
        stalled = Reply([WORD + STOP[:20]], ending="stall")
        socks = [begin(service, up, keep, mode, stalled) for mode in MODES]
        eventually(lambda: all(request.replied.is_set() for request in up.requests))
        service.catch_up()
        service.process.terminate()
        observed, guarded, rescued, held = (keep(reply_on(sock)) for sock in socks)

        assert up_to_the_break(observed) == WORD + STOP[:20]
        for reply in (guarded, rescued):
            error = up_to_the_break(reply).removeprefix(WORD + b"data: ")
            assert json.loads(error)["error"]["code"] == "shutdown"
        assert (held.status, held.getheader("x-should-retry")) == (503, None)
        assert json.loads(held.read())["error"]["code"] == "shutdown"
        assert last_records(service) == [(mode, "error", "shutdown") for mode in sorted(MODES)]


def test_requests_are_taken_during_the_delay_and_a_second_interrupt_skips_it(up, send):
    with serving(up, "shutdown_delay = 600") as (service, _):
        service.process.send_signal(signal.SIGINT)
        await_unready(service)
        up.script(Reply([WHOLE]))
        got = send("POST", f"{service.url}/guard{CHAT}", json=question())
        assert (got.body, got.headers.get("connection")) == (WHOLE, None)
        assert send("GET", f"{service.url}/healthz").status == 200
        service.process.send_signal(signal.SIGINT)
        assert last_records(service, exit_code=130) == [("", "completed", None)]


def test_after_the_delay_new_requests_are_refused_and_counted(up, send):
    gate = Event()
    with serving(up, "shutdown_grace = 600") as (service, keep):
        sock = begin(service, up, keep, "guard", Reply([WORD, gate, STOP, DONE]))
        service.process.terminate()
        await_unready(service)
        got = send("POST", f"{service.url}/guard{CHAT}", json=question())
        assert (got.status, got.json()["error"]["code"], len(up.requests)) == (503, "shutdown", 1)
        assert service.total("deliveries_total", outcome="error") == 1
        gate.set()
        assert keep(reply_on(sock)).read() == WHOLE


@pytest.mark.slow
def test_whatever_a_request_is_waiting_for(up):
    with serving(up, "shutdown_grace = 0.5") as (service, keep):
        headers = ["content-length: 100", "expect: 100-continue"]
        uploads = [keep(wire(service, f"POST /guard{path}", headers)) for path in (CHAT, "/files")]
        for sock in uploads:
            assert sock.recv(100).startswith(b"HTTP/1.1 100")
        eventually(lambda: up.requests)
        busy = Reply(["busy"], 429, {"retry-after": "50"})
        backing_off = begin(service, up, keep, "again", busy)
        finished = begin(service, up, keep, "hold", Reply([WORD + STOP], ending="stall"))
        eventually(lambda: all(request.replied.is_set() for request in up.requests[-2:]))
        flood = Reply(itertools.repeat(chunk("x" * 65_000)))
        not_reading = begin(service, up, keep, "guard", flood)
        eventually(lambda: up.requests[-1].written > 1 << 20)
        service.catch_up()
        service.process.terminate()

        for sock in uploads:
            reply = keep(reply_on(sock))
            assert (reply.status, json.loads(reply.read())["error"]["code"]) == (503, "shutdown")
        reply = keep(reply_on(backing_off))
        assert (reply.status, reply.getheader("x-should-retry")) == (429, None)
        assert keep(reply_on(finished)).read() == WORD + STOP
        assert service.process.wait(PATIENCE) == 0
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            keep(reply_on(not_reading)).read()
        results = {(r["caller"], r["outcome"], r["error_type"]) for r in service.records()}
        assert results == {
            (None, "error", "shutdown"),
            (None, None, "shutdown"),
            ("again", "error", "http_429"),
            ("hold", "completed", None),
            ("guard", "error", "shutdown"),
        }


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_records_that_could_not_be_written_by_the_exit_are_counted_aloud(up, send, workers):
    up.script(Reply([WHOLE]))
    with serving(up, "", workers) as (service, keep):
        locker = keep(closing(sqlite3.connect(service.folder / "lastword-streams.db")))
        locker.execute("BEGIN IMMEDIATE")
        for _ in range(5):
            send("POST", f"{service.url}/guard{CHAT}", json=question())
        service.process.terminate()
        assert len(last_records(service)) == 5
        counts = re.findall(r"the sink streams dropped (\d+)", service.stderr)
        assert sum(map(int, counts)) == 5
