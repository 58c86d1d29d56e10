"""One JSON line for each reply, with nothing private in it."""

import json
import os
from datetime import datetime

import pytest

from tests.e2e.conftest import (
    ANSWER,
    CHAT,
    JSON,
    STOP,
    WORD,
    asking,
    chunk,
    event,
    question,
    reply_on,
    unique,
)
from tests.e2e.hosted import Client, calls, says
from tests.support.service import Service, eventually
from tests.support.upstream import Reply


def test_a_line_tells_the_request_and_its_verdict(service, ask, up):
    up.script(Reply(ANSWER, headers={"x-request-id": "req_1"}))
    got = ask(path=f"{CHAT}?a=b", headers={"x-lastword-caller": "billing"})
    record = service.record(got)
    expected = {
        "id": got.headers["x-lastword-stream-id"],
        "source": "relay",
        "upstream": "openai",
        "caller": "billing",
        "method": "POST",
        "mode": "observe",
        "dialect": "openai-chat",
        "model": "m",
        "streamed": True,
        "status": 200,
        "outcome": "completed",
        "error_type": None,
        "rescued": False,
        "fault": "none",
        "request_id": "req_1",
        "successful": True,
        "protocol_complete": True,
        "stop_reason": "stop",
        "finish_cause": "iterator_end",
        "diagnostics": [],
    }
    assert {key: record[key] for key in expected} == expected
    assert record["path"].endswith(CHAT) and datetime.fromisoformat(record["time"]).tzinfo
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["completed"]


def private_replies(secret):
    call = {"index": 0, "id": "c", "function": {"name": "f", "arguments": f'{{"{secret}'}}
    broken_call = event({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]})
    return [
        Reply([chunk(secret), STOP]),
        Reply([chunk(secret)], ending="reset"),
        Reply([f"data: {secret}\n\n", f"{secret}\n\n", event({"choices": secret}), STOP]),
        Reply([broken_call, chunk(finish="tool_calls")]),
        Reply([json.dumps({"error": {"message": f"Bad key {secret}"}})], 401, JSON),
        Reply([event({"error": f"Could not answer {secret}"})]),
        Reply([f"{secret}\r\n\r\n"], framing="raw", ending="reset"),
    ]


def test_each_reply_has_one_line_and_no_key_query_or_content(service, send, ask, up):
    secret, caller = unique(), unique()
    up.script(*private_replies(secret))
    headers = {"authorization": f"Bearer {secret}", "x-api-key": secret, "cookie": secret}
    headers["x-lastword-caller"] = caller
    request = {"path": f"{CHAT}?key={secret}", "headers": headers, "messages": [secret]}
    replies = [ask(**request) for _ in private_replies(secret)]
    ours = [ask(upstream, **request) for upstream in ("closed", "typo")]
    assert not any(secret.encode() in reply.body for reply in ours)
    ids = [service.record(reply)["id"] for reply in replies + ours]
    assert [record["id"] for record in service.records() if record["caller"] == caller] == ids
    metrics = send("GET", f"{service.url}/metrics").body.decode()
    assert [
        line for line in (service.stdout + service.stderr + metrics).splitlines() if secret in line
    ] == []


@pytest.mark.parametrize(
    "text",
    ['"}, {"outcome": "forged', "\\n\\", "a\u2028b\x85c", "%s{0}<b>", "é" * 500],
    ids=["quotes", "escapes", "separators", "formats", "long"],
)
def test_a_clients_text_stays_text(service, up, text):
    up.script(Reply(ANSWER))
    header = f"x-lastword-caller: {text}".encode().decode("latin-1")
    model = f"{text[:20]}\n\x1b[0m"
    with asking(service, model=model, headers=[header]) as sock, reply_on(sock) as reply:
        reply.read()
    record = service.record(reply.headers["x-lastword-stream-id"])
    assert (record["caller"], record["model"]) == (text.encode()[:128].decode(), model)
    assert record in [json.loads(line) for line in service.stdout.splitlines()]


def test_a_header_that_is_not_utf8_is_still_logged(service, up):
    up.script(Reply(ANSWER, headers={"x-request-id": "\xff"}))
    with asking(service, headers=["x-lastword-caller: \xff"]) as sock, reply_on(sock) as reply:
        reply.read()
    assert service.record(reply.headers["x-lastword-stream-id"])["outcome"] == "completed"


def test_a_line_holds_at_most_ten_diagnostics(service, ask, up):
    up.script(Reply([WORD, *[b"data: {oops\n\n"] * 30, STOP]))
    record = service.record(ask())
    assert (len(record["diagnostics"]), record["dropped_diagnostics"]) == (10, 20)


@pytest.mark.slow
def test_a_stalled_reader_does_not_stall_the_relay_and_loses_nothing(send, up):
    up.script(Reply(ANSWER))
    service = Service(upstream=up.url)
    os.mkfifo(service.folder / "out")
    reader = os.open(service.folder / "out", os.O_RDONLY | os.O_NONBLOCK)
    with os.fdopen(reader, "rb", buffering=0) as pipe, service:
        replies = [send("POST", f"{service.url}/openai{CHAT}", json=question()) for _ in range(300)]
        eventually(lambda: service.total("outcomes_total", outcome="completed") == 300)
        log = bytearray()
        eventually(lambda: log.extend(pipe.read(1 << 20) or b"") or log.count(b"\n") == 300)
    assert len(log) > 2 * 65_536  # or the pipe was never full
    ids = [reply.headers["x-lastword-stream-id"] for reply in replies]
    assert [json.loads(line)["id"] for line in log.splitlines()] == ids


NOISY = """
import os

print("at import")


def noisy(label: str) -> str:
    print("in the tool")
    os.system("echo in its child")
    return "done"
"""


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_what_users_code_prints_stays_out_of_the_log(up, workers):
    up.script(calls("noisy"), says("Done."))
    config = f"""
    upstreams.local.base_url = "{up.url}"
    agents.default = {{ model = "local/m", tools = ["tools.py:noisy"] }}
    """
    service = Service("--workers", workers, upstream=up.url, config=config)
    (service.folder / "tools.py").write_text(NOISY)
    with service, Client(service) as client:
        client.turn(unique(), message="Go.")
        eventually(lambda: len(service.records()) == 2)
        assert {"at import", "in the tool", "in its child"} <= set(service.stderr.splitlines())
