"""Wherever a silence falls, padding never harms the reply."""

import json
from codecs import BOM_UTF8

import pytest

from lastword.relay.delivery.base import ClientHas
from lastword.relay.delivery.guard import Guard, Hold
from lastword_auditor.wire import Options
from tests.app.delivery.rig import SILENCE, Played
from tests.e2e.conftest import DONE, JSON, PATHS, STOP, WORD, chunk
from tests.e2e.delivery import ARRAY, PADDING, SSE, WHOLE, before_the_error, candidate

LOW_LIMIT = Options(max_event_bytes=1000)
LARGE = chunk("x" * 3000)

both_modes = pytest.mark.parametrize("mode", [Guard, Hold])


@both_modes
def test_padding_comes_before_the_upstreams_head(mode):
    got = Played(mode).reply([WORD, STOP, DONE], is_late=True)
    assert (got.status, got.headers["content-type"]) == (200, "text/event-stream")
    assert (got.body, got.broke) == (PADDING + WHOLE, False)


def test_padding_never_lands_inside_an_event():
    got = Played(Guard).reply([WORD + STOP[:30], SILENCE, SILENCE, STOP[30:] + DONE])
    assert got.body == WORD + 2 * PADDING + STOP + DONE


def test_nor_inside_one_that_is_too_large_to_audit():
    got = Played(Guard, options=LOW_LIMIT).reply([LARGE[:2000], SILENCE, LARGE[2000:] + STOP])
    assert got.body == LARGE + STOP


def test_such_an_event_does_not_end_the_padding_of_a_held_reply():
    got = Played(Hold, options=LOW_LIMIT).reply([LARGE, SILENCE, SILENCE, STOP])
    assert got.body == 2 * PADDING + LARGE + STOP


def test_nor_does_padding_land_inside_an_error_page():
    got = Played(Guard, limit=10).reply([b"<p>more than the cap", SILENCE, b"</p>"], 500, {})
    assert (got.status, got.body) == (500, b"<p>more than the cap</p>")


def test_nor_does_an_error_page_above_the_cap_follow_padding():
    got = Played(Guard, limit=10).reply([b"<p>more than the cap"], 500, {}, is_late=True)
    assert before_the_error(got, "error") == PADDING


@both_modes
def test_a_reply_in_an_unknown_encoding_is_not_padded(mode):
    got = Played(mode).reply([SILENCE, b"\1", SILENCE], headers=SSE | {"content-encoding": "novel"})
    assert got.body == b"\1"


@both_modes
def test_the_next_attempt_goes_on_from_the_padding(mode):
    first = Played(mode, may_retry=True)
    first.head()
    assert first.delivery.on_silence().head[0] == 200
    assert (first.delivery.client_has, first.delivery.committed) == (ClientHas.PADDING, False)
    second = Played(mode, client_has=first.delivery.client_has)
    assert second.delivery.on_silence().head is None
    assert second.end().commit is None


@both_modes
@pytest.mark.parametrize("moment", ["never", "before the head", "after the head"])
def test_a_byte_order_mark_goes_only_after_padding(mode, moment):
    chunks = [SILENCE] * (moment == "after the head") + [BOM_UTF8 + WORD, STOP, DONE]
    got = Played(mode).reply(chunks, is_late=moment == "before the head")
    assert got.body == (BOM_UTF8 if moment == "never" else PADDING) + WHOLE


@both_modes
@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ({"chunks": [b'{"error": {"message": "slow down"}}'], "status": 429}, "slow down"),
        ({"chunks": [b"<html>\n\n</html>"], "headers": {"content-type": "text/html"}}, "invalid"),
        ({"chunks": [b"\1"], "headers": SSE | {"content-encoding": "novel"}}, "encoding"),
        ({"chunks": [], "status": None, "ending": "reset"}, "no reply"),
    ],
    ids=["status", "page", "encoding", "no-reply"],
)
def test_a_failure_after_padding_is_an_error_event(mode, failure, words):
    got = Played(mode).reply(**failure, is_late=True)
    assert (got.status, got.broke) == (200, True)
    assert words in json.loads(got.body.removeprefix(PADDING + b"data: "))["error"]["message"]


@pytest.mark.parametrize(("headers", "is_padded"), [(SSE, True), (JSON, False)])
def test_what_may_be_a_strangers_reply_is_padded_only_if_its_type_is_ours(headers, is_padded):
    played = Played(Hold, may_be_foreign=True)
    played.head(200, headers)
    assert (played.delivery.on_silence() is not None) == is_padded


@pytest.fixture(scope="module")
def read_by_openai():
    import httpx2
    import openai

    request = httpx2.Request("POST", "http://127.0.0.1:1")  # it is never sent
    with openai.OpenAI(api_key="unused", base_url=request.url) as client:

        def read(body):
            reply = httpx2.Response(200, content=body, request=request)
            try:
                return list(openai.Stream(cast_to=object, response=reply, client=client))
            except openai.APIError as error:
                return error.message

        yield read


@both_modes
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"], ids=repr)
@pytest.mark.parametrize("field", [b"id: 7\n", b"retry: 3000\n"])
@pytest.mark.parametrize("ending", [STOP, b""], ids=["whole", "cut"])
def test_the_openai_sdk_reads_a_padded_stream_that_has_ids(
    read_by_openai, mode, line_end, field, ending
):
    field, word = (lines.replace(b"\n", line_end) for lines in (field, chunk("Hi")))
    pieces = (field, word[:-1], word[-1:], field + word, b": hm" + line_end, ending)
    body = Played(mode).reply([each for piece in pieces for each in (piece, SILENCE)]).body
    assert b"keep-alive" in body
    read = read_by_openai(body)
    if ending:
        assert [e["choices"][0]["delta"].get("content") for e in read][:2] == ["Hi", "Hi"]
    else:
        assert read.startswith("Lastword: transport_closed")


def test_gemini_is_padded_with_newlines():
    last = b"data: " + candidate("a", finishReason="STOP") + b"\r\n\r\n"
    assert Played(Hold, PATHS["gemini"]).reply([SILENCE, SILENCE, last]).body == b"\n\n" + last


@both_modes
def test_a_padded_json_array_stays_json(mode):
    got = Played(mode, ARRAY).reply([b"[" + candidate("a")[:9]], headers=JSON, is_late=True)
    assert (got.status, got.headers["content-type"], got.broke) == (200, "application/json", True)
    (error,) = got.json()
    assert "transport_closed" in error["error"]["message"]


@pytest.mark.parametrize("before", [b"", b'{"message":{"content":"Hi"},"done":false}\n'])
def test_ollamas_own_padding_goes_out_at_once_and_spoils_no_error(before):
    lines = {"content-type": "application/x-ndjson"}
    played = Played(Guard, "/api/chat")
    played.head(headers=lines)
    assert [played.chunk(chunk) for chunk in (before + b" ", b" ")] == [before + b" ", b" "]
    got = Played(Guard, "/api/chat").reply([before + b" ", b" "], headers=lines)
    assert "transport_closed" in [json.loads(line) for line in got.body.splitlines()][-1]["error"]
