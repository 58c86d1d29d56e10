"""Sizes, counts and waits on a socket, and a shutdown."""

import os
import threading
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from lastword.relay.sockets.lanes import MAX_RESPONSES
from tests.sockets.rig import RESPONSES, answer, create, dial, opened
from tests.support.service import PATIENCE, Service

either_way = pytest.mark.parametrize("compression", [None, "deflate"])
either_kind = pytest.mark.parametrize("path", [RESPONSES, "/v1/realtime"])


@either_way
def test_a_message_over_max_request_bytes_is_refused(talk, compression):
    with talk(compression=compression) as ends:
        with suppress(ConnectionClosed):
            ends.client.send(create(input="x" * 9_000_000))
        (last,), close = ends.client.read_to_close()
        assert (last["status"], close.code) == (413, 1009)
        assert "max_request_bytes" in last["error"]["message"]
        assert ends.up.read_to_close()[0] == []
    assert ends.responses(1)[0]["error_type"] == "request_too_large"


@either_way
def test_an_event_over_max_hold_bytes_ends_the_socket(talk, compression):
    with talk("small", compression=compression) as ends:
        ends.ask()
        with suppress(ConnectionClosed):
            ends.up.send(*answer(words=["x" * 2_000_000]))
        events, close = ends.client.read_to_close()
    assert "max_hold_bytes" in events[-1]["error"]["message"] and close.code == 1011
    assert ends.responses(1)[0]["fault"] == "lastword"


@pytest.mark.parametrize("mode", ["observe", "guard", "hold"])
def test_an_event_too_long_to_audit_still_arrives(talk, mode):
    events = answer()
    events[-2]["item"]["image"] = "x" * 22_000_000
    with talk(mode=mode) as ends:
        ends.ask()
        ends.up.send(*events)
        assert ends.client.read_many(len(events)) == events
        (record,) = ends.responses(1)
    assert (record["kind"], record["diagnostics"][0]["code"]) == ("unjudged", "max_event_bytes")


def test_too_many_responses_are_refused_one_by_one(talk, service):
    with talk() as ends:
        ends.client.send(*[create()] * MAX_RESPONSES, create(stream_id="last"))
        refusal = ends.client.read()
        assert (refusal["status"], refusal["stream_id"]) == (429, "last")
        assert service.total("refusals_total", limit="socket_responses") == 1
        for _ in range(2):
            assert ends.up.read() == create()
            ends.up.send(*answer())
    ends.responses(MAX_RESPONSES + 1)


def test_half_a_message_is_waited_for_only_so_long(talk):
    with talk("impatient") as ends:
        ends.client.connection.socket.sendall(b"\x01\x81\0\0\0\0{")
        (last,), close = ends.client.read_to_close()
    assert (last["status"], close.code) == (408, 1008)


@pytest.mark.parametrize("frame", [b"\x81\x00", b"\x80\x80\0\0\0\0", b"\xc1\x81\0\0\0\0\xff"])
def test_a_broken_frame_is_named(talk, frame):
    with talk() as ends:
        ends.client.connection.socket.sendall(frame)
        assert ends.client.read_to_close()[1].code == 1002


def flood(up, event, count):
    """Until the relay stops reading. Gives the thread, and a list as long as what has gone."""
    sent = []

    def send_all():
        with suppress(ConnectionClosed):
            for at in range(count):
                up.send(event | {"sequence_number": 10 + at})
                sent.append(at)

    (thread := threading.Thread(target=send_all, daemon=True)).start()
    return thread, sent


def big_word(**fields):
    return answer(words=[os.urandom(50_000).hex()], **fields)[3]


@either_kind
def test_a_client_that_never_reads_is_cut_off(talk, path):
    with talk("impatient", path, compression=None, max_queue=1, close_timeout=0) as ends:
        ends.ask()
        ends.up.send(*answer()[:3])
        thread, sent = flood(ends.up, big_word(), 5000)
        record = ends.own_record()
        thread.join(PATIENCE)
    assert (record["error_type"], record["fault"]) == ("client_timeout", "client")
    assert len(sent) < 500


def test_a_slow_client_loses_nothing_and_no_lane_blames_its_upstream(talk):
    with talk("steady", compression=None, max_queue=1) as ends, talk("steady") as clock:
        for lane in "ab":
            ends.ask(stream_id=lane)
            ends.up.send(*answer(stream_id=lane)[:3])
        thread, sent = flood(ends.up, big_word(stream_id="a"), 500)
        for _ in range(2):
            clock.ask(stream_id=str(_))
        clock.up.send(*answer(stream_id="0")[:1])
        clock.up.send(*answer(stream_id="1")[:1])
        clock.client.read_many(4)  # its errors, so `idle_timeout` has passed
        assert len(sent) < 500
        events = ends.client.read_many(506)
        thread.join(PATIENCE)
        assert [event["sequence_number"] for event in events[6:]] == list(range(10, 510))
        ends.up.send(*answer(stream_id="b")[3:])
        assert ends.client.read_many(len(answer()) - 3) == answer(stream_id="b")[3:]


def test_a_shutdown_lets_responses_finish_and_then_closes(provider):
    with (
        Service(upstream=provider.url, config="shutdown_delay = 0") as service,
        opened(service, provider) as idle,
        opened(service, provider) as busy,
    ):
        busy.ask()
        busy.up.send(*answer()[:5])
        service.process.terminate()
        assert idle.client.read_to_close()[1].code == 1012
        assert idle.up.read_to_close()[1].code == 1001
        with pytest.raises(InvalidStatus, match="503"):
            dial(service, f"/openai{RESPONSES}")
        busy.client.send(create(stream_id="late"))
        assert busy.client.read_many(6)[-1]["status"] == 503
        busy.client.send(create())
        busy.client.catch_up()
        busy.up.send(*answer()[5:])
        (*events, refusal), close = busy.client.read_to_close()
        assert (events, refusal["status"], close.code) == (answer()[5:], 503, 1012)
        assert service.process.wait(PATIENCE) == 0
        assert [r["outcome"] for r in busy.responses(3)] == ["completed", "error", "error"]


def test_what_outlasts_the_grace_is_told(provider):
    with (
        Service(
            upstream=provider.url, config="shutdown_delay = 0\nshutdown_grace = 0.3"
        ) as service,
        opened(service, provider) as busy,
        opened(service, provider, path="/v1/realtime", compression=None) as tunnel,
    ):
        busy.ask()
        busy.up.send(*answer()[:5])
        tunnel.up.connection.socket.sendall(b"\x81\x02{")
        service.process.terminate()
        events, close = busy.client.read_to_close()
        assert (events[-1]["error"]["code"], close.code) == ("shutdown", 1012)
        assert busy.up.read_to_close()[1].code == 1001
        tunnel.up.connection.socket.sendall(b"}")  # no close could stand before this
        events, close = tunnel.client.read_to_close()
        assert (events, close.code) == ([{}], 1012)
        assert tunnel.up.read_to_close()[1].code == 1012
        assert service.process.wait(PATIENCE) == 0
        assert busy.responses(1)[0]["error_type"] == tunnel.own_record()["error_type"] == "shutdown"
