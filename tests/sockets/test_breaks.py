"""What a client gets of a response that broke, and when the request is sent again."""

import json

import pytest

from tests.sockets.rig import answer, create, empty, error, failure, tool_call
from tests.support.service import PATIENCE

PROTECTED = ["guard", "rescue", "hold"]
STATEFUL = {"previous_response_id": "resp_0"}
BREAKS = {
    "close": (lambda up: up.close(), "transport_closed", 502, 1011),
    "own code": (lambda up: up.close(4321, "why"), "transport_closed", 502, 4321),
    "reset": (lambda up: up.reset(), "error", 502, 1011),
    "stall": (lambda up: None, "timeout", 504, 1011),
    "no frame": (lambda up: up.connection.socket.sendall(b"\xff\0"), "error", 502, 1011),
}


def unclosed(**fields):
    """It claims success, and leaves its item open."""
    return answer(**fields)[:5] + answer(**fields)[-1:]


@pytest.mark.parametrize("sent", [0, 1, 5])
@pytest.mark.parametrize("name", BREAKS)
@pytest.mark.parametrize("mode", PROTECTED)
def test_a_break_ends_in_an_error_and_a_close_that_raises(talk, mode, name, sent):
    make, outcome, status, code = BREAKS[name]
    with talk("hasty", mode=mode) as ends:
        ends.ask()
        ends.up.send(*answer()[:sent])
        ends.up.catch_up()
        make(ends.up)
        (*events, last), close = ends.client.read_to_close()
    (record,) = ends.responses(1)
    assert events == ([] if mode == "hold" else answer()[:sent])
    assert (last["type"], last["status"], close.code) == ("error", status, code)
    assert record["id"] in last["error"]["message"]
    assert (record["outcome"], record["fault"]) == (outcome, "upstream")


@pytest.mark.parametrize("sent", [0, 5])
@pytest.mark.parametrize(
    ("name", "code"), [("close", 1000), ("own code", 4321), ("reset", None), ("stall", 1011)]
)
def test_observe_adds_no_event(talk, name, code, sent):
    with talk("hasty", mode="observe") as ends:
        ends.ask()
        ends.up.send(*answer()[:sent])
        ends.up.catch_up()
        BREAKS[name][0](ends.up)
        events, close = ends.client.read_to_close()
    assert (events, close and close.code) == (answer()[:sent], code)
    assert ends.responses(1)[0]["outcome"] == BREAKS[name][1]


@pytest.mark.parametrize("mode", PROTECTED)
def test_a_false_success_is_not_delivered(talk, mode):
    with talk("once", mode=mode) as ends:
        ends.ask()
        ends.up.send(*unclosed())
        events, close = ends.client.read_to_close()
    assert "response.completed" not in [event["type"] for event in events]
    assert (events[-1]["error"]["code"], close.code) == ("invalid", 1011)


@pytest.mark.parametrize("mode", ["observe", *PROTECTED])
@pytest.mark.parametrize(
    ("events", "fault"),
    [
        ([error(400, "previous_response_not_found")], "client"),
        ([error(429, "rate_limit_exceeded")], "client"),
        ([error(500, None)], "upstream"),
        (answer()[:5] + failure(), "upstream"),
        (answer()[:5] + failure()[1:], "upstream"),
        (answer()[:1] + failure(), "upstream"),
    ],
)
def test_a_providers_error_arrives_as_it_was_and_the_socket_goes_on(talk, mode, events, fault):
    with talk(mode=mode) as ends:
        ends.ask(**STATEFUL)
        ends.client.send(create(**STATEFUL))
        ends.up.send(*events)
        ends.up.read()
        ends.up.send(*answer("resp_2"))
        ends.up.close()
        got, close = ends.client.read_to_close()
    told = [event for event in events if mode != "hold" or event not in answer()]
    assert (got, close.code) == (told + answer("resp_2"), 1000)
    failed, following = ends.responses(2)
    assert (failed["outcome"], failed["fault"], following["outcome"]) == (
        "error",
        fault,
        "completed",
    )


@pytest.mark.parametrize("name", ["close", "reset", "stall"])
@pytest.mark.parametrize(
    ("mode", "sent"), [("observe", 1), ("guard", 0), ("guard", 1), ("rescue", 4), ("hold", 4)]
)
def test_a_request_with_its_own_history_is_sent_on_a_new_socket(talk, provider, mode, sent, name):
    with talk("hasty-retrying", mode=mode) as ends:
        ends.ask()
        ends.up.send(*tool_call("resp_lost")[:sent])
        ends.up.catch_up()
        BREAKS[name][0](ends.up)
        first, ends.up = ends.up, provider.next()
        assert ends.up.read() == create()
        ends.up.send(*tool_call())
        assert ends.client.read_many(5) == tool_call()
        ends.ask(previous_response_id="resp_1")
        ends.up.send(*answer("resp_2"))
        assert ends.client.read_many(len(answer())) == answer("resp_2")
        rescued, _ = ends.responses(2)
    assert rescued["rescued"] and [a["outcome"] for a in rescued["attempts"]] == [
        BREAKS[name][1],
        "tool_use",
    ]
    old, new = (peer.connection.request.headers for peer in (first, ends.up))
    assert old["authorization"] == new["authorization"]
    assert old["sec-websocket-key"] != new["sec-websocket-key"]


@pytest.mark.parametrize("events", [[error(500, None)], answer()[:1] + failure(), unclosed()])
def test_a_failure_is_retried_on_the_same_socket_and_leaves_nothing_behind(talk, events):
    with talk("retrying", mode="hold") as ends:
        ends.ask()
        ends.up.send(*events)
        assert ends.up.read() == create()
        ends.up.send(*answer("resp_2"))
        assert ends.client.read_many(len(answer())) == answer("resp_2")
        assert ends.responses(1)[0]["rescued"]


def test_a_wait_that_the_provider_asks_for_is_heeded(talk):
    refusal = error(429, "rate_limit_exceeded", headers={"Retry-After": "3600"})
    with talk("retrying") as ends:
        ends.ask()
        ends.up.send(refusal)
        assert ends.client.read() == refusal
        assert ends.responses(1)[0]["not_retried"] == "too_late"


@pytest.mark.parametrize("mode", PROTECTED)
@pytest.mark.parametrize("state", ["previous", "command"])
def test_a_request_that_needs_the_socket_is_not_retried(talk, mode, state):
    with talk("retrying", mode=mode) as ends:
        ends.ask(**(STATEFUL if state == "previous" else {}))
        if state == "command":
            ends.client.send({"type": "response.steer"})
            ends.up.read()
        ends.up.send(*answer()[:1])
        ends.up.close()
        events, close = ends.client.read_to_close()
    (record,) = ends.responses(1)
    assert (events[-1]["type"], close.code) == ("error", 1011)
    assert (record["not_retried"], len(record["attempts"])) == ("needs_socket", 1)
    assert not record["rescuable"]


def test_text_is_never_joined_to_an_attempt_with_another_id(talk):
    with talk(mode="rescue") as ends:
        ends.ask(temperature=0, store=False)
        ends.up.send(*answer()[:5])
        ends.up.close()
        ends.client.read_to_close()
    assert ends.responses(1)[0]["not_retried"] == "bound"


def test_a_warm_up_is_not_retried_for_being_empty(talk):
    with talk("retrying-empty", mode="hold") as ends:
        ends.ask(generate=False)
        ends.up.send(*empty())
        assert ends.client.read_many(2) == empty()
        assert len(ends.responses(1)[0]["attempts"]) == 1


def test_a_refused_new_socket_ends_in_an_error_and_no_fallback(talk, provider):
    with talk("retrying", mode="guard") as ends:
        ends.ask()
        provider.refusal = 401, json.dumps({"error": error(401, "invalid_api_key")["error"]})
        ends.up.close()
        events, close = ends.client.read_to_close()
    assert (events, close.code) == ([error(401, "invalid_api_key")], 1011)
    attempts = ends.responses(1)[0]["attempts"]
    assert [(a["upstream"], a["status"]) for a in attempts] == [
        ("retrying", 200),
        ("retrying", 401),
    ]


@pytest.mark.parametrize(
    ("mode", "trouble"), [("observe", "cut"), ("guard", "cut"), ("guard", "invalid")]
)
def test_a_waiting_request_never_hides_a_break(talk, mode, trouble):
    with talk("retrying", mode=mode) as ends:
        ends.ask()
        ends.client.send(create())
        ends.client.catch_up()
        ends.up.send(*answer()[:5])
        ends.up.catch_up()
        ends.up.close(4000) if trouble == "cut" else ends.up.send(answer()[-1])
        events, close = ends.client.read_to_close()
    assert events[:5] == answer()[:5] and {event["type"] for event in events[5:]} <= {"error"}
    assert close.code == (4000 if trouble == "cut" else 1011)


@pytest.mark.parametrize("last", [failure()[0], failure()[1], error(500, None)])
@pytest.mark.parametrize("upstream", ["once", "retrying"])
def test_an_error_in_one_read_with_the_first_content_arrives(talk, upstream, last):
    with talk(upstream, mode="guard") as ends:
        ends.ask()
        ends.up.send_at_once(*tool_call()[:3], last)
        assert ends.client.read_many(4) == [*tool_call()[:3], last]


def test_lanes_that_fail_together_are_each_retried_once(talk):
    with talk(mode="hold") as ends:
        for lane in "ab":
            ends.ask(stream_id=lane)
            ends.up.send(*answer(stream_id=lane)[:5])
        a, b = failure(stream_id="a"), failure(stream_id="b")
        ends.up.send(a[0], b[0])
        assert sorted(request["stream_id"] for request in ends.up.read_many(2)) == ["a", "b"]
        whole = [*tool_call(stream_id="a"), *tool_call(stream_id="b")]
        ends.up.send(a[1], b[1], *whole)
        assert ends.client.read_many(10) == whole
        assert [len(record["attempts"]) for record in ends.responses(2)] == [2, 2]


@pytest.mark.parametrize("trouble", ["stall", "invalid"])
def test_one_lanes_failure_spares_the_others(talk, trouble):
    with talk("steady", mode="guard") as ends:
        ends.ask(stream_id="b")
        ends.up.send(*answer(stream_id="b"))
        ends.client.read_many(len(answer()))
        ends.ask(stream_id="a")
        ends.up.send(*unclosed(stream_id="a")[: 5 if trouble == "stall" else None])
        last = ends.client.read_many(6)[-1]
        assert (last["type"], last["stream_id"]) == ("error", "a")
        if trouble == "stall":
            ends.up.send(*answer(stream_id="a")[5:])  # too late
        for lane in "ba":
            ends.ask(stream_id=lane, **STATEFUL)
            ends.up.send(*tool_call(stream_id=lane))
            assert ends.client.read_many(5) == tool_call(stream_id=lane)
        assert [r["outcome"] for r in ends.responses(4)][2:] == ["tool_use"] * 2


def test_a_late_answer_is_never_taken_for_the_next_requests(talk):
    with talk("hasty", mode="guard") as ends:
        ends.ask(stream_id="b")
        ends.up.send(*empty(stream_id="b"))
        ends.ask(stream_id="a")
        assert ends.client.read_many(3)[-1]["status"] == 504
        ends.client.send(create(stream_id="a"))
        ends.client.catch_up()
        assert ends.up.has_nothing()
        ends.up.send(*answer("resp_late", stream_id="a")[:5])
        assert ends.up.read() == create(stream_id="a")
        ends.up.send(*answer("resp_late", stream_id="a")[5:], *tool_call(stream_id="a"))
        assert ends.client.read_many(5) == tool_call(stream_id="a")


def test_lanes_that_lost_their_state_hear_of_it_after_a_retry(talk, provider):
    with talk("retrying", mode="guard") as ends:
        ends.ask(stream_id="a", **STATEFUL)
        ends.ask(stream_id="b")
        ends.up.close()
        again = provider.next()
        assert again.read() == create(stream_id="b")
        again.send(*answer(stream_id="b"))
        (failed, *events), close = ends.client.read_to_close()
    assert (failed["type"], failed["stream_id"], close.code) == ("error", "a", 1011)
    assert events == answer(stream_id="b")


def test_a_socket_that_was_mended_for_one_lane_is_not_closed_in_silence(talk, provider):
    with talk("retrying", mode="guard") as ends:
        ends.ask(stream_id="a")
        ends.up.send(*empty(stream_id="a"))
        ends.ask(stream_id="b")
        ends.up.close()
        again = provider.next()
        again.read()
        again.send(*answer(stream_id="b"))
        events, close = ends.client.read_to_close()
    assert (events[2:], close.code) == (answer(stream_id="b"), 1011)


def test_the_default_lanes_last_event_is_not_taken_for_anothers(talk):
    with talk("once") as ends:
        ends.ask()
        ends.ask(stream_id="a")
        ends.up.send(answer()[0], *failure(), *answer(stream_id="a"))
        assert [r["outcome"] for r in ends.responses(2)] == ["error", "completed"]


def test_an_error_of_the_whole_socket_repeats_no_request(talk):
    with talk(mode="hold") as ends:
        ends.ask(stream_id="a")
        ends.up.send(*empty(stream_id="a"))
        ends.ask(stream_id="b")
        ends.up.send(*(events := [error(500, None), *answer(stream_id="b")]))
        assert ends.client.read_many(2 + len(events))[2:] == events
        assert len(ends.responses(2)[1]["attempts"]) == 1


def test_a_client_is_kept_waiting_in_its_own_lane(talk):
    with talk(mode="hold") as ends:
        ends.ask(stream_id="a")
        ends.up.send(*answer(stream_id="a")[:5])
        assert ends.client.connection.recv(PATIENCE) == '{"type":"keepalive","stream_id":"a"}'
        ends.up.send(*answer(stream_id="a")[5:])
        assert ends.client.read_many(len(answer())) == answer(stream_id="a")
