"""The drill's controls, counts and command line."""

import json
import signal
import socket
import subprocess
from collections import Counter
from datetime import date
from itertools import pairwise
from typing import Literal

import httpx
import pytest
from pydantic import BaseModel, Field

from lastword.cli import main
from lastword.drill import background, orders
from lastword.drill.answers import OTHER_PROSE, PROSE, STAND_IN_TOOL, OfferedTool
from lastword.drill.arguments import example_arguments
from lastword.drill.dialects import DIALECTS, dialect_at
from lastword.drill.dialects.base import DrillRequest
from lastword.drill.faults import TRANSIT_FAULTS, Fault
from lastword.drill.orders import Order, Orders
from lastword_auditor import StreamAuditor
from tests.support.drill import drill_request, running_drill, takes_tools


@pytest.fixture(scope="module")
def drill():
    with running_drill() as drill:
        yield drill


def ask(drill, dialect="openai-chat", **options):
    return drill.client.request(**drill_request(drill.url, dialect, **options))


def open_stream(drill, dialect="openai-chat", **options):
    return drill.client.stream(**drill_request(drill.url, dialect, **options))


def count_events(reply):
    if "amazon" in reply.headers["content-type"]:
        return reply.content.count(b":event-type")
    return reply.text.count("\n" if "ndjson" in reply.headers["content-type"] else "data: ")


def error_message(reply):
    error = reply.json().get("error", reply.json())
    return error if isinstance(error, str) else error["message"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_cut_is_the_start_of_the_sound_stream(drill, dialect):
    cut, later_cut = (ask(drill, dialect, fault="cut", after=after) for after in (3, 4))
    assert (count_events(cut), count_events(later_cut)) == (3, 4)
    bodies = [cut, ask(drill, dialect, fault="cut-mid-event", after=3), later_cut]
    for shorter, longer in pairwise(reply.content for reply in [*bodies, ask(drill, dialect)]):
        assert longer.startswith(shorter) and longer != shorter


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("streamed", [True, False])
def test_a_request_under_any_base_path_finds_its_dialect_and_model(dialect, streamed):
    target, body = DIALECTS[dialect].example("m", streamed)
    path, _, query = target.partition("?")
    assert dialect_at(f"/any{path}") is DIALECTS[dialect]
    read = DIALECTS[dialect](DrillRequest(f"/any{path}", query, json.dumps(body).encode()))
    assert (read.model, read.streamed) == ("m", streamed)


def test_ollama_streams_unless_told_not_to(drill):
    reply = drill.client.post(f"{drill.url}/api/generate", json={"model": "m", "prompt": "Hi"})
    assert "".join(json.loads(line)["response"] for line in reply.iter_lines()) == PROSE


def test_a_model_on_bedrock_may_be_an_arn(drill):
    arn = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-v1:0"
    assert ask(drill, "anthropic-bedrock", model=arn, streamed=False).json()["model"] == arn


def test_mistral_fills_in_the_middle_in_the_form_of_chat(drill):
    whole = ask(drill, "mistral-fim", streamed=False).json()
    assert whole["choices"][0]["message"]["content"] == PROSE
    lines = ask(drill, "mistral-fim").iter_lines()
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == PROSE
    assert chunks[-1]["usage"]["completion_tokens"] == 24


def test_what_precedes_a_reset_arrives(drill):
    received = b""
    with (
        open_stream(drill, fault="reset", words=5000) as reply,
        pytest.raises(httpx.RemoteProtocolError),
    ):
        for chunk in reply.iter_raw():
            received += chunk
    assert received == ask(drill, fault="cut", words=5000).content


def test_gemini_streams_an_array_without_alt_sse(drill):
    request = drill_request(drill.url, "gemini")
    reply = drill.client.request(**request | {"url": request["url"].removesuffix("?alt=sse")})
    assert reply.headers["content-type"] == "application/json"
    assert "".join(c["candidates"][0]["content"]["parts"][0]["text"] for c in reply.json()) == PROSE


def test_a_rate_limit_says_when_to_retry(drill):
    reply = ask(drill, fault="rate-limit", retry_after=7)
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "7")
    assert reply.headers["x-ratelimit-remaining-requests"] == "0"


@pytest.mark.parametrize("streamed", [True, False])
def test_a_pause_slows_the_reply(drill, streamed):
    assert ask(drill, streamed=streamed, words=4, pause=0.05).elapsed.total_seconds() > 0.15


def test_a_header_beats_the_model_name_which_beats_the_flag():
    with running_drill("--fault", "refusal", "--words", 3) as drill:
        assert ask(drill).headers["x-drill-fault"] == "refusal"
        named = ask(drill, model="fault-cut-mid-event-2")
        assert (named.headers["x-drill-fault"], named.text.count("\n\n")) == ("cut-mid-event", 2)
        sound = ask(drill, model="fault-cut", fault="none", streamed=False).json()
        assert sound["choices"][0]["message"]["content"] == "A stream that"


def test_only_the_first_attempts_of_each_id_break(drill):
    statuses = [ask(drill, fault="unavailable", attempts=2, id=key).status_code for key in "aabab"]
    assert statuses == [503, 503, 503, 200, 503]


def test_each_attempt_has_its_own_ids_and_on_request_another_answer(drill):
    replies = [ask(drill, streamed=False, id="differs", retry="different").json() for _ in range(3)]
    assert len({reply["id"] for reply in replies}) == 3
    assert [r["choices"][0]["message"]["content"] for r in replies] == [PROSE, OTHER_PROSE, PROSE]


def test_with_a_rate_no_two_replies_share_an_id():
    with running_drill("--rate", 0) as drill:
        assert len({ask(drill, streamed=False).json()["id"] for _ in range(3)}) == 3


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("tool", [None, STAND_IN_TOOL], ids=["text", "tool"])
def test_leading_blocks_are_sound_or_refused(drill, dialect, streamed, tool):
    reply = ask(drill, dialect, streamed=streamed, tool=tool, reasoning=3, preamble=3)
    if not DIALECTS[dialect].has_leading_blocks:
        assert (reply.status_code, "no reasoning or preamble" in reply.text) == (400, True)
        return
    auditor = StreamAuditor(DIALECTS[dialect].audited_as, strict=True)
    auditor.feed(reply.content)
    report = auditor.finish("iterator_end")
    assert (report.outcome, list(report.diagnostics)) == (reply.headers["x-drill-outcome"], [])


@pytest.mark.parametrize(
    ("prefix", "added", "words"),
    [("continue", [1], 23), ("pretend", [1], 24), ("restart", range(2, 99), 24)],
)
def test_a_prefix_of_one_word(drill, prefix, added, words):
    request = drill_request(drill.url, "openai-chat", streamed=False, prefix=prefix)
    bare = drill.client.request(**request).json()
    request["json"]["messages"].append({"role": "assistant", "content": "A"})
    reply = drill.client.request(**request).json()
    assert reply["usage"]["prompt_tokens"] - bare["usage"]["prompt_tokens"] in added
    assert reply["choices"][0]["message"]["content"].split() == PROSE.split()[-words:]


def test_a_generation_in_the_background_can_be_had_again(drill):
    request = drill_request(drill.url, "openai-responses", fault="cut", after=6)
    request["json"]["background"] = True
    cut = drill.client.request(**request)
    url = f"{request['url']}/{json.loads(cut.text.splitlines()[1][6:])['response']['id']}"
    rest, whole = (drill.client.get(f"{url}?stream=true{at}") for at in ("&starting_after=5", ""))
    assert cut.text + rest.text == whole.text and "response.completed" in rest.text
    assert drill.client.get(url).json()["output"][0]["content"][0]["text"] == PROSE
    assert drill.client.get(f"{url}?stream=true&starting_after=x").status_code == 400
    assert drill.client.get(f"{url}0").status_code == 404
    request["json"]["input"] = "x" * background.MAX_REQUEST_BYTES
    assert "background is limited" in error_message(drill.client.request(**request))


def test_the_oldest_generation_is_forgotten(monkeypatch):
    monkeypatch.setattr(background, "MAX_KEPT", 2)
    kept, spoken = background.Generations(), DIALECTS["openai-responses"]
    calls = [spoken(DrillRequest("", "", b'{"model": "%d"}' % n)) for n in range(3)]
    for call in calls:
        kept.keep(call, Order())
    assert [bool(kept.at(f"/responses/resp_{call.id}")) for call in calls] == [False, True, True]


def test_the_oldest_id_is_forgotten(monkeypatch):
    monkeypatch.setattr(orders, "MAX_REMEMBERED_IDS", 2)
    desk = Orders(Order())
    headers = [{"x-drill-attempts": "1", "x-drill-id": key} for key in "abacab"]
    faults = [desk.take(each, "fault-cut").fault for each in headers]
    assert faults == ["cut", "cut", "none", "cut", "none", "cut"]


def test_a_rate_is_seeded_and_reaches_every_point_before_the_last_word():
    def draw(seed):
        desk = Orders(Order(), TRANSIT_FAULTS, rate=0.1, seed=seed)
        return [desk.take({}, "m") for _ in range(5000)]

    broken = [order for order in draw(1) if order.fault != "none"]
    assert 430 < len(broken) < 570
    assert {order.fault for order in broken} == set(TRANSIT_FAULTS)
    assert {order.events_before_fault(9) for order in broken} == set(range(10))
    assert draw(1) == draw(1) != draw(2)


def test_stats_count_what_was_served():
    with running_drill("--rate", 0.5, "--fault", "cut,refusal", "--fault", "empty") as drill:
        replies = [ask(drill) for _ in range(60)]
        ask(drill, fault="wrong")
        faults = Counter(reply.headers["x-drill-fault"] for reply in replies)
        assert set(faults) == {"none", "cut", "refusal", "empty"}
        assert drill.settled_stats() == {
            "requests": 61,
            "rejected": 1,
            "in_flight": 0,
            "abandoned": 0,
            "faults": faults,
            "outcomes": Counter(["error", *(r.headers["x-drill-outcome"] for r in replies)]),
        }


@pytest.mark.parametrize(
    ("wishes", "abandoned"),
    [
        ({"pause": 3600}, 1),
        ({"fault": "stall", "after": 1}, 0),
        ({"fault": "pings", "after": 1}, 0),
    ],
)
def test_a_client_that_leaves_is_noticed(drill, wishes, abandoned):
    before = drill.settled_stats()["abandoned"]
    with open_stream(drill, **wishes) as reply:
        chunks = reply.iter_raw()
        next(chunks)
        assert drill.stats()["in_flight"] == 1
    assert drill.settled_stats()["abandoned"] == before + abandoned


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fault": "snip"}, f"x-drill-fault: expected one of {', '.join(Fault)}; got 'snip'"),
        ({"model": "fault-snip"}, "the model name: expected one of none, cut,"),
        ({"words": 10**9}, "x-drill-words: expected a whole number from 1 to 200000"),
        ({"pause": "nan"}, "x-drill-pause: expected a number"),
        ({"prefix": "go"}, "x-drill-prefix: expected one of restart, continue, pretend; got 'go'"),
        ({"attempts": 1}, "needs x-drill-id"),
        ({"falt": "cut"}, "x-drill-falt is none of the drill's headers: x-drill-fault,"),
    ],
)
def test_a_mistake_gets_a_400_that_names_it(drill, dialect, options, message):
    reply = ask(drill, dialect, **options)
    assert reply.status_code == 400
    assert message in error_message(reply)


@pytest.mark.parametrize("dialect", [name for name in DIALECTS if takes_tools(name)])
def test_a_tool_with_no_schema_gets_a_400(drill, dialect):
    reply = ask(drill, dialect, tool=OfferedTool("t", {"properties": 3}))
    assert reply.status_code == 400
    assert "not a JSON Schema" in error_message(reply)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"model": "\xff"}'])
def test_a_bad_body_gets_a_400(drill, dialect, body):
    reply = drill.client.post(drill_request(drill.url, dialect)["url"], content=body)
    assert reply.status_code == 400
    assert "the request body" in error_message(reply)


def test_another_path_gets_a_404_that_lists_the_right_ones(drill):
    reply = drill.client.get(f"{drill.url}/v1/models")
    assert reply.status_code == 404
    assert "/chat/completions" in reply.text


def test_arguments_fit_the_schema():
    class Stop(BaseModel):
        day: date
        then: "Stop | None" = None

    class Trip(BaseModel):
        code: str = Field(min_length=10)
        country: str = Field(max_length=2)
        seats: int = Field(gt=4, lt=6)
        debt: int = Field(le=-3)
        share: float = Field(gt=0, lt=1)
        cabin: Literal["first", "second"]
        stops: list[Stop] = Field(min_length=2)
        note: str | None
        paid: bool

    arguments = json.dumps(example_arguments(Trip.model_json_schema()))
    assert Trip.model_validate_json(arguments, strict=True).seats == 5


def test_a_schema_without_end_gives_small_arguments():
    many = {"type": "array", "minItems": 10**9, "items": {"$ref": "#"}}
    schema = {"properties": {"a": many, "b": many}, "required": ["a", "b"]}
    assert len(json.dumps(example_arguments(schema))) < 100_000


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_quietly_during_a_stall(number):
    with running_drill(stderr=subprocess.PIPE) as drill:
        with pytest.raises(httpx.RemoteProtocolError):
            ask(drill, fault="reset")
        with open_stream(drill, fault="stall"):
            drill.process.send_signal(number)
            assert drill.process.communicate(timeout=30) == ("", "")


def test_a_wrong_flag_names_what_was_expected(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["drill", "--rate", "10"])
    assert "--rate: expected a number from 0 to 1; got '10'" in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["drill", "--port", str(port)]) == 2
    assert f"can't listen on 127.0.0.1:{port}" in capsys.readouterr().err
