"""A whole answer or a visible error. What `guard` and `hold` share is tested here for both."""

import gzip
import itertools
import json
from threading import Event

import pytest

from tests.e2e.conftest import (
    ANSWER,
    CHAT,
    DONE,
    JSON,
    PATHS,
    SHORT,
    STOP,
    WORD,
    asking,
    chunk,
    event,
    question,
    reply_on,
)
from tests.e2e.delivery import (
    ARRAY,
    DOCUMENT,
    GARBAGE,
    OUR_ENDING,
    SSE,
    WHOLE,
    assert_names,
    before_the_error,
    candidate,
    gzipped,
    in_pieces,
    tables,
)
from tests.e2e.sabotage import LOW_LIMIT, SABOTAGE
from tests.support import shared
from tests.support.service import Service
from tests.support.upstream import Reply

HONEST = ("completed", "tool_use", "paused", "incomplete", "refusal")
GOOGLES_JS_SDK = {"x-goog-api-client": "google-genai-sdk/1.30.0 gl-node/v24.1.0"}


def assert_fails(got, outcome, mode, after):
    assert before_the_error(got, outcome) == (after if mode == "guard" else b"")


@pytest.fixture(scope="module")
def service(provider):
    config = "allow_hold = true\n" + tables(
        provider.url,
        hasty=f"idle_timeout = {SHORT}",
        stuck=f"progress_timeout = {SHORT}",
        moving="progress_timeout = 1.5",
        small="max_hold_bytes = 2000",
        again="retries = 1; retry_backoff = 0.01; retry_budget = 20",
    )
    with Service("--mode", "guard", upstream=provider.url, config=config) as service:
        yield service


@pytest.fixture(params=["guard", "hold"])
def mode(request):
    return request.param


@pytest.fixture
def relay(ask, up, mode):
    def relay(reply, upstream="openai", **request):
        up.script(reply)
        return ask(upstream, headers={"x-lastword-mode": mode}, **request)

    return relay


def assert_whole_or_failed(service, got, body, outcome):
    assert service.record(got)["outcome"] == outcome
    if outcome in HONEST:
        assert (got.status, got.broke) == (200, False)
        assert got.body.startswith(body) and got.body[len(body) :] in (b"", b"\n", b"\n\n")
        assert got.body == body or not body.endswith((b"\n\n", b"\r\n\r\n"))
    elif got.status == 200:
        before = before_the_error(got, outcome)
        assert (body + b"\n").startswith(before) and b"[DONE]" not in before
    else:
        assert got.status >= 400 and not got.broke
        assert_names(got.json(), outcome, got)


@pytest.mark.parametrize("case", shared.corpus())
@pytest.mark.slow
def test_a_recorded_stream(service, send, up, mode, case):
    up.script(Reply(in_pieces(case.body)))
    method, path, asked = shared.implied_request(
        case.dialect, case.body, PATHS[case.dialect], question()
    )
    got = send(method, f"{service.url}/openai{path}", json=asked, headers={"x-lastword-mode": mode})
    assert_whole_or_failed(service, got, case.body, case.outcome)
    if mode == "hold" and case.outcome not in HONEST and got.status == 200:
        assert before_the_error(got, case.outcome) == b""
    assert got.status == 200 or (mode == "hold" and got.status in (400, 429))


@pytest.mark.parametrize("case", shared.faults())
def test_a_fault_case(service, relay, case):
    chunks, headers = case.chunks, case.headers
    if case.gzip:
        chunks = gzipped(chunks, whole=case.ending == "close")
        headers = headers | {"content-encoding": "gzip"}
    got = relay(
        Reply(chunks, case.status, headers, case.ending),
        "hasty" if case.ending == "stall" else "openai",
        path=ARRAY if "json-array" in case.name else PATHS[case.dialect],
        stream="unstreamed" not in case.name,
    )
    if case.status == 200:
        assert_whole_or_failed(service, got, b"".join(case.chunks), case.outcome)
    else:
        assert (got.status, got.body, got.broke) == (case.status, b"".join(case.chunks), False)


@pytest.mark.parametrize("upstream", ["openai", "again"])
def test_no_event_waits_for_a_later_one(service, up, upstream):
    sent = [WORD + WORD[:9], WORD[9:], b": ping\n\n", STOP, DONE]
    gates = [Event() for _ in sent]
    up.script(Reply(list(itertools.chain(*zip(sent, gates, strict=True)))))
    with asking(service, upstream) as sock, reply_on(sock) as reply:
        for gate, expected in zip(gates, [WORD, WORD, *sent[2:]], strict=True):
            assert reply.read(len(expected)) == expected
            gate.set()
        assert reply.read() == b""


@pytest.mark.parametrize("half", [b"", WORD[:30], WORD[:-1]], ids=["boundary", "half", "unclosed"])
@pytest.mark.parametrize(
    ("framing", "ending", "outcome"),
    [
        ("chunked", "close", "transport_closed"),
        ("length", "close", "transport_closed"),
        ("eof", "close", "transport_closed"),
        ("chunked", "rst", "error"),
        ("length", "reset", "error"),
    ],
)
def test_a_cut(relay, mode, half, framing, ending, outcome):
    got = relay(Reply([WORD, half], framing=framing, ending=ending))
    assert_fails(got, outcome, mode, after=WORD)
    assert got.broke == (mode == "guard")


def test_a_stall(relay, mode):
    got = relay(Reply([WORD + WORD[:30]], ending="stall"), "hasty")
    assert_fails(got, "timeout", mode, after=WORD)


@pytest.mark.parametrize("ping", [b": ping\n\n", b"event: ping\ndata: {}\n\n", b"\n"])
def test_pings_are_not_progress(service, relay, mode, ping):
    got = relay(Reply(itertools.chain([WORD], itertools.repeat(ping)), pause=0.02), "stuck")
    assert service.record(got)["error_type"] == "progress_timeout"
    pings = got.body[len(WORD) : got.body.rfind(b"data:")].count(ping)
    assert_fails(got, "timeout", mode, after=WORD + ping * pings)


def test_content_renews_the_progress_deadline(ask, up):
    chunks = [*[WORD, b": ping\n\n"] * 20, STOP]
    up.script(Reply(chunks, pause=0.05))
    got = ask("moving")
    assert (got.body, got.broke) == (b"".join(chunks), False)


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
def test_a_last_word_stands_whatever_the_connection_does(service, relay, sent, expected, ending):
    got = relay(Reply([sent], ending=ending), "hasty" if ending == "stall" else "openai")
    assert (got.status, got.body, got.broke) == (200, expected, False)
    assert service.record(got)["outcome"] == "completed"


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_the_providers_honest_words_pass(relay, reason):
    body = WORD + chunk(finish=reason) + DONE
    got = relay(Reply([body]))
    assert (got.body, got.broke) == (body, False)


@pytest.mark.parametrize(
    ("given", "kept", "outcome"),
    [
        (WORD, DONE, "transport_closed"),
        (WORD, GARBAGE + WHOLE, "invalid"),
        (WORD + chunk(finish="error"), DONE, "error"),
    ],
    ids=["done-alone", "garbage", "finish-reason-error"],
)
def test_a_broken_stream_is_denied_its_ending(relay, mode, given, kept, outcome):
    assert_fails(relay(Reply([given, kept])), outcome, mode, after=given)


def test_a_fault_after_the_last_word_appends_the_error(service, up):
    gate = Event()
    up.script(Reply([WORD + STOP, gate, GARBAGE + DONE]))
    with asking(service) as sock, reply_on(sock) as reply:
        assert reply.read(len(WORD + STOP)) == WORD + STOP
        gate.set()
        assert b"Lastword: invalid" in reply.readline()


def test_content_that_is_kept_back_does_not_cost_the_retry(service, ask, up):
    up.script(Reply(service.one_by_one([GARBAGE, chunk("lost"), STOP])), Reply([WHOLE]))
    got = ask("again")
    assert (got.body, got.broke) == (WHOLE, False)


def test_a_swallowed_failure_is_quoted(relay, mode):
    response = {"status": "failed", "error": {"code": "server_error", "message": "it melted"}}
    failed = event({"type": "response.created", "sequence_number": 0, "response": {}})
    failed += event({"type": "response.failed", "sequence_number": 1, "response": response})
    got = relay(Reply([failed]), path=PATHS["openai-responses"])
    assert_fails(got, "error", mode, after=failed)
    assert b"it melted (stream" in got.body


def test_what_is_doubted_is_held_under_the_cap(ask, up):
    up.script(Reply(itertools.chain([WORD, GARBAGE], itertools.repeat(WORD))))
    got = ask("small")
    assert before_the_error(got, "error") == WORD and b"max_hold_bytes" in got.body


def test_a_compressed_reply_is_inflated(relay, up, mode):
    headers = SSE | {"content-encoding": "gzip"}
    got = relay(Reply([gzip.compress(WHOLE)], headers=headers, framing="length"))
    assert (got.body, got.broke) == (WHOLE, False)
    assert "content-encoding" not in got.headers
    assert up.requests[0].headers["accept-encoding"] == "identity"
    cut = Reply(gzipped([WORD, WORD[:20]], whole=False), headers=headers, ending="reset")
    assert_fails(relay(cut), "error", mode, after=WORD)
    assert_fails(relay(Reply([WHOLE], headers=headers)), "invalid", mode, after=b"")


def test_an_unknown_encoding_is_not_the_clients_problem(relay, up):
    got = relay(Reply([b"\x01\x02"], headers=SSE | {"content-encoding": "novel"}), "again")
    assert (got.body, got.broke, got.headers["content-encoding"]) == (b"\x01\x02", False, "novel")
    assert len(up.requests) == 1


def test_a_cut_json_array_ends_in_an_error_and_is_still_json(relay, mode):
    first = candidate("a")
    got = relay(Reply([b"[" + first, b",\r\n" + first[:20]], headers=JSON), path=ARRAY)
    if mode == "hold":
        assert (got.status, got.broke) == (502, False)
        assert_names(got.json(), "transport_closed", got)
    else:
        kept, error = got.json()
        assert (kept, got.broke) == (json.loads(first), True)
        assert_names(error, "transport_closed", got)


def test_a_json_array_that_is_broken_from_its_start_gets_a_json_error(relay):
    nameless = {"functionCall": {"partialArgs": [{"stringValue": "a"}]}}
    body = json.dumps([{"candidates": [{"content": {"parts": [nameless]}}]}])
    got = relay(Reply([body], headers=JSON), path=ARRAY)
    assert got.status == 502
    assert_names(got.json(), "transport_closed", got)


def test_a_json_array_of_which_only_padding_went_out_is_still_json(relay, mode):
    padding = (b" " * 999 + b"\n") * 1000  # more than one read takes
    body = padding + b"[{oops}," + candidate("a") + b"]"
    got = relay(Reply([body], headers=SSE), path=ARRAY)  # this type commits it at the head
    [error] = got.json() if mode == "guard" else [got.json()]
    assert_names(error, "transport_closed", got)


def test_geminis_bare_json_error_is_followed_by_an_event(relay, mode):
    first = b"data: " + candidate("a") + b"\r\n\r\n"
    bare = json.dumps({"error": {"code": 503, "message": "it melted"}}, indent=2) + "\n"
    got = relay(Reply([first, bare]), path=PATHS["gemini"])
    assert_fails(got, "error", mode, after=first + bare.encode() + b"\n")
    assert b"it melted (stream" in got.body


def test_a_whole_json_reply_passes(relay):
    got = relay(Reply([DOCUMENT[:9], DOCUMENT[9:], b"\n"], headers=JSON), stream=False)
    assert (got.status, got.body, got.broke) == (200, DOCUMENT + b"\n", False)
    assert got.headers["content-length"] == str(len(got.body))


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
def test_a_200_that_is_no_answer_is_an_error_and_invites_no_retry(
    relay, stream, body, status, outcome
):
    got = relay(Reply([body], headers=JSON, framing="length"), stream=stream)
    if stream and status == 502:
        assert before_the_error(got, outcome) == b""
        assert got.headers["content-type"] == "text/event-stream"
    else:
        assert (got.status, got.broke, got.headers["x-should-retry"]) == (status, False, "false")
        assert_names(got.json(), outcome, got)


def test_an_unstreamed_reply_that_is_reset_is_left_for_the_sdk_to_retry(relay):
    got = relay(Reply([DOCUMENT[:9]], headers=JSON, ending="reset"), stream=False)
    assert got.status == 502 and "x-should-retry" not in got.headers


def test_a_stream_that_guard_never_committed_fails_as_a_stream(ask, up):
    up.script(Reply(headers=SSE | {"x-request-id": "r1"}))
    got = ask("again")
    assert before_the_error(got, "transport_closed") == b""
    assert (got.headers["x-request-id"], got.headers["x-lastword-attempts"]) == ("r1", "2")


@pytest.mark.parametrize("code", [None, "server_is_overloaded"])
def test_a_responses_stream_ends_in_response_failed_with_the_providers_code(relay, code):
    body = event({"type": "response.created", "sequence_number": 0, "response": {}})
    if code:
        body += event({"type": "error", "sequence_number": 1, "error": {"code": code}})
    got = relay(Reply([body]), path=PATHS["openai-responses"])
    error, failed = map(json.loads, OUR_ENDING.fullmatch(got.body).group(2, 3))
    assert failed["sequence_number"] == error["sequence_number"] + 1
    assert failed["response"]["error"] == {
        "code": code or "server_error",
        "message": error["message"],
    }


def test_gemini_cli_is_given_no_way_to_retry_once_it_has_a_call(ask, up):
    call = {"candidates": [{"content": {"parts": [{"functionCall": {"name": "pay"}}]}}]}
    up.script(Reply([f"data: {json.dumps(call)}\n\n"]))
    got = ask(path=PATHS["gemini"], headers=GOOGLES_JS_SDK)
    assert (json.loads(got.body.splitlines()[-1])["error"]["code"], got.broke) == (424, True)


def test_googles_js_sdk_gets_bare_json_and_a_clean_end(ask, up, mode):
    first = b"data: " + candidate("a") + b"\r\n\r\n"
    up.script(Reply([first]))
    got = ask(path=PATHS["gemini"], headers=GOOGLES_JS_SDK | {"x-lastword-mode": mode})
    before, _, bare = got.body.rpartition(b"\n")
    assert (got.status, got.broke) == (200, False)
    assert_names(json.loads(bare), "transport_closed", got)
    expected = (first + b"data: " + bare + b"\n", 502) if mode == "guard" else (b"", 424)
    assert (before, json.loads(bare)["error"]["code"]) == expected


@pytest.mark.parametrize("status", [307, 400, 503])
def test_the_providers_own_status_and_body_pass(relay, status):
    got = relay(Reply([b"<p>no</p>"], status, {"retry-after": "7"}, framing="length"))
    assert (got.status, got.body, got.broke) == (status, b"<p>no</p>", False)
    assert got.headers["retry-after"] == "7"


def test_an_unstreamed_reply_above_the_cap_is_sent_on(ask, up):
    body = DOCUMENT.replace(b"Hi", b"x" * 5000)
    up.script(Reply(in_pieces(body), headers=JSON))
    got = ask("small", stream=False)
    assert (got.status, got.body, got.broke) == (200, body, False)


def test_a_background_receipt_passes_but_a_cut_background_stream_does_not(relay, mode):
    job = {"object": "response", "id": "r", "status": "queued", "background": True, "output": []}
    request = {"path": PATHS["openai-responses"], "background": True}
    got = relay(Reply([json.dumps(job)], headers=JSON), stream=False, **request)
    assert (got.status, got.json()) == (200, job)
    created = event({"type": "response.created", "sequence_number": 0, "response": job})
    assert_fails(relay(Reply([created]), **request), "transport_closed", mode, after=created)


def test_what_is_not_generation_is_left_alone(relay):
    got = relay(Reply([b"half"], ending="reset"), path="/v1/embeddings")
    assert (got.status, got.body, got.broke) == (200, b"half", True)


def test_the_auditors_faults_and_limits_pass_and_are_not_retried(send, up, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE + LOW_LIMIT)
    env = {"PYTHONPATH": str(tmp_path)}
    config = "allow_hold = true\nretries = 2\n"
    with Service(upstream=up.url, env=env, config=config) as service:
        for mode, text in itertools.product(["guard", "hold"], ["in-feed", "at-end", "x" * 3000]):
            odd = chunk(text)
            chunks = [WORD, odd[:20], odd[20:], odd, *ANSWER]
            up.script(Reply(service.one_by_one(chunks)))
            url, headers = f"{service.url}/openai{CHAT}", {"x-lastword-mode": mode}
            got = send("POST", url, json=question(), headers=headers)
            assert (got.body, got.broke) == (b"".join(chunks), False)
            assert service.record(got)["outcome"] == "invalid"
        assert len(up.requests) == service.total("outcomes_total", outcome="invalid") == 6
        (service.folder / "err").write_text("")  # these tracebacks were asked for


def test_a_204_that_calls_itself_a_stream_is_an_error(service, relay):
    head = b"HTTP/1.1 204 No Content\r\ncontent-type: text/event-stream\r\n\r\n"
    got = relay(Reply([head], framing="raw"))
    assert before_the_error(got, service.record(got)["outcome"]) == b""
