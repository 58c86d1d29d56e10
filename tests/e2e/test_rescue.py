"""What waits and what does not, over real sockets and in real time."""

import json
import re
import signal
import threading
import time
from contextlib import ExitStack

import httpx
import openai
import pytest

from tests.e2e.conftest import CHAT
from tests.e2e.delivery import DOCUMENT, GARBAGE, PADDING, before_the_error, tables
from tests.e2e.retrying import failure
from tests.rescue.reading import Read
from tests.rescue.streams import FORMS, Answer, chat, messages, ollama, responses, sse
from tests.support.service import PATIENCE, Service, eventually
from tests.support.upstream import Reply, wait_until

TEXT = Answer("A", words=("One", " two", " three"))
CALL = Answer("A", words=("Let", " me"), calls=1)
OVERLOADED = sse([{"error": {"type": "server_error", "message": "Overloaded"}}])


@pytest.fixture(scope="module")
def service(provider):
    config = "retry_backoff = 0.001\n" + tables(
        provider.url,
        brief="keep_back_timeout = 0.5",
        sleepy="keep_back_timeout = 1; idle_timeout = 1.5",
        stalls="idle_timeout = 0.5",
        small="max_hold_bytes = 3000",
        once="retries = 0",
        backed='retries = 0; fallbacks = ["stalls"]',
        going_on='continuation = "plain"',
    )
    with Service("--mode", "rescue", upstream=provider.url, config=config) as service:
        yield service


@pytest.fixture
def listen(service, up):
    """Gives the chunks of a reply as they come."""

    def listen(form="chat", upstream="openai", timeout=PATIENCE, **asked):
        url, asked = f"{service.url}/{upstream}{FORMS[form].path}", FORMS[form].request(**asked)
        with httpx.stream("POST", url, json=asked, timeout=timeout) as reply:
            yield from reply.iter_raw()

    return listen


@pytest.fixture
def ask(service, send, up):
    def ask(form="chat", upstream="openai", **asked):
        url = f"{service.url}/{upstream}{FORMS[form].path}"
        got = send("POST", url, json=FORMS[form].request(**asked))
        return got, service.record(got)

    return ask


def until(chunks, word):
    body = b""
    while word not in body:
        body += next(chunks)
    return body.replace(PADDING, b"")


def rest_of(chunks):
    return b"".join(chunks).replace(PADDING, b"")


@pytest.mark.parametrize("asked", [{}, {"repeatable": True}])
def test_with_no_tools_each_word_goes_out_as_it_comes(listen, up, asked):
    events, gates = chat(TEXT), [threading.Event(), threading.Event()]
    up.script(Reply([*events[:2], gates[0], events[2], gates[1], *events[3:]]))
    chunks = listen(**asked)
    assert next(chunks) == b"".join(events[:2])
    gates[0].set()
    assert next(chunks) == events[2]
    gates[1].set()
    assert rest_of(chunks) == b"".join(events[3:])


def test_unsigned_reasoning_is_live_with_tools_too(listen, up):
    events, gate = chat(Answer("A", ("Hm",), calls=1)), threading.Event()
    up.script(Reply([*events[:2], gate, *events[2:]]))
    assert next(chunks := listen(tools=True)) == b"".join(events[:2])
    gate.set()
    assert rest_of(chunks) == b"".join(events[2:])


def test_an_opening_goes_out_by_itself_if_no_call_follows(listen, up):
    events, gate = chat(TEXT), threading.Event()
    up.script(Reply([*events[:2], gate, *events[2:]]))
    began, chunks = time.monotonic(), listen(tools=True)
    assert until(chunks, b"One") == b"".join(events[:2])
    assert time.monotonic() - began >= 2
    gate.set()
    assert rest_of(chunks) == b"".join(events[2:])


def test_a_long_opening_does_not_wait(listen, up):
    events, gate = chat(Answer("A", words=("x" * 400, "y"))), threading.Event()
    up.script(Reply([*events[:3], gate, *events[3:]]))
    assert next(chunks := listen(tools=True)) == b"".join(events[:3])  # and no padding came first
    gate.set()
    assert rest_of(chunks) == b"".join(events[3:])


def test_a_slow_call_is_padded_for_a_hasty_client_and_is_still_rescued(listen, up):
    events, again = chat(CALL), chat(Answer("B", words=("Now",), calls=1))
    up.script(Reply([*events[:4], *[events[4]] * 12], pause=0.3, ending="reset"), Reply(again))
    body = b"".join(listen(tools=True, timeout=4))
    assert body.startswith(PADDING) and body.replace(PADDING, b"") == b"".join(again)


def test_a_chunk_that_is_kept_back_after_a_silence_is_padded_at_once(service, up):
    events, gates = chat(CALL), [threading.Event(), threading.Event()]
    up.script(Reply([*events[:4], gates[0], events[4], gates[1], *events[5:]]))
    url, asked = f"{service.url}/openai{CHAT}", FORMS["chat"].request(tools=True)
    with httpx.stream("POST", url, json=asked, headers={"x-stainless-read-timeout": "2"}) as reply:
        assert next(chunks := reply.iter_raw()) == PADDING
        time.sleep(1.1)  # the timer finds that nothing has come, and would next look in a second
        gates[0].set()
        eventually(lambda: up.requests[0].written > len(b"".join(events[:4])))
        service.catch_up()
        gates[1].set()
        assert next(chunks).startswith(PADDING)


def test_a_slow_replay_is_padded(listen, up):
    gate = threading.Event()
    up.script(Reply(chat(TEXT)[:3]), Reply(chat(TEXT), head_gate=gate))
    until(chunks := listen(repeatable=True), b"two")
    assert next(chunks) == PADDING
    gate.set()
    assert b"three" in rest_of(chunks)


def test_a_slow_replay_is_padded_after_an_error_line_too(listen, up, service):
    events, gate = ollama(TEXT), threading.Event()
    first = service.one_by_one([*events[:2], b'{"error": "unexpected EOF"}\n'])
    up.script(Reply(first), Reply(events, head_gate=gate))
    until(chunks := listen("ollama", repeatable=True), b"two")
    assert next(chunks) == b" "
    gate.set()
    assert b"three" in rest_of(chunks)


def test_the_record_is_of_the_whole_reply_though_the_client_leaves_at_done(up, service):
    up.script(Reply(chat(TEXT)[:3]), Reply(chat(Answer("B", words=(TEXT.text,))), ending="stall"))
    asked = FORMS["chat"].request(repeatable=True)
    with httpx.stream("POST", f"{service.url}/openai{CHAT}", json=asked) as reply:
        body = until(reply.iter_raw(), b"[DONE]")
    record = service.record(reply)
    assert (record["outcome"], record["event_count"]) == ("completed", body.count(b"data: "))


def test_nothing_is_kept_back_for_longer_than_the_limit(listen, up, service):
    events, gate = chat(CALL), threading.Event()
    up.script(Reply([*events[:5], gate], ending="reset"))
    chunks = listen(upstream="brief", tools=True)
    assert until(chunks, b"city") == b"".join(events[:5])
    gate.set()
    stream = until(chunks, b"(stream ").partition(b"(stream ")[2].partition(b")")[0]
    record = service.record(stream.decode())
    assert (record["not_retried"], len(record["attempts"])) == ("kept_too_long", 1)


def test_a_replay_that_cannot_catch_up_in_time_is_given_up(ask, up):
    up.script(Reply(chat(TEXT)[:3]), Reply(chat(TEXT)[:2], ending="stall"))
    got, record = ask(upstream="brief", repeatable=True)
    assert before_the_error(got, "transport_closed").startswith(b"".join(chat(TEXT)[:3]))
    assert (record["not_retried"], len(up.requests)) == ("kept_too_long", 2)


def test_reasoning_that_cannot_is_shown_again(ask, up):
    events = chat(Answer("A", tuple("abcdef"), words=("So",)))
    up.script(Reply(events[:7]), Reply(events, pause=0.2))
    read = Read(CHAT, FORMS["chat"].request(), ask(upstream="brief")[0].body)
    assert (read.thought, read.text) == ("abcdef\n\nabcdef", "So")


def test_opening_events_that_come_late_are_not_kept_for_longer_either(listen, up):
    up.script(Reply(messages(TEXT)[:1], ending="stall", pause=0.2))
    assert until(listen("messages", "brief"), b"message_start") == messages(TEXT)[0]


def test_a_stall_after_prompt_opening_events_is_retried_as_in_guard(ask, up):
    thinking = messages(Answer("A", ("Hm",)))[:3]
    up.script(Reply([b"".join(thinking)], ending="stall"), Reply(messages(TEXT)))
    assert ask("messages", "sleepy")[0].body.replace(PADDING, b"") == b"".join(messages(TEXT))


@pytest.mark.parametrize(
    "second",
    [[*OVERLOADED, *chat(Answer("B"))[1:]], [DOCUMENT], [GARBAGE, *chat(Answer("B"))[1:]]],
)
def test_an_attempt_that_fails_in_what_is_skipped_is_not_joined(ask, up, service, second):
    up.script(
        Reply(chat(Answer("A", ("Hm",)))[:2]), Reply(service.one_by_one(second)), Reply(chat(TEXT))
    )
    assert Read(CHAT, FORMS["chat"].request(), ask()[0].body).text == TEXT.text


@pytest.mark.parametrize("cut", [4, 5])
@pytest.mark.parametrize("asked", [{"background": True}, {"repeatable": True}])
def test_a_numbered_keepalive_keeps_the_sequence_whole(ask, up, asked, cut):
    events = [json.loads(event.partition(b"data: ")[2]) for event in responses(TEXT)]
    events.insert(4, {"type": "keepalive"})
    events = sse(event | {"sequence_number": at} for at, event in enumerate(events))
    up.script(Reply(events[:cut]), Reply(events[cut:] if "background" in asked else events))
    got, record = ask("responses", **asked)
    numbers = list(map(int, re.findall(rb'"sequence_number": ?(\d+)', got.body)))
    assert record["outcome"] == "completed" and numbers == list(range(len(numbers)))


def test_a_request_is_let_go_once_no_rescue_could_need_it(up):
    config = 'max_request_bytes = "2MiB"\nmax_request_total_bytes = "4MiB"\nqueue_timeout = 2'
    asked, events = (
        FORMS["chat"].request(user="x" * 1_500_000),
        chat(Answer("A", ("Hm",), words=("So",))),
    )
    with Service("--mode=rescue", upstream=up.url, config=config) as service, ExitStack() as open_:
        for _ in range(5):
            up.script(Reply([*events[:2], gate := threading.Event(), events[2]], ending="stall"))
            reply = open_.enter_context(
                httpx.stream("POST", f"{service.url}/openai{CHAT}", json=asked)
            )
            assert reply.status_code == 200
            gate.set()


def test_a_reply_that_breaks_in_its_first_read_is_joined_in_order(ask, up):
    first = b"".join(chat(TEXT)[:3])
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n"
    up.script(Reply([head % len(first) + first], framing="raw"), Reply(chat(TEXT)))
    asked = FORMS["chat"].request()
    assert Read(CHAT, asked, ask(repeatable=True)[0].body).text == TEXT.text


def test_what_is_too_large_to_keep_streams_on_whole(ask, up):
    events = chat(Answer("A", words=(" word",) * 50))
    up.script(Reply(events), Reply(events[:-4]))
    assert ask(upstream="small", repeatable=True)[0].body == b"".join(events)
    got, record = ask(upstream="small", repeatable=True)
    assert before_the_error(got, "transport_closed") == b"".join(events[:-4])
    assert record["not_retried"] == "too_large"


def test_a_call_goes_out_at_the_last_word_though_the_body_lingers(listen, up):
    up.script(Reply(chat(CALL)[:-2], ending="stall"))
    assert next(listen(tools=True)) == b"".join(chat(CALL)[:-2])


def test_a_continued_reply_is_a_word_behind(listen, up):
    events, gate = chat(Answer("A", words=("One", " tw", "o", " three"))), threading.Event()
    up.script(Reply([*events[:4], gate, *events[4:]]))
    assert next(chunks := listen(upstream="going_on")) == b"".join(events[:2])
    gate.set()
    assert rest_of(chunks) == b"".join(events[2:])


@pytest.mark.parametrize("ending", [[], OVERLOADED, [b"data: {oops\n\n"], [b"data: [DONE]\n\n"]])
@pytest.mark.parametrize("how", ["close", "reset", "stall"])
def test_the_sdk_hears_of_no_failure_that_is_mended(service, up, ending, how):
    second = Answer("B", words=("On", "e two th", "ree"))
    first = service.one_by_one([*chat(TEXT)[:3], *ending])
    up.script(Reply(first, ending=how), failure(503), Reply(chat(second)))
    client = openai.OpenAI(base_url=f"{service.url}/stalls/v1", api_key="k", max_retries=0)
    with client, client.chat.completions.stream(model="m", messages=[], seed=1) as stream:
        assert {event.chunk.id for event in stream if event.type == "chunk"} == {"reply_A_0"}
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", "One two three")


def test_a_replay_that_differs_ends_as_guard_would_with_the_first_failure(ask, up, service):
    first = [*chat(TEXT)[:3], *OVERLOADED]
    other = Reply(chat(Answer("B", words=("One", " too")))[:3], ending="stall")
    up.script(Reply(service.one_by_one(first)), other)
    got, record = ask(repeatable=True)
    assert before_the_error(got, "error") == b"".join(first)
    assert up.requests[1].peer_closed.wait(PATIENCE)
    assert (record["outcome"], record["not_retried"]) == ("error", "diverged")
    assert [attempt["kind"] for attempt in record["attempts"]] == ["provider_error", "dropped"]


@pytest.mark.parametrize(
    ("form", "events", "asked", "upstream", "why"),
    [
        ("chat", chat(TEXT)[:3], {}, "openai", "text_shown"),
        ("chat", chat(TEXT)[:3], {"repeatable": True}, "once", "no_retries"),
        (
            "chat",
            chat(TEXT)[:3],
            {"response_format": {"type": "json_object"}},
            "going_on",
            "text_shown",
        ),
        (
            "messages",
            messages(Answer("A", ("Hm",), words=("So",)))[:9],
            {"seed": 1},
            "openai",
            "bound",
        ),
        (
            "messages",
            messages(CALL)[:9],
            {"mcp_servers": [{}], "tools": True},
            "openai",
            "has_effects",
        ),
    ],
)
def test_with_no_proof_nothing_is_asked_twice(ask, up, form, events, asked, upstream, why):
    up.script(Reply(events))
    got, record = ask(form, upstream, **asked)
    assert before_the_error(got, "transport_closed") == b"".join(events)
    assert (record["not_retried"], len(up.requests)) == (why, 1)


def test_a_cut_call_falls_back(ask, up):
    again = chat(Answer("B", calls=1))
    up.script(Reply(chat(CALL)[:5]), Reply(again))
    got, record = ask(upstream="backed", tools=True)
    assert (got.body, record["attempts"][1]["rescue"]) == (b"".join(again), "fallback")


def test_a_shutdown_in_a_replay_ends_in_the_first_failure(up, send):
    up.script(Reply(chat(TEXT)[:3]), Reply(chat(TEXT)[:2], ending="stall"))
    with Service("--mode", "rescue", upstream=up.url, config="shutdown_grace = 0") as service:

        def stop():
            wait_until(lambda: len(up.requests) == 2 and up.requests[1].replied.is_set())
            service.process.send_signal(signal.SIGTERM)

        threading.Thread(target=stop).start()
        asked = json.dumps(FORMS["chat"].request(repeatable=True))
        got = send("POST", f"{service.url}/openai{CHAT}", content=asked)
    assert before_the_error(got, "transport_closed").replace(PADDING, b"") == b"".join(
        chat(TEXT)[:3]
    )


def test_a_client_that_leaves_in_a_replay_ends_it(listen, up):
    up.script(Reply(chat(TEXT)[:3]), Reply(chat(TEXT)[:2], ending="stall"))
    until(chunks := listen(repeatable=True), b"two")
    wait_until(lambda: len(up.requests) == 2)
    chunks.close()
    assert up.requests[1].peer_closed.wait(PATIENCE)
