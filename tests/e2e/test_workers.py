"""With several workers, /metrics gives exact totals, also after one of them dies."""

import http.client
import os
import signal
import socket
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.conftest import ANSWER, WORD, asking, reply_on, wire
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds workers through /proc")


def workers(service):
    pid = service.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(c) for c in children if b"spawn_main" in Path(f"/proc/{c}/cmdline").read_bytes()]


@contextmanager
def capped(up):
    """Two workers, each under a cap on its memory."""
    import resource

    with Service("--workers", 2, upstream=up.url) as service:
        eventually(lambda: len(workers(service)) == 2)
        for pid in (service.process.pid, *workers(service)):
            resource.prlimit(pid, resource.RLIMIT_DATA, (500 << 20,) * 2)
        yield service


@contextmanager
def paused(pid):
    """So that the other worker must take each new connection."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def answer(service, model):
    with asking(service, model=model) as sock, reply_on(sock) as reply:
        assert reply.read() == b"".join(ANSWER)
    service.record(reply.headers["x-lastword-stream-id"])


def totals(service, name, label):
    """From a new connection, and so from whichever worker is awake."""
    with wire(service, "GET /metrics") as sock, reply_on(sock) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    found = Counter()
    for sample in (sample for family in families for sample in family.samples):
        if sample.name == f"lastword_{name}":
            found[sample.labels[label]] += sample.value
    return +found


@pytest.mark.slow
def test_totals_are_exact_and_outlive_a_worker(up):
    up.script(Reply(ANSWER))
    with Service("--workers", 2, upstream=up.url, config="max_models = 2") as service:
        eventually(lambda: len(workers(service)) == 2)
        first, second = workers(service)
        for asleep, models in ((first, "aab"), (second, "cab")):
            with paused(asleep):
                for model in models:
                    answer(service, model)
        expected = {"a": 3, "b": 2, "other": 1}
        for asleep in (first, second):
            with paused(asleep):
                for name in ("outcomes_total", "deliveries_total", "duration_seconds_count"):
                    assert totals(service, name, "model") == expected

        up.script(Reply([WORD], ending="stall"), Reply(ANSWER))
        with ExitStack() as stack:
            with paused(second):
                held = stack.enter_context(reply_on(stack.enter_context(asking(service))))
            assert totals(service, "streams_in_flight", "upstream") == {"openai": 1}
            os.kill(first, signal.SIGKILL)
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                held.read()
        eventually(lambda: len(set(workers(service)) - {first}) == 2)
        with paused(second):
            answer(service, "a")
            answer(service, "d")
            assert totals(service, "outcomes_total", "model") == {"a": 4, "b": 2, "other": 2}
            assert totals(service, "streams_in_flight", "upstream") == {}
        assert len(service.records()) == 8
        assert totals(service, "worker_deaths_total", "cause") == {"killed": 1}
        assert f"worker {first} was killed by SIGKILL" in service.stderr


@pytest.mark.slow
def test_workers_leave_with_a_parent_that_is_killed(up):
    with capped(up) as service:
        service.process.kill()

        def port_is_free():
            with socket.socket() as sock:
                return sock.connect_ex(("127.0.0.1", int(service.url.rpartition(":")[2]))) != 0

        eventually(port_is_free)


@pytest.mark.slow
def test_a_worker_that_is_stopped_alone_leaves_the_port_open(up):
    up.script(Reply(ANSWER))
    with capped(up) as service:
        first, second = workers(service)
        with paused(second):
            answer(service, "a")
        os.kill(first, signal.SIGTERM)
        eventually(lambda: f"worker {first} was killed by SIGTERM" in service.stderr)
        answer(service, "a")
