"""Nothing until the verdict, then one attempt's bytes, within the room that there is."""

import http.client
import itertools
import select
from threading import Event

import pytest

from tests.e2e.conftest import DONE, SHORT, STOP, WORD, asking, chunk, record_of, reply_on, unique
from tests.e2e.delivery import GARBAGE, SSE, WHOLE, before_the_error, tables
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

ROOM = 12_000_000  # more than the sockets' buffers hold
LARGE = chunk("x" * 65_000)


def answer_of(size):
    """A sound stream of exactly this many bytes."""
    count, rest = divmod(size - len(chunk("") + STOP), len(LARGE))
    return [*[LARGE] * count, chunk("x" * rest), STOP]


@pytest.fixture(scope="module")
def service(provider):
    config = f'mode = "hold"\nmax_hold_total_bytes = {ROOM}\n' + tables(
        provider.url,
        again="retries = 3; retry_backoff = 0.01; retry_budget = 20",
        small="max_hold_bytes = 1000; retries = 1",
        strict=f"client_timeout = {SHORT}",
        watched='mode = "observe"',
        willing='mode = "observe"; allow_hold = true',
        guarded='mode = "guard"',
    )
    with Service(upstream=provider.url, config=config) as service:
        yield service


@pytest.fixture
def all_room_comes_back(ask, up):
    yield
    up.script(Reply(answer_of(ROOM)))
    got = ask()
    assert (got.status, len(got.body)) == (200, ROOM)


def test_nothing_goes_out_before_the_verdict(service, up):
    gate = Event()
    up.script(Reply([WHOLE, gate]))
    with asking(service) as sock:
        eventually(lambda: up.requests and up.requests[0].written)
        assert select.select([sock], [], [], 0.2)[0] == []
        gate.set()
        with reply_on(sock) as reply:
            assert reply.read() == WHOLE


def test_the_client_gets_exactly_one_attempt(service, ask, up, all_room_comes_back):
    lost, caller = chunk("lost"), unique()
    up.script(
        Reply([lost, lost[:20]], headers=SSE | {"x-lost": "1"}),
        Reply([lost], ending="reset"),
        Reply([lost, STOP, GARBAGE]),
        Reply([WHOLE], headers=SSE | {"x-kept": "1"}),
    )
    got = ask("again", headers={"x-lastword-caller": caller})
    assert (got.status, got.body, got.broke) == (200, WHOLE, False)
    assert "x-kept" in got.headers and "x-lost" not in got.headers
    outcomes = [attempt["outcome"] for attempt in service.record(got)["attempts"]]
    assert outcomes == ["transport_closed", "error", "invalid", "completed"]
    (delivery,) = [s for s in service.samples("deliveries_total", caller=caller) if s.value]
    assert (delivery.labels["outcome"], delivery.labels["rescued"]) == ("completed", "true")


def test_when_every_attempt_fails_there_is_one_error(ask, up, all_room_comes_back):
    up.script(Reply([WORD, DONE]))
    got = ask("again")
    assert (before_the_error(got, "transport_closed"), len(up.requests)) == (b"", 4)


def test_the_cap_for_one_reply(service, ask, up, all_room_comes_back):
    up.script(Reply(answer_of(1000)), Reply(answer_of(1001)))
    assert ask("small").status == 200
    got = ask("small")
    assert (got.status, got.headers["x-should-retry"], len(up.requests)) == (502, "false", 2)
    assert "max_hold_bytes" in got.json()["error"]["message"]
    record = service.record(got)
    assert (record["outcome"], record["error_type"]) == ("error", "max_hold_bytes")
    assert service.total("refusals_total", limit="max_hold_bytes") >= 1


def test_the_cap_for_all_replies_spares_those_that_fit(service, ask, up, all_room_comes_back):
    most = answer_of(ROOM - 500)
    up.script(Reply(most), Reply(answer_of(501)))
    with asking(service) as sock, reply_on(sock) as reply:  # unread, so it keeps its room
        got = ask("again")
        assert (got.status, len(up.requests)) == (503, 2)
        assert "max_hold_total_bytes" in got.json()["error"]["message"]
        assert "x-should-retry" not in got.headers
        assert reply.read() == b"".join(most)
    assert service.total("refusals_total", limit="max_hold_total_bytes") >= 1


def test_what_guard_doubts_takes_room_too(ask, up, all_room_comes_back):
    up.script(Reply([WORD, GARBAGE, *answer_of(2 * ROOM)]))
    got = ask("guarded")
    assert got.broke and b"max_hold_total_bytes" in got.body


def assert_counted_as_cancelled(service, caller, attempt):
    record = record_of(service, caller)
    assert (record["outcome"], record["attempts"][0]["outcome"]) == ("cancelled", attempt)
    assert service.total("deliveries_total", caller=caller, outcome="cancelled") == 1
    assert service.total("deliveries_total", caller=caller) == 1


def test_a_client_that_leaves_while_its_reply_is_held(service, up, all_room_comes_back):
    up.script(Reply(itertools.repeat(WORD), pause=0.005))
    caller = unique()
    with asking(service, "again", headers=[f"x-lastword-caller: {caller}"]):
        eventually(lambda: up.requests and up.requests[0].written > 1000)
    assert_counted_as_cancelled(service, caller, attempt="cancelled")
    (request,) = up.requests
    eventually(request.peer_closed.is_set)


def test_a_client_that_leaves_while_its_reply_goes_out(service, up, all_room_comes_back):
    up.script(Reply(answer_of(ROOM)))
    caller = unique()
    with asking(service, headers=[f"x-lastword-caller: {caller}"]) as sock, reply_on(sock):
        pass
    assert_counted_as_cancelled(service, caller, attempt="completed")


def test_a_client_that_stops_reading_is_let_go(service, up, all_room_comes_back):
    up.script(Reply(answer_of(ROOM)))
    caller = unique()
    headers = [f"x-lastword-caller: {caller}"]
    with asking(service, "strict", headers=headers) as sock, reply_on(sock) as reply:
        assert_counted_as_cancelled(service, caller, attempt="completed")
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()


@pytest.mark.parametrize(
    ("upstream", "asked", "mode"),
    [
        ("watched", "", "observe"),
        ("watched", "Guard", "guard"),
        ("willing", "hold", "hold"),
        ("openai", "hold", "hold"),
        ("openai", "observe", "observe"),
    ],
)
def test_a_request_chooses_its_mode(service, ask, up, upstream, asked, mode):
    up.script(Reply([WORD]))
    got = ask(upstream, headers={"x-lastword-mode": asked})
    expected = {"observe": (True, False), "guard": (True, True), "hold": (False, True)}
    assert (got.body.startswith(WORD), got.broke) == expected[mode]
    assert service.record(got)["mode"] == mode
    assert "x-lastword-mode" not in up.requests[0].headers


@pytest.mark.parametrize(
    ("asked", "status", "hint"), [("hold", 403, "allow_hold"), ("gard", 400, "guard")]
)
def test_a_mode_that_is_not_on_offer(ask, up, asked, status, hint):
    got = ask("watched", headers={"x-lastword-mode": asked})
    assert (got.status, up.requests) == (status, [])
    assert hint in got.json()["error"]["message"]
