"""When a waiting client is padded. What padding does to a reply is in `tests/app/delivery`."""

import json
import socket
from contextlib import contextmanager
from itertools import chain
from threading import Event

import httpx
import pytest

from tests.e2e.conftest import CHAT, DONE, JSON, STOP, WORD, chunk, question, reply_on, wire
from tests.e2e.delivery import DOCUMENT, PADDING, SSE, WHOLE, tables, up_to_the_break
from tests.e2e.retrying import PREAMBLE
from tests.support.service import Service
from tests.support.upstream import Reply

INTERVAL = 0.03
LONG_INTERVAL = 2  # for a reply that must get its own status first


@pytest.fixture(scope="module")
def silent_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="module")
def service(provider, silent_url):
    config = "allow_hold = true\n" + tables(
        provider.url,
        padded=f"keep_alive = {INTERVAL}",
        again=f"keep_alive = {INTERVAL}; retries = 1; retry_backoff = 0.01; retry_budget = 20",
        retried="retries = 1; retry_backoff = 0.01; retry_budget = 20",
        patient="retries = 1; retry_backoff = 2",
        slow=f"keep_alive = {LONG_INTERVAL}",
    )
    config += tables(
        silent_url, clock=f"keep_alive = {INTERVAL}", long_clock=f"keep_alive = {LONG_INTERVAL}"
    )
    with Service(upstream=provider.url, config=config) as service:
        yield service


@pytest.fixture
def waiting(service):
    @contextmanager
    def waiting(mode, upstream="padded", *headers, **fields):
        headers = [f"x-lastword-mode: {mode}", *headers]
        body = json.dumps(question(**fields)).encode()
        with wire(service, f"POST /{upstream}{CHAT}", headers, body) as sock, reply_on(sock) as got:
            assert (got.status, got.getheader("connection")) == (200, None)
            yield got

    return waiting


@pytest.fixture
def outwait(service, waiting):
    """Returns once any padding that was going to come has come, however busy the machine is.

    A second request begins to wait now, and is padded after the first would have been.
    """

    def outwait(clock="clock"):
        service.catch_up()
        with waiting("guard", clock) as reply:
            assert reply.read(len(PADDING)) == PADDING
        service.catch_up()

    return outwait


@pytest.mark.parametrize("mode", ["guard", "hold"])
def test_padding_comes_before_the_upstreams_head(waiting, up, mode):
    gate = Event()
    up.script(Reply([WORD, STOP, DONE], head_gate=gate))
    with waiting(mode) as reply:
        assert reply.getheader("content-type") == "text/event-stream"
        assert reply.read(2 * len(PADDING)) == 2 * PADDING
        gate.set()
        assert reply.read().replace(PADDING, b"") == WHOLE


def test_padding_comes_between_events(waiting, up):
    gate = Event()
    up.script(Reply([WORD + STOP[:30], gate, STOP[30:] + DONE]))
    with waiting("guard") as reply:
        while (line := reply.readline()) != WORD[:-1]:
            assert line in PADDING
        assert reply.read(1 + 2 * len(PADDING)) == b"\n" + 2 * PADDING
        gate.set()
        assert reply.read().replace(PADDING, b"") == STOP + DONE


def test_padding_spans_attempts(waiting, up):
    first, second = Event(), Event()
    up.script(Reply([chunk("lost"), first]), Reply([WHOLE], head_gate=second))
    with waiting("hold", "again") as reply:
        first.set()
        assert reply.read(10 * len(PADDING)) == 10 * PADDING
        second.set()
        assert reply.read().replace(PADDING, b"") == WHOLE


def test_a_failure_after_padding_is_an_error_event(waiting, up):
    gate = Event()
    up.script(Reply(['{"error": {"message": "slow down"}}'], 429, head_gate=gate))
    with waiting("guard") as reply:
        gate.set()
        body = up_to_the_break(reply).replace(PADDING, b"")
    assert "slow down" in json.loads(body.removeprefix(b"data: "))["error"]["message"]


@pytest.mark.parametrize(
    ("upstream", "mode", "stream"),
    [
        ("padded", "observe", True),
        ("openai", "guard", True),
        ("padded", "guard", False),
        ("padded", "hold", False),
    ],
)
def test_where_there_is_no_padding(ask, up, outwait, upstream, mode, stream):
    body = WHOLE if stream else DOCUMENT

    def late():
        outwait()
        yield body

    up.script(Reply(late(), headers=SSE if stream else JSON))
    assert ask(upstream, headers={"x-lastword-mode": mode}, stream=stream).body == body


@pytest.mark.slow
def test_a_slow_upload_does_not_cost_the_client_its_status(service, up, outwait):
    up.script(Reply(["{}"], 400, JSON))
    body = json.dumps(question()).encode()
    headers = ["x-lastword-mode: hold", f"content-length: {len(body)}"]
    with wire(service, f"POST /slow{CHAT}", headers) as sock:
        outwait("long_clock")
        sock.sendall(body)
        with reply_on(sock) as reply:
            assert reply.status == 400


def until(gate, filler):
    while not gate.is_set():
        yield filler


@pytest.mark.parametrize("mode", ["observe", "guard", "hold"])
def test_an_upstreams_padding_is_heard_while_its_reply_is_kept_back(waiting, up, mode):
    gate, ping = Event(), b": thinking\n\n"
    up.script(Reply(chain(until(gate, ping), [WHOLE]), pause=0.05))
    with waiting(mode, "retried") as reply:
        gate.set()
        assert reply.read().replace(PADDING, b"").replace(ping, b"") == WHOLE


@pytest.mark.parametrize("mode", ["guard", "hold"])
@pytest.mark.parametrize("is_mended", [True, False])
def test_white_space_before_a_document_is_heard_and_costs_no_retry(waiting, up, mode, is_mended):
    gate = Event()
    second = Reply([DOCUMENT], headers=JSON) if is_mended else Reply([], headers=JSON)
    up.script(Reply(until(gate, b"\n"), headers=JSON, pause=0.05), second)
    with waiting(mode, "retried", stream=False) as reply:
        gate.set()
        body = reply.read().strip()
    assert body == DOCUMENT if is_mended else body.startswith(b"Lastword: transport_closed")


@pytest.mark.parametrize("mode", ["observe", "guard", "hold"])
def test_a_head_is_not_kept_back_beyond_the_clients_timeout(waiting, up, mode):
    gate = Event()
    up.script(Reply([gate, WHOLE]))
    with waiting(mode, "retried", "x-stainless-timeout: 1"):
        gate.set()


def test_hold_pads_a_long_answer_soon_for_a_client_that_declares_no_timeout(service, up):
    gate = Event()
    up.script(Reply(chain(until(gate, WORD), [STOP, DONE]), pause=0.05))
    url, headers = f"{service.url}/openai{CHAT}", {"x-lastword-mode": "hold"}
    with httpx.stream("POST", url, json=question(), headers=headers, timeout=15) as reply:
        gate.set()
        assert reply.read().startswith(PADDING + WORD)


def test_by_default_no_padding_takes_the_place_of_a_late_error_status(ask, up, outwait):
    def late(request):
        outwait("long_clock")
        return Reply(["{}"], 503, JSON)

    up.script(late)
    assert ask(headers={"x-lastword-mode": "hold", "x-stainless-timeout": "1"}).status == 503


def test_observe_lets_no_attempt_go_that_has_ended(ask, up):
    up.script(Reply([PREAMBLE]), Reply([WHOLE]))
    # The wait is from 1 to 2 s, and the time for padding comes after 1.05 s.
    got = ask("patient", headers={"x-lastword-mode": "observe", "x-stainless-timeout": "2.1"})
    assert (got.body, got.broke, up.requests[1].json()) == (WHOLE, False, question())
