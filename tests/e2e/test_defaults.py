"""What a plain `lastword serve` does with replies: it breaks the broken ones, and no others."""

import json
import threading
import time
from codecs import BOM_UTF8
from random import Random

import httpx
import openai
import pytest
from google import genai

from tests.auditor.formats import INTERACTIONS
from tests.auditor.growth import EVERY, grown
from tests.auditor.streams import ARGUMENTS, CUT_ARGUMENTS, GEMINI, MESSAGES, sse
from tests.auditor.streams import CHAT as CHUNKS
from tests.e2e.conftest import (
    ANSWER,
    CHAT,
    DONE,
    JSON,
    PATHS,
    STOP,
    WORD,
    chunk,
    event,
    question,
    record_of,
    unique,
    verdict,
)
from tests.e2e.delivery import DOCUMENT, SSE, candidate, tables
from tests.support.service import Service
from tests.support.upstream import Reply

STORED = "/gemini/v1beta/interactions/i?stream=true"


@pytest.fixture
def service(plain):
    return plain


def gpt(service, **options):
    return openai.OpenAI(base_url=f"{service.url}/openai/v1", api_key="k", **options)


def text_of(stream):
    return "".join(piece.choices[0].delta.content or "" for piece in stream)


@pytest.mark.parametrize("arguments", [None, CUT_ARGUMENTS], ids=["text", "call"])
def test_an_sdk_raises_on_half_an_answer(service, up, arguments):
    up.script(Reply([sse(CHUNKS.stream(None, arguments)[:-1])]))
    with gpt(service) as client, pytest.raises(openai.APIError, match="transport_closed"):
        list(client.chat.completions.create(**question()))
    assert len(up.requests) == 1


@pytest.mark.parametrize("form", EVERY, ids=repr)
def test_a_stream_with_unknown_things_in_it_arrives_as_it_was(service, up, send, form):
    for seed in range(1000, 1025):
        events, outcome = grown(form, Random(seed))
        frames = form.frames(events)
        up.script(Reply(frames, headers={"content-type": form.media_type}))
        got = send("POST", f"{service.url}/openai{form.path}", json=form.request)
        assert (got.status, got.body, got.broke) == (200, b"".join(frames), False), seed
    assert service.record(got)["outcome"] == outcome


@pytest.mark.parametrize(
    ("dialect", "first"),
    [
        ("openai-chat", chunk("Do", "stop")),
        ("gemini", b"data: %b\n\n" % candidate("Do", finishReason="STOP")),
    ],
)
def test_a_reset_after_a_reason_on_the_first_chunk_is_seen(service, ask, up, dialect, first):
    up.script(Reply([first], ending="reset"), Reply([first]))
    broken, whole = ask(path=PATHS[dialect]), ask(path=PATHS[dialect])
    assert (broken.broke, service.record(broken)["outcome"]) == (True, "error")
    assert (whole.body, whole.broke) == (first, False)


RUNS_CODE = sse([GEMINI.chunk({"executableCode": {"code": "print(7)"}}, finish="STOP")])


@pytest.mark.slow
def test_geminis_code_may_run_for_over_a_minute(service, ask, up, send):
    def slowly():
        yield RUNS_CODE
        time.sleep(65)
        yield answer

    answer = sse([GEMINI.chunk({"text": "It is 7."}, finish="STOP")])
    up.script(Reply(slowly()))
    got = send("POST", f"{service.url}/gemini{PATHS['gemini']}", json={}, timeout=120)
    assert (got.body, got.broke) == (RUNS_CODE + answer, False)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["observe", "guard"])
def test_giving_up_on_that_code_is_a_timeout(up, send, mode):
    up.script(Reply([RUNS_CODE], ending="stall"))
    with Service("--idle-timeout=0.3", f"--mode={mode}", upstream=up.url, is_plain=True) as hasty:
        got = send("POST", f"{hasty.url}/gemini{PATHS['gemini']}", json={})
        assert (got.broke, hasty.record(got)["outcome"]) == (True, "timeout")


def assert_is_the_providers_stall(service, caller, lost_before):
    record = record_of(service, caller)
    assert verdict(record) == ("cancelled", "upstream")
    assert (record["must_act"], record["left_in_silence"]) == ("provider", True)
    assert service.total("lost_answers_total", outcome="cancelled") == lost_before + 1
    signed = {"x-lastword-token": service.token}
    summary = httpx.get(f"{service.url}/api/streams/summary?caller={caller}", headers=signed)
    [row] = summary.json()["models"]
    assert (row["outcomes"], row["callers_own"]) == ({"cancelled": 1}, 0)


def stall(streamed):
    return Reply([WORD], ending="stall") if streamed else Reply(head_gate=threading.Event())


@pytest.mark.parametrize("streamed", [True, False])
def test_an_sdk_that_times_out_is_the_providers_fault(service, up, streamed):
    up.script(stall(streamed))
    before, caller = service.total("lost_answers_total", outcome="cancelled"), unique()
    options = {"timeout": 2, "max_retries": 0, "default_headers": {"x-lastword-caller": caller}}
    timed_out = pytest.raises((openai.APITimeoutError, httpx.ReadTimeout))
    with gpt(service, **options) as client, timed_out:
        list(client.chat.completions.create(**question(stream=streamed)))
    assert_is_the_providers_stall(service, caller, before)


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    "seconds", [0.2, *(pytest.param(s, marks=pytest.mark.slow) for s in (5, 11))]
)
def test_so_is_any_client_that_leaves_after_a_long_silence(service, up, streamed, seconds):
    up.script(stall(streamed))
    before, caller = service.total("lost_answers_total", outcome="cancelled"), unique()
    asked = {"json": question(stream=streamed), "headers": {"x-lastword-caller": caller}}
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(f"{service.url}/openai{CHAT}", **asked, timeout=seconds)
    if seconds > (4 if streamed else 10):
        assert_is_the_providers_stall(service, caller, before)
    else:
        assert verdict(record_of(service, caller)) == ("cancelled", "client")


@pytest.mark.parametrize("start", [0, 1, 2, 3, 5, 7])
def test_a_stored_interaction_is_audited_from_any_event_on(service, up, send, start):
    frames = INTERACTIONS.frames(INTERACTIONS.stream("requires_action", ARGUMENTS))[start:]
    url = service.url + STORED + ("&last_event_id=e" if start else "")
    up.script(Reply(frames), Reply(frames[:-1]))
    whole, cut = send("GET", url), send("GET", url)
    assert (whole.body, whole.broke) == (b"".join(frames), False)
    assert service.record(whole)["outcome"] == "tool_use"
    assert (cut.broke, service.record(cut)["outcome"]) == (True, "transport_closed")


def test_googles_sdk_raises_on_a_stored_interaction_that_is_cut(service, up):
    up.script(Reply(INTERACTIONS.frames(INTERACTIONS.stream()[:-1])))
    options = {"base_url": f"{service.url}/gemini"}
    with (
        genai.Client(api_key="k", http_options=options) as client,
        pytest.raises(Exception, match=r"incomplete chunked read|Lastword"),
    ):
        list(client.interactions.get("i", stream=True))


def test_any_other_stream_by_get_is_counted(service, up, send):
    before = service.total("unaudited_total")
    up.script(Reply([WORD]), Reply(["{}"], headers=JSON))
    replies = [send("GET", f"{service.url}/openai/v1/{path}") for path in ("runs/7", "models")]
    assert [service.record(reply)["unaudited"] for reply in replies] == [True, False]
    assert service.total("unaudited_total") == before + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "seconds"),
    [
        ('mode = "hold"', 21),
        ('mode = "hold"\nkeep_alive = 0.05', 0.3),
        ('mode = "guard"\nkeep_alive = 0.05', 0.3),
    ],
)
def test_padding_before_a_byte_order_mark_loses_no_word(up, config, seconds):
    def late():
        time.sleep(seconds)
        yield from (BOM_UTF8[:1], BOM_UTF8[1:] + chunk("Do not "), chunk("pay."), STOP, DONE)

    up.script(Reply(late()))
    with Service(upstream=up.url, config=config, is_plain=True) as padding, gpt(padding) as client:
        assert text_of(client.chat.completions.create(**question())) == "Do not pay."


@pytest.mark.parametrize(
    ("dialect", "body", "added"),
    [
        ("openai-chat", b"".join(ANSWER)[:-1], b""),
        ("anthropic-messages", sse(MESSAGES.stream())[:-1], b""),
        ("gemini", sse(GEMINI.stream())[:-1], b"\n"),
    ],
    ids=["[DONE]", "message_stop", "a finish reason"],
)
def test_a_last_blank_line_is_added_only_where_an_sdk_needs_it(ask, up, dialect, body, added):
    up.script(Reply([body]))
    got = ask(path=PATHS[dialect])
    assert (got.body, got.broke) == (body + added, False)


def test_with_no_padding_the_mark_stays(ask, up):
    up.script(Reply([BOM_UTF8, *ANSWER]))
    assert ask().body == b"".join([BOM_UTF8, *ANSWER])


def test_a_flag_beats_an_upstreams_table(up, send):
    up.script(Reply([WORD]))
    config = tables(up.url, watched='mode = "observe"')
    with Service("--mode=guard", upstream=up.url, config=config, is_plain=True) as service:
        assert send("POST", f"{service.url}/watched{CHAT}", json=question()).broke


# Good answers that only `observe` would otherwise let through


def test_a_gateways_white_space_keeps_the_clients_timeout_off(service, up):
    gate = threading.Event()
    up.script(Reply(["\n  \n", gate, DOCUMENT], headers=JSON))
    with httpx.stream("POST", f"{service.url}/openai{CHAT}", json=question(stream=False)) as reply:
        pieces = reply.iter_raw()
        assert next(pieces).isspace()
        gate.set()
        assert json.loads(b"".join(pieces)) == json.loads(DOCUMENT)


@pytest.mark.parametrize("rest", [b"", DOCUMENT[:30], b'{"error": {"message": "Busy"}}'])
def test_a_failure_after_that_white_space_raises_and_is_not_sent_again(service, up, rest):
    up.script(Reply(service.one_by_one(["\n  \n", rest]), headers=JSON))
    with gpt(service) as client, pytest.raises(json.JSONDecodeError) as caught:
        client.chat.completions.create(**question(stream=False))
    assert ("Lastword: " in caught.value.doc, len(up.requests)) == (True, 1)


def test_under_another_content_type_it_waits_for_the_verdict(service, ask, up):
    up.script(
        Reply(service.one_by_one(["\n", DOCUMENT[:30]]), headers={"content-type": "text/plain"})
    )
    assert ask(stream=False).status == 502


def test_an_audio_model_may_end_with_usage_alone(service, ask, up):
    usage = event({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 5}})
    call, audio = sse(CHUNKS.stream(None, ARGUMENTS)[:-1]), {"modalities": ["text", "audio"]}
    up.script(Reply([call, usage, DONE]))
    assert service.record(ask(**audio))["outcome"] == "tool_use"
    assert ask().broke
    up.script(Reply([call, DONE]))
    assert ask(**audio).broke


def test_a_page_can_read_our_error_where_it_could_have_read_the_reply(ask, up):
    up.script(Reply([DOCUMENT[:30]], headers=JSON | {"access-control-allow-origin": "*"}))
    got = ask(stream=False)
    assert (got.status, got.headers["access-control-allow-origin"]) == (502, "*")


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_googles_sdk_still_resumes_from_a_checkpoint(service, up, ending):
    mark = {"status": "in_progress", "interaction_id": "i", "continuation_token": "c"}
    first = [
        *INTERACTIONS.stream(text="At ")[:3],
        mark | {"event_type": "interaction.status_update"},
    ]
    up.script(
        Reply(INTERACTIONS.frames(first), headers=SSE, ending=ending),
        Reply([INTERACTIONS.body(text="nine.")]),
    )
    with genai.Client(api_key="k", http_options={"base_url": f"{service.url}/gemini"}) as client:
        events = list(client.interactions.create(model="m", input="When?", stream=True))
    assert "".join(e.delta.text for e in events if e.event_type == "step.delta") == "At nine."
