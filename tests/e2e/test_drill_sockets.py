"""The drill's Responses over a WebSocket, with the official SDK: directly and through Lastword."""

import json
import subprocess
from contextlib import contextmanager
from itertools import groupby

import openai
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from lastword.drill import sockets
from lastword.drill.answers import PROSE
from lastword.drill.faults import OUTCOMES, Fault
from tests.e2e.conftest import SHORT, unique
from tests.support.drill import drill_request, running_drill
from tests.support.service import PATIENCE, Service, eventually

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")
TOOL = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
STATUSES = {"error-event": 503, "rate-limit": 429, "server-error": 500, "unavailable": 503}
MODES = ["observe", "guard", "rescue", "hold"]


@pytest.fixture(scope="module")
def drill():
    with running_drill(stderr=subprocess.PIPE) as drill:
        yield drill
        drill.process.terminate()
        assert drill.process.stderr.read() == ""


@pytest.fixture(scope="module")
def lastword(drill):
    config = f"""
        allow_hold = true
        [upstreams.hasty]
        base_url = "{drill.url}"
        first_byte_timeout = {SHORT}
        progress_timeout = {SHORT}
    """
    with Service(upstream=drill.url, config=config) as service:
        yield service


@pytest.fixture(params=["directly", "through-lastword"])
def url(request, drill):
    if request.param == "directly":
        return drill.url
    return request.getfixturevalue("lastword").url + "/openai"


def wishes(mode=None, **named):
    headers = {f"x-drill-{name.replace('_', '-')}": str(value) for name, value in named.items()}
    return headers | ({"x-lastword-mode": mode} if mode else {})


@contextmanager
def sdk(url, **named):
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client,
        client.responses.connect(extra_headers=wishes(**named)) as socket,
    ):
        yield socket


def raw(url, path="/v1/responses", **named):
    return connect(url.replace("http", "ws", 1) + path, additional_headers=wishes(**named))


def create(socket, **fields):
    socket.send(json.dumps({"type": "response.create", "model": "m", "input": "Hello", **fields}))


def receive(socket, patience=PATIENCE):
    return json.loads(socket.recv(patience))


def read(socket, responses=1):
    """The SDK's events, until so many responses have ended."""
    events = []
    while responses:
        events.append(socket.recv())
        responses -= events[-1].type in LAST_EVENTS
    return events


def ask(socket, **fields):
    socket.response.create(**{"model": "m", "input": "Hello"} | fields)
    return read(socket)


def text(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def records(lastword, model, count):
    def find():
        found = [record for record in lastword.records() if record.get("model") == model]
        return len(found) >= count and found

    return eventually(find)


@pytest.mark.parametrize("fault", ["none", "token-limit", "refusal", "empty", "quiet-error"])
def test_the_events_are_those_of_http(drill, fault):
    request = drill_request(drill.url, "openai-responses", fault=fault, reasoning=3)
    body = request.pop("json") | {"type": "response.create"}
    lines = drill.client.request(**request, content=json.dumps(body)).text.splitlines()
    expected = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
    with raw(drill.url, fault=fault, reasoning=3) as socket:
        socket.send(json.dumps(body))
        assert [socket.recv(PATIENCE) for _ in expected] == expected
    assert json.loads(expected[-1])["type"] in LAST_EVENTS


def test_a_tool_conversation_after_a_warm_up(url):
    with sdk(url) as socket:
        warm_up = ask(socket, tools=[TOOL], generate=False)[-1].response
        assert (warm_up.status, warm_up.output, warm_up.usage.output_tokens) == ("completed", [], 0)
        first = ask(socket, tools=[TOOL], input=[], previous_response_id=warm_up.id)[-1].response
        (call,) = first.output
        assert (call.name, first.previous_response_id) == ("weather", warm_up.id)
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
        assert (
            text(ask(socket, tools=[TOOL], input=[result], previous_response_id=first.id)) == PROSE
        )


def test_a_response_is_known_to_its_socket_alone(url):
    with sdk(url) as one, sdk(url, mode="guard") as other:
        id = ask(one)[-1].response.id
        (refusal,) = ask(other, previous_response_id=id, stream_id="a")
        assert (refusal.status, refusal.stream_id) == (400, "a")
        assert refusal.error.code == "previous_response_not_found"
        assert text(ask(other)) == text(ask(one, previous_response_id=id, stream_id="b")) == PROSE


def test_a_failed_response_and_an_old_one_cannot_be_continued(drill):
    with sdk(drill.url) as socket:
        failed = ask(socket, model="fault-quiet-error")[-1].response.id
        assert ask(socket, previous_response_id=failed)[-1].status == 400
        ids = [
            ask(socket, input=str(number), generate=False)[-1].response.id
            for number in range(sockets.MAX_REMEMBERED_RESPONSES + 1)
        ]
        assert ask(socket, previous_response_id=ids[0])[-1].status == 400
        assert text(ask(socket, previous_response_id=ids[1])) == PROSE


def test_lanes_interleave_and_each_keeps_its_order(url):
    with sdk(url, pause=0.01) as socket:
        for model in ("a1", "a2", "b1", "b2"):
            socket.response.create(model=model, input="Hello", stream_id=model[0])
        events = read(socket, responses=4)
    for lane in "ab":
        own = [event for event in events if event.stream_id == lane]
        assert text(own) == PROSE * 2
        assert [e.response.model for e in own if e.type in LAST_EVENTS] == [f"{lane}1", f"{lane}2"]
        assert [event.sequence_number for event in own] == [*range(len(own) // 2)] * 2
    assert len(list(groupby(event.stream_id for event in events))) > 4


@pytest.mark.parametrize(
    ("fault", "code"), [("cut", 1000), ("cut-mid-event", 1000), ("reset", None)]
)
def test_a_cut_is_a_close_and_a_reset_has_none(drill, fault, code):
    with raw(drill.url) as socket:
        create(socket, model="fault-hang", stream_id="other")
        create(socket, model=f"fault-{fault}-5")
        assert [receive(socket)["sequence_number"] for _ in range(5)] == [*range(5)]
        pieces = []
        with pytest.raises(ConnectionClosed) as closed:
            pieces.extend(socket.recv_streaming())
    if fault == "cut-mid-event":
        assert pieces[0].startswith('{"type":"response.output_text.delta"')
        assert not pieces[-1].endswith("}")
    else:
        assert (pieces, closed.value.rcvd and closed.value.rcvd.code) == ([], code)
    drill.settled_stats()


@pytest.mark.parametrize(("fault", "events"), [("stall", 2), ("hang", 0)])
def test_a_stall_silences_its_lane_alone(drill, fault, events):
    with raw(drill.url) as socket:
        create(socket, model=f"fault-{fault}-2", stream_id="a")
        create(socket, stream_id="a")
        assert [receive(socket)["stream_id"] for _ in range(events)] == ["a"] * events
        with pytest.raises(TimeoutError):
            receive(socket, SHORT)
        assert socket.ping().wait(PATIENCE)
        create(socket, stream_id="b", generate=False)
        assert [receive(socket)["stream_id"] for _ in range(2)] == ["b", "b"]
    drill.settled_stats()


def test_pings_are_events_in_the_lane(drill):
    with raw(drill.url) as socket:
        create(socket, model="fault-pings-0", stream_id="a")
        assert [receive(socket), receive(socket)] == [{"type": "keepalive", "stream_id": "a"}] * 2


@pytest.mark.parametrize("fault", STATUSES)
def test_an_error_has_its_status_and_leaves_the_socket_open(url, fault):
    with sdk(url, mode="observe", retry_after=7) as socket:
        *before, error = ask(socket, model=f"fault-{fault}-5", stream_id="a")
        assert len(before) == (5 if fault == "error-event" else 0)
        assert (error.type, error.status, error.stream_id) == ("error", STATUSES[fault], "a")
        assert error.error.headers == ({"retry-after": "7"} if fault == "rate-limit" else None)
        assert text(ask(socket, stream_id="a")) == PROSE


def test_attempts_are_counted_across_sockets_and_a_warm_up_is_none(drill):
    order = {"fault": "unavailable", "attempts": 2, "id": unique()}
    for expected in ("error", "error", "response.completed"):
        with sdk(drill.url, **order) as socket:
            assert ask(socket, generate=False)[-1].type == "response.completed"
            assert ask(socket)[-1].type == expected


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("", "the request body"),
        ("{", "the request body"),
        (b"\xff", "the request body"),
        ('{"type": "response.steer"}', "only response.create"),
        ('{"type": "response.create"}', "model"),
        ('{"type": "response.create", "model": "m", "stream_id": 1}', "stream_id"),
        ('{"type": "response.create", "model": "m", "background": true}', "background"),
        ('{"type": "response.create", "model": "fault-typo"}', "expected one of none, cut"),
    ],
)
def test_a_mistake_gets_an_error_that_says_why(drill, message, words):
    with raw(drill.url) as socket:
        socket.send(message)
        error = receive(socket)
        assert (error["type"], error["status"]) == ("error", 400)
        assert words in error["error"]["message"]
        create(socket)
        assert receive(socket)["type"] == "response.created"


def test_lanes_and_waiting_messages_have_limits(drill):
    with raw(drill.url, fault="hang") as socket:
        for lane in range(sockets.MAX_LANES + 1):
            create(socket, stream_id=str(lane))
        error = receive(socket)
        assert (error["status"], error["stream_id"]) == (400, str(sockets.MAX_LANES))
        for _ in range(sockets.MAX_UNANSWERED - sockets.MAX_LANES):
            create(socket)
        assert socket.ping().wait(PATIENCE)
        create(socket)
        with pytest.raises(ConnectionClosed, match=r"1008 .* wait for an answer"):
            receive(socket)
    drill.settled_stats()


def test_another_path_is_refused(url):
    with pytest.raises(InvalidStatus) as refused:
        raw(url, "/v1/realtime")
    assert refused.value.response.status_code == 404
    assert b"a WebSocket on /responses" in refused.value.response.body


def test_a_capture_from_http_is_not_replayed_on_a_socket(drill, tmp_path):
    with Service(upstream=drill.url, config='capture = "failures"\nmode = "observe"') as service:
        reply = drill.client.request(
            **drill_request(f"{service.url}/openai", "openai-responses", fault="quiet-error")
        )
        url = f"{service.url}/api/streams/{reply.headers['x-lastword-stream-id']}/capture"
        eventually(lambda: drill.client.get(url).is_success)
        (capture := tmp_path / "capture.jsonl").write_bytes(drill.client.get(url).content)
    with running_drill("--replay", capture) as replay, pytest.raises(InvalidStatus) as refused:
        raw(replay.url)
    assert refused.value.response.status_code == 426


def test_the_flags_and_the_counts_apply():
    with running_drill("--fault", "token-limit") as drill:
        with sdk(drill.url, pause=0.01) as socket:
            assert ask(socket)[-1].type == "response.incomplete"
            ask(socket, generate=False)
            ask(socket, previous_response_id="resp_unknown")
            socket.response.create(model="fault-none", input="Hello")
            socket.recv()
        assert drill.settled_stats() == {
            "requests": 4,
            "rejected": 1,
            "in_flight": 0,
            "abandoned": 1,
            "faults": {"token-limit": 1, "none": 2},
            "outcomes": {"incomplete": 1, "completed": 2, "error": 1},
        }


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", Fault)
def test_through_lastword_each_fault_has_the_outcome_that_it_has_over_http(lastword, fault, mode):
    model, outcome, seen = unique(), OUTCOMES[fault], []
    url = f"{lastword.url}/{'hasty' if outcome == 'timeout' else 'openai'}"
    with sdk(url, mode=mode, fault=fault, retry_after=0) as socket:
        socket.response.create(model=model, input="Hello")
        try:
            for event in socket:
                seen.append(event.type)
                if event.type in LAST_EVENTS:
                    break
        except ConnectionClosed:
            seen.append("raised")
    (record,) = records(lastword, model, 1)
    assert (record["method"], record["outcome"]) == ("WEBSOCKET", outcome)
    if outcome in ("completed", "refusal", "incomplete"):
        assert seen[-1] == f"response.{outcome.replace('refusal', 'completed')}"
    elif mode != "observe":
        assert seen[-1] == ("response.failed" if fault is Fault.QUIET_ERROR else "error")
    elif fault is Fault.CUT:
        assert seen[-1] == "response.output_text.delta"  # as silent as it is directly


@pytest.mark.parametrize("fault", ["cut", "cut-mid-event", "reset", "error-event", "unavailable"])
def test_hold_hides_a_first_attempt_that_breaks(lastword, fault):
    model = unique()
    with sdk(f"{lastword.url}/openai", mode="hold", fault=fault, attempts=1, id=model) as socket:
        events = ask(socket, model=model)
        assert (text(events), events[-1].type) == (PROSE, "response.completed")
        assert text(ask(socket, previous_response_id=events[-1].response.id)) == PROSE
    (record,) = records(lastword, model, 1)
    assert record["outcome"] == "completed"
