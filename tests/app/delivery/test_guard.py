"""A whole answer or a visible error. What `guard` and `hold` share is tested here for both."""

import json

import pytest

from lastword.relay.delivery.guard import Guard, Hold
from tests.app.delivery.rig import Played
from tests.e2e.conftest import DONE, JSON, PATHS, STOP, WORD, chunk, event
from tests.e2e.delivery import (
    ARRAY,
    DOCUMENT,
    GARBAGE,
    GOOGLES_JS_SDK,
    HONEST,
    OUR_ENDING,
    SSE,
    WHOLE,
    assert_names,
    assert_whole_or_failed,
    before_the_error,
    candidate,
    in_pieces,
)
from tests.support import shared

RESPONSES, GEMINI = PATHS["openai-responses"], PATHS["gemini"]
UNSTREAMED = {"stream": False}
FROM_GOOGLES_JS_SDK = [(name.encode(), value.encode()) for name, value in GOOGLES_JS_SDK.items()]

both_modes = pytest.mark.parametrize("mode", [Guard, Hold])


def assert_fails(got, outcome, mode, after):
    assert before_the_error(got, outcome) == (after if mode is Guard else b"")


@both_modes
@pytest.mark.parametrize("case", shared.corpus())
def test_a_recorded_stream(mode, case):
    method, path, asked = shared.implied_request(case.dialect, case.body, PATHS[case.dialect], {})
    played = Played(mode, path, asked, method=method)
    got = played.reply(in_pieces(case.body))
    assert played.result.outcome == case.outcome
    assert_whole_or_failed(got, case.body, case.outcome)
    if mode is Hold and case.outcome not in HONEST and got.status == 200:
        assert before_the_error(got, case.outcome) == b""
    assert got.status == 200 or (mode is Hold and got.status in (400, 429))


@both_modes
@pytest.mark.parametrize("case", shared.faults(gzip=False))
def test_a_fault_case(mode, case):
    path = ARRAY if "json-array" in case.name else PATHS[case.dialect]
    played = Played(mode, path, {"stream": "unstreamed" not in case.name})
    got = played.reply(case.chunks, case.status, case.headers, case.ending)
    if case.status == 200:
        assert played.result.outcome == case.outcome
        assert_whole_or_failed(got, b"".join(case.chunks), case.outcome)
    else:
        assert (got.status, got.body, got.broke) == (case.status, b"".join(case.chunks), False)


@both_modes
@pytest.mark.parametrize("half", [b"", WORD[:30], WORD[:-1]], ids=["boundary", "half", "unclosed"])
@pytest.mark.parametrize(
    ("ending", "outcome"), [("close", "transport_closed"), ("reset", "error"), ("stall", "timeout")]
)
def test_a_cut(mode, half, ending, outcome):
    got = Played(mode).reply([WORD, half], ending=ending)
    assert_fails(got, outcome, mode, after=WORD)
    assert got.broke


@both_modes
@pytest.mark.parametrize("ending", ["close", "reset", "stall"])
@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (WHOLE, WHOLE),
        (WHOLE[:-1], WHOLE[:-1]),
        (WORD + STOP[:-2], WORD + STOP),
        (WHOLE[:-5], WORD + STOP),
    ],
    ids=["whole", "no-blank-line", "no-line-end", "half-an-event"],
)
def test_a_last_word_stands_whatever_the_connection_does(mode, sent, expected, ending):
    got = (played := Played(mode)).reply([sent], ending=ending)
    assert (got.status, got.body, got.broke) == (200, expected, False)
    assert played.result.outcome == "completed"


@both_modes
@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_the_providers_honest_words_pass(mode, reason):
    body = WORD + chunk(finish=reason) + DONE
    got = Played(mode).reply([body])
    assert (got.body, got.broke) == (body, False)


@both_modes
@pytest.mark.parametrize(
    ("given", "kept", "outcome"),
    [
        (WORD, DONE, "transport_closed"),
        (WORD, GARBAGE + WHOLE, "invalid"),
        (WORD + chunk(finish="error"), DONE, "error"),
        (WORD + STOP, GARBAGE + DONE, "invalid"),
    ],
    ids=["done-alone", "garbage", "finish-reason-error", "after-the-last-word"],
)
def test_a_broken_stream_is_denied_its_ending(mode, given, kept, outcome):
    assert_fails(Played(mode).reply([given, kept]), outcome, mode, after=given)


def test_content_that_is_kept_back_does_not_cost_the_retry():
    played = Played(Guard, may_retry=True)
    played.head()
    assert [played.chunk(each) for each in (GARBAGE, chunk("lost"), STOP)] == [b""] * 3
    assert not played.delivery.committed


@both_modes
def test_a_swallowed_failure_is_quoted(mode):
    response = {"status": "failed", "error": {"code": "server_error", "message": "it melted"}}
    failed = event({"type": "response.created", "sequence_number": 0, "response": {}})
    failed += event({"type": "response.failed", "sequence_number": 1, "response": response})
    got = Played(mode, RESPONSES).reply([failed])
    assert_fails(got, "error", mode, after=failed)
    assert b"it melted (stream" in got.body


def test_what_is_doubted_is_held_under_the_cap():
    got = Played(Guard, limit=2000).reply([WORD, GARBAGE, *[WORD] * 100])
    assert before_the_error(got, "error") == WORD and b"max_hold_bytes" in got.body


@both_modes
def test_an_unknown_encoding_is_not_the_clients_problem(mode):
    got = Played(mode, may_retry=True).reply([b"\1\2"], headers=SSE | {"content-encoding": "novel"})
    assert (got.body, got.broke, got.headers["content-encoding"]) == (b"\1\2", False, "novel")


@both_modes
def test_a_cut_json_array_ends_in_an_error_and_is_still_json(mode):
    first = candidate("a")
    got = Played(mode, ARRAY).reply([b"[" + first, b",\r\n" + first[:20]], headers=JSON)
    if mode is Hold:
        assert (got.status, got.broke) == (502, False)
        assert_names(got.json(), "transport_closed", got)
    else:
        kept, error = got.json()
        assert (kept, got.broke) == (json.loads(first), True)
        assert_names(error, "transport_closed", got)


@both_modes
def test_a_json_array_that_is_broken_from_its_start_gets_a_json_error(mode):
    nameless = {"functionCall": {"partialArgs": [{"stringValue": "a"}]}}
    body = json.dumps([{"candidates": [{"content": {"parts": [nameless]}}]}]).encode()
    got = Played(mode, ARRAY).reply([body], headers=JSON)
    assert got.status == 502
    assert_names(got.json(), "transport_closed", got)


@both_modes
def test_a_json_array_of_which_only_padding_went_out_is_still_json(mode):
    chunks = [b"   \n", b"   \n[{oops}," + candidate("a") + b"]"]
    got = Played(mode, ARRAY).reply(chunks, headers=SSE)  # this type commits it at the head
    [error] = got.json() if mode is Guard else [got.json()]
    assert_names(error, "transport_closed", got)


@both_modes
def test_geminis_bare_json_error_is_followed_by_an_event(mode):
    first = b"data: " + candidate("a") + b"\r\n\r\n"
    bare = json.dumps({"error": {"code": 503, "message": "it melted"}}, indent=2).encode() + b"\n"
    got = Played(mode, GEMINI).reply([first, bare])
    assert_fails(got, "error", mode, after=first + bare + b"\n")
    assert b"it melted (stream" in got.body


@both_modes
def test_a_whole_json_reply_passes(mode):
    got = Played(mode, asked=UNSTREAMED).reply([DOCUMENT[:9], DOCUMENT[9:], b"\n"], headers=JSON)
    assert (got.status, got.body, got.broke) == (200, DOCUMENT + b"\n", False)
    assert got.headers["content-length"] == str(len(got.body))


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_after_an_upstreams_white_space_a_failure_is_no_json(ending):
    got = Played(Guard, asked=UNSTREAMED).reply([b" \n", DOCUMENT[:9]], 200, JSON, ending)
    assert (got.status, got.broke) == (200, ending == "reset")
    assert got.body.startswith(b" \nLastword: ")


@pytest.mark.parametrize(("mode", "may_retry"), [(Guard, True), (Hold, False)])
def test_an_upstreams_white_space_waits_with_a_reply_that_is_held(mode, may_retry):
    played = Played(mode, asked=UNSTREAMED, may_retry=may_retry)
    assert played.reply([b" \n", DOCUMENT[:9]], headers=JSON).status == 502


@both_modes
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("body", "status", "outcome"),
    [
        (b"<html>\n\n<p>Sign in</p>\n\n</html>", 502, "invalid"),
        (b'{"ok": true}', 502, "invalid"),
        (DOCUMENT[:-9], 502, "transport_closed"),
        (b"", 502, "transport_closed"),
        (b'{"error": {"type": "server_error"}}', 502, "error"),
        (b'{"error": {"type": "invalid_request_error"}}', 400, "error"),
        (b'{"error": {"code": "insufficient_quota"}}', 429, "error"),
    ],
)
def test_a_200_that_is_no_answer_is_an_error(mode, stream, body, status, outcome):
    got = Played(mode, asked={"stream": stream}).reply([body], headers=JSON)
    if stream and status == 502:
        assert before_the_error(got, outcome) == b""
        assert got.headers["content-type"] == "text/event-stream"
    else:
        assert (got.status, got.broke) == (status, False)
        assert_names(got.json(), outcome, got)


@both_modes
@pytest.mark.parametrize("code", [None, "server_is_overloaded"])
def test_a_responses_stream_ends_in_response_failed_with_the_providers_code(mode, code):
    body = event({"type": "response.created", "sequence_number": 0, "response": {}})
    if code:
        body += event({"type": "error", "sequence_number": 1, "error": {"code": code}})
    got = Played(mode, RESPONSES).reply([body])
    error, failed = map(json.loads, OUR_ENDING.fullmatch(got.body).group(2, 3))
    assert failed["sequence_number"] == error["sequence_number"] + 1
    assert failed["response"]["error"] == {
        "code": code or "server_error",
        "message": error["message"],
    }


def test_gemini_cli_is_given_no_way_to_retry_once_it_has_a_call():
    call = {"candidates": [{"content": {"parts": [{"functionCall": {"name": "pay"}}]}}]}
    got = Played(Guard, GEMINI, request_headers=FROM_GOOGLES_JS_SDK).reply([event(call)])
    assert (json.loads(got.body.splitlines()[-1])["error"]["code"], got.broke) == (424, True)


def test_googles_js_sdk_gets_only_bare_json_for_a_stream_that_was_withheld():
    got = Played(Hold, GEMINI, request_headers=FROM_GOOGLES_JS_SDK).reply(
        [b"data: " + candidate("a") + b"\r\n\r\n"]
    )
    assert (got.status, got.broke, got.json()["error"]["code"]) == (200, False, 502)
    assert_names(got.json(), "transport_closed", got)


@both_modes
@pytest.mark.parametrize("status", [307, 400, 503])
def test_the_providers_own_status_and_body_pass(mode, status):
    got = Played(mode).reply([b"<p>no</p>"], status, {"retry-after": "7"})
    assert (got.status, got.body, got.broke) == (status, b"<p>no</p>", False)
    assert got.headers["retry-after"] == "7"


def test_an_unstreamed_reply_above_the_cap_is_sent_on():
    body = DOCUMENT.replace(b"Hi", b"x" * 5000)
    got = Played(Guard, asked=UNSTREAMED, limit=2000).reply(in_pieces(body), headers=JSON)
    assert (got.status, got.body, got.broke) == (200, body, False)


@both_modes
def test_a_background_receipt_passes_but_a_cut_background_stream_does_not(mode):
    job = {"object": "response", "id": "r", "status": "queued", "background": True, "output": []}
    played = Played(mode, RESPONSES, {"background": True, "stream": False})
    got = played.reply([json.dumps(job).encode()], headers=JSON)
    assert (got.status, got.json()) == (200, job)
    created = event({"type": "response.created", "sequence_number": 0, "response": job})
    got = Played(mode, RESPONSES, {"background": True}).reply([created])
    assert_fails(got, "transport_closed", mode, after=created)


@both_modes
def test_a_204_that_calls_itself_a_stream_is_an_error(mode):
    got = (played := Played(mode)).reply([], 204)
    assert before_the_error(got, played.result.outcome) == b""
