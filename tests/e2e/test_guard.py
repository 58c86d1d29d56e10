"""`guard` and `hold` with sockets and clocks. What they decide is in `tests/app/delivery`."""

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
    question,
    reply_on,
)
from tests.e2e.delivery import (
    DOCUMENT,
    GOOGLES_JS_SDK,
    PADDING,
    SSE,
    WHOLE,
    assert_names,
    assert_whole_or_failed,
    before_the_error,
    candidate,
    gzipped,
    tables,
)
from tests.e2e.sabotage import LOW_LIMIT, SABOTAGE
from tests.support import shared
from tests.support.service import Service
from tests.support.upstream import Reply


def assert_fails(got, outcome, mode, after):
    assert before_the_error(got, outcome) == (after if mode == "guard" else b"")


@pytest.fixture(scope="module")
def service(provider):
    config = "allow_hold = true\nretries = 0\n" + tables(
        provider.url,
        hasty=f"idle_timeout = {SHORT}",
        stuck=f"progress_timeout = {SHORT}",
        moving="progress_timeout = 1.5",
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


@pytest.mark.parametrize("case", shared.faults(gzip=True))
def test_a_compressed_fault_case(service, relay, case):
    chunks = gzipped(case.chunks, whole=case.ending == "close")
    reply = Reply(chunks, case.status, case.headers | {"content-encoding": "gzip"}, case.ending)
    got = relay(reply, "hasty" if case.ending == "stall" else "openai", path=PATHS[case.dialect])
    assert service.record(got)["outcome"] == case.outcome
    assert_whole_or_failed(got, b"".join(case.chunks), case.outcome)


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
def test_a_cut(relay, mode, framing, ending, outcome):
    got = relay(Reply([WORD, WORD[:30]], framing=framing, ending=ending))
    assert_fails(got, outcome, mode, after=WORD)
    assert got.broke


def test_a_stall(relay, mode):
    got = relay(Reply([WORD + WORD[:30]], ending="stall"), "hasty")
    assert_fails(got, "timeout", mode, after=WORD)


@pytest.mark.parametrize("ping", [b": ping\n\n", b"event: ping\ndata: {}\n\n", b"\n"])
def test_pings_are_not_progress(service, relay, mode, ping):
    got = relay(Reply(itertools.chain([WORD], itertools.repeat(ping)), pause=0.02), "stuck")
    assert service.record(got)["error_type"] == "progress_timeout"
    got.body = got.body.replace(PADDING, b"")  # which `hold` sends in their place
    pings = got.body[len(WORD) : got.body.rfind(b"data:")].count(ping)
    assert_fails(got, "timeout", mode, after=WORD + ping * pings)


def test_content_renews_the_progress_deadline(ask, up):
    chunks = [*[WORD, b": ping\n\n"] * 20, STOP]
    up.script(Reply(chunks, pause=0.05))
    got = ask("moving")
    assert (got.body, got.broke) == (b"".join(chunks), False)


@pytest.mark.parametrize("ending", ["close", "reset", "stall"])
def test_a_last_word_stands_whatever_the_connection_does(service, ask, up, ending):
    up.script(Reply([WHOLE[:-5]], ending=ending))
    got = ask("hasty" if ending == "stall" else "openai")
    assert (got.status, got.body, got.broke) == (200, WORD + STOP, False)
    assert service.record(got)["outcome"] == "completed"


def test_a_compressed_reply_is_inflated(relay, up, mode):
    headers = SSE | {"content-encoding": "gzip"}
    got = relay(Reply([gzip.compress(WHOLE)], headers=headers, framing="length"))
    assert (got.body, got.broke) == (WHOLE, False)
    assert "content-encoding" not in got.headers
    assert up.requests[0].headers["accept-encoding"] == "identity"
    cut = Reply(gzipped([WORD, WORD[:20]], whole=False), headers=headers, ending="reset")
    assert_fails(relay(cut), "error", mode, after=WORD)
    assert_fails(relay(Reply([WHOLE], headers=headers)), "invalid", mode, after=b"")


def test_an_unknown_encoding_passes_and_is_not_retried(relay, up):
    got = relay(Reply([b"\x01\x02"], headers=SSE | {"content-encoding": "novel"}), "again")
    assert (got.body, got.broke, got.headers["content-encoding"]) == (b"\x01\x02", False, "novel")
    assert len(up.requests) == 1


@pytest.mark.parametrize(
    ("body", "stream", "status"),
    [
        (DOCUMENT[:-9], False, 502),
        (b'{"error": {"type": "invalid_request_error"}}', True, 400),
        (b'{"error": {"code": "insufficient_quota"}}', False, 429),
    ],
)
def test_an_error_in_place_of_a_200_invites_no_retry(relay, body, stream, status):
    got = relay(Reply([body], headers=JSON, framing="length"), stream=stream)
    assert (got.status, got.broke, got.headers["x-should-retry"]) == (status, False, "false")
    assert_names(got.json(), "error" if status < 500 else "transport_closed", got)


def test_an_unstreamed_reply_that_is_reset_is_left_for_the_sdk_to_retry(relay):
    got = relay(Reply([DOCUMENT[:9]], headers=JSON, ending="reset"), stream=False)
    assert got.status == 502 and "x-should-retry" not in got.headers


def test_a_stream_that_guard_never_committed_fails_as_a_stream(ask, up):
    up.script(Reply(headers=SSE | {"x-request-id": "r1"}))
    got = ask("again")
    assert before_the_error(got, "transport_closed") == b""
    assert (got.headers["x-request-id"], got.headers["x-lastword-attempts"]) == ("r1", "2")


def test_googles_js_sdk_gets_bare_json_and_a_clean_end(ask, up):
    first = b"data: " + candidate("a") + b"\r\n\r\n"
    up.script(Reply([first]))
    got = ask(path=PATHS["gemini"], headers=GOOGLES_JS_SDK)
    before, _, bare = got.body.rpartition(b"\n")
    assert (got.status, got.broke) == (200, False)
    assert_names(json.loads(bare), "transport_closed", got)
    assert (before, json.loads(bare)["error"]["code"]) == (first + b"data: " + bare + b"\n", 502)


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
