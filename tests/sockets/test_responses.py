"""Each `response.create` is one audited reply, and a sound one arrives unchanged in any mode."""

import json

import httpx
import pytest

from lastword.records.captures.capture import parse_capture
from lastword.relay.sockets.lane_reply import LONG_BYTES
from lastword.settings.schema import MODES
from lastword_auditor.wire import BodyDecoder
from tests.sockets.rig import KEY, RESPONSES, Peer, answer, create, dial, empty, error, tool_call
from tests.support import shared
from tests.support.drill import running_drill
from tests.support.service import PATIENCE, eventually

RECORDINGS = [
    each
    for each in shared.corpus()
    if each.values[0] is None or each.values[0].dialect == "openai-responses"
]


@pytest.mark.parametrize("compression", [None, "deflate"])
@pytest.mark.parametrize("mode", MODES)
def test_each_turn_has_its_own_record(talk, mode, compression):
    with talk(mode=mode, compression=compression) as ends:
        for fields, events in [
            ({"generate": False}, empty()),
            ({"previous_response_id": "resp_0"}, tool_call()),
            ({"previous_response_id": "resp_1"}, answer("resp_2")),
        ]:
            ends.ask(**fields)
            ends.up.send(*events)
            assert ends.client.read_many(len(events)) == events
        records = ends.responses(3)
        assert bool(ends.up.connection.protocol.extensions) == bool(compression)
    assert [r["outcome"] for r in records] == ["completed", "tool_use", "completed"]
    for record in records:
        assert (record["dialect"], record["model"]) == ("openai-responses", "gpt-4o")
        assert (record["mode"], record["fault"], record["diagnostics"]) == (mode, "none", [])
        assert record["tokens"]["output"] == 100 and record["cost_dollars"] == 0.0035
    own = ends.own_record()
    assert (own["status"], own["unaudited"], own["error_type"]) == (101, False, None)


@pytest.mark.parametrize("mode", ["observe", "guard"])
@pytest.mark.parametrize("recording", RECORDINGS)
def test_a_recording_arrives_unchanged_and_gets_its_label(talk, recording, mode):
    decoder = BodyDecoder(1 << 30)
    messages = [data.decode() for _, data, _ in decoder.feed(recording.body) + decoder.close()]
    label = recording.outcome
    with talk(mode=mode) as ends:
        ends.ask()
        ends.up.send(*messages)
        if label == "transport_closed":
            ends.up.close()
        is_mended = mode == "guard" and label in ("invalid", "transport_closed")
        if not is_mended:
            assert [ends.client.read_raw() for _ in messages] == messages
        (record,) = ends.responses(1)
    assert (record["outcome"], record["stop_reason"]) == (label, recording.stop_reason)


@pytest.mark.parametrize("mode", MODES)
def test_the_form_of_a_message_is_kept(talk, mode):
    """Line breaks, binary messages, and ones that are long or in fragments."""
    events = answer(words=["é" * 400_000, "\n"])
    request = json.dumps(create(input="ü" * 700_000), indent=1, ensure_ascii=False)
    with talk(mode=mode, compression=None) as ends:
        for encode in (str, str.encode):
            ends.client.send([encode(request[:5]), encode(request[5:])])
            assert ends.up.connection.recv(PATIENCE) == encode(request)
            messages = [encode(json.dumps(e, indent=2, ensure_ascii=False) + "\n") for e in events]
            ends.up.send(*([message[:9], message[9:]] for message in messages))
            assert [ends.client.read_raw() for _ in messages] == messages
        assert [r["outcome"] for r in ends.responses(2)] == ["completed"] * 2


@pytest.mark.parametrize("size", [LONG_BYTES, 5_000_000])
@pytest.mark.parametrize("mode", MODES)
def test_long_events_find_their_lane_and_keep_their_order(talk, mode, size):
    events = answer(words=["a" * size, "b"], stream_id="long")
    for event in events[0], events[-1]:
        event["response"] |= {"instructions": "c" * size}
    events.append({"type": "codex.rate_limits", "note": "d" * size})
    with talk(mode=mode, compression=None) as ends:
        ends.ask()
        ends.ask(stream_id="long")
        ends.up.send(*events, *tool_call())
        assert ends.client.read_many(len(events) + 5) == events + tool_call()
        assert [r["outcome"] for r in ends.responses(2)] == ["tool_use", "completed"]


def test_an_empty_answer_is_a_warning_unless_it_is_a_warm_up(talk):
    with talk() as ends:
        ends.ask()
        ends.up.send(*empty())
        (record,) = ends.responses(1)
    assert [found["code"] for found in record["diagnostics"]] == ["empty_answer"]


@pytest.mark.parametrize(("lost", "outcome"), [(1, "completed"), (2, "invalid"), (5, "invalid")])
def test_only_its_start_may_be_missing(talk, lost, outcome):
    events = [answer()[0], answer()[0] | {"type": "response.in_progress"}, *answer()[1:]]
    with talk() as ends:
        ends.ask()
        ends.up.send(*[e | {"sequence_number": at} for at, e in enumerate(events)][lost:])
        assert ends.responses(1)[0]["outcome"] == outcome


def test_interleaved_lanes_are_judged_apart(talk):
    lanes = [answer(stream_id="a"), tool_call(stream_id="b"), answer()]
    lanes[2][-1]["type"], lanes[2][-1]["response"]["status"] = "response.incomplete", "incomplete"
    mixed = [lane[at] for at in range(10) for lane in lanes if at < len(lane)]
    with talk() as ends:
        ends.ask(stream_id="a")
        ends.ask(stream_id="b")
        ends.ask()
        ends.up.send(*mixed)
        assert ends.client.read_many(len(mixed)) == mixed
        assert [r["outcome"] for r in ends.responses(3)] == ["completed", "tool_use", "incomplete"]


@pytest.mark.parametrize("lane", ["x" * 256, "\ud800é", "", 7, None], ids=range(5))
def test_any_name_of_a_lane_is_for_the_upstream_to_judge(talk, lane):
    with talk() as ends:
        ends.ask(input="x" * 500_000, stream_id=lane)
        ends.up.send(*answer(stream_id=lane))
        assert ends.client.read_many(len(answer())) == answer(stream_id=lane)
        assert ends.responses(1)[0]["outcome"] == "completed"


def test_a_lanes_requests_take_turns(talk):
    with talk() as ends:
        ends.ask(input="first")
        ends.client.send(create(input="second"))
        ends.client.catch_up()
        assert ends.up.has_nothing()
        ends.up.send(*tool_call())
        assert ends.up.read()["input"] == "second"
        ends.up.send(*answer())
        assert [r["outcome"] for r in ends.responses(2)] == ["tool_use", "completed"]


def test_a_server_that_knows_no_lanes_is_followed(talk):
    with talk() as ends:
        for _ in range(2):
            ends.ask(stream_id="a")
            ends.up.send(*answer())
            assert ends.client.read_many(len(answer())) == answer()
        assert [r["outcome"] for r in ends.responses(2)] == ["completed"] * 2


def test_an_error_that_names_no_lane_is_for_the_request_that_waits(talk):
    with talk() as ends:
        ends.ask(stream_id="a")
        ends.up.send(*answer(stream_id="a")[:5])
        ends.ask(stream_id="not a name")
        ends.up.send(error(400, "invalid_stream_id"), *answer(stream_id="a")[5:])
        assert [(r["outcome"], r["status"]) for r in ends.responses(2)] == [
            ("completed", 200),
            ("error", 400),
        ]


@pytest.mark.parametrize("mode", ["observe", "guard", "rescue"])
def test_a_successor_of_steering_is_a_response_too(talk, mode):
    first, steer = answer(), {"type": "response.steer", "previous_response_id": "resp_1"}
    about = {"status": "incomplete", "incomplete_details": {"reason": "steered"}}
    first[-1] |= {"type": "response.incomplete", "response": about}
    rest = [error(400, "invalid_input"), {"type": "response.steer.accepted"}, *first[5:]]
    rest += [*answer("resp_2"), {"type": "codex.rate_limits"}]
    with talk(mode=mode) as ends:
        ends.ask()
        ends.up.send(*first[:5])
        assert ends.client.read_many(5) == first[:5]
        ends.client.send(steer, steer)
        assert ends.up.read_many(2) == [steer, steer]
        ends.up.send(*rest)
        assert ends.client.read_many(len(rest)) == rest
        steered, successor = ends.responses(2)
    assert (steered["stop_reason"], steered["diagnostics"]) == ("steered", [])
    assert (successor["outcome"], successor["model"]) == ("completed", "gpt-4o")
    assert successor["cost_dollars"] == 0.0035


@pytest.mark.parametrize("mode", ["rescue", "hold"])
def test_a_call_is_not_kept_from_a_client_that_must_answer_it_meanwhile(talk, mode):
    with talk(mode=mode) as ends:
        ends.ask(multi_agent={"enabled": True})
        ends.up.send(*tool_call()[:-1])
        assert ends.client.read_many(4) == tool_call()[:-1]


def test_a_commands_error_does_not_end_the_request_after_it(talk):
    with talk() as ends:
        ends.client.send({"type": "content_part_buffer.delete", "buffer_id": "b"})
        ends.up.read()
        ends.ask()
        ends.up.send(*(events := [error(400, "buffer_not_found"), *answer()]))
        assert ends.client.read_many(len(events)) == events
        assert ends.responses(1)[0]["outcome"] == "completed"


def test_a_numbered_event_of_any_type_keeps_its_place(talk):
    events = answer()
    events[4] = {"type": "vendor.progress", "sequence_number": 4}
    with talk(mode="hold") as ends:
        ends.ask()
        ends.up.send(*events)
        assert ends.client.read_many(len(events)) == events


def test_what_is_no_request_is_for_the_upstream_to_judge(talk):
    with talk() as ends:
        for message in ("", "[", b"\xff", '{"type": "other"}'):
            ends.client.send(message)
            assert ends.up.connection.recv(PATIENCE) == message
            ends.up.send(message)
            assert ends.client.connection.recv(PATIENCE) == message


def test_an_idle_socket_is_no_cut(talk, service):
    with talk("hasty", mode="guard") as ends, talk("hasty") as clock:
        ends.ask()
        ends.up.send(*answer())
        ends.client.read_many(len(answer()))
        clock.ask()
        clock.client.read_to_close()  # so the deadlines have passed
        ends.ask()
        ends.up.send(*answer())
        ends.up.close(1001, "an hour is up")
        events, close = ends.client.read_to_close()
    assert (events, close.code, close.reason) == (answer(), 1001, "an hour is up")
    assert [r["outcome"] for r in ends.responses(2)] == ["completed"] * 2
    assert ends.own_record()["fault"] == "none"


@pytest.mark.parametrize("is_polite", [True, False])
def test_a_client_that_leaves_cancels_its_responses(talk, is_polite):
    with talk() as ends:
        ends.ask()
        ends.up.send(*answer()[:5])
        ends.client.read_many(5)
        ends.client.send(create())
        ends.client.catch_up()
        ends.client.close(4001, "bye") if is_polite else ends.client.reset()
        events, close = ends.up.read_to_close()
    assert not events and (close and (close.code, close.reason)) == (
        (is_polite and (4001, "bye")) or None
    )
    assert [(r["outcome"], r["fault"]) for r in ends.responses(2)] == [("cancelled", "client")] * 2


def test_paths_say_which_sockets_are_audited(talk):
    with talk("mapped", "/talk") as ends, talk("mapped") as other:
        ends.ask()
        ends.up.send(*answer())
        assert ends.responses(1)[0]["outcome"] == "completed"
    assert other.own_record()["unaudited"]


def test_a_capture_is_judged_as_its_response_was_and_has_no_key(talk, service, tmp_path):
    offer = ["responses", "openai-insecure-api-key.sk-a-key-in-a-subprotocol"]
    with talk("capturing", subprotocols=offer) as ends:
        ends.ask()
        ends.up.send(*answer(words=[KEY, " sk-a-key-in-a-subprotocol"])[:5])
        ends.up.close()
        (record,) = ends.responses(1)
    url = f"{service.url}/api/streams/{record['id']}/capture"
    saved = eventually(lambda: (got := httpx.get(url)).is_success and got.content)
    assert parse_capture(saved).judge().outcome == record["outcome"] == "transport_closed"
    assert b"output_text.delta" in saved and b"sk-" not in saved
    (tmp_path / "capture").write_bytes(saved)
    with running_drill("--replay", tmp_path / "capture") as drill, dial(drill, RESPONSES) as again:
        (client := Peer(again)).send(create())
        events, close = client.read_to_close()
    assert (events[:3], len(events), close.code) == (answer()[:3], 5, 1000)
