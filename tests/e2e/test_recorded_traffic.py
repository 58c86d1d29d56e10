"""Recorded and faulty replies arrive byte for byte, and are counted under their outcomes."""

import json
import re
import time
from collections import Counter

import pytest

from lastword_auditor.wire import SUCCESSES
from tests.e2e.conftest import PATHS, question
from tests.e2e.delivery import gzipped, in_pieces
from tests.support import shared
from tests.support.service import Service
from tests.support.upstream import Reply

pytestmark = pytest.mark.slow

COUNTED = re.compile(r'^lastword_outcomes_total\{.*?outcome="(\w+)".*\} ([1-9]\S*)$', re.MULTILINE)
TOOLS = [{"type": "function", "function": {"name": "refund"}}]
ASKED = question(tools=TOOLS)
GUESSES = {"repetition", "leaked_tool_call"}


@pytest.fixture(scope="module")
def service(provider):
    config = 'mode = "observe"\nallow_hold = true\n'
    config += f'[upstreams.hasty]\nbase_url = "{provider.url}"\nidle_timeout = 1\n'
    config += "trailing_timeout = 1\n"
    for case in (param.values[0] for param in shared.cases()):
        if case and case.settings:
            config += f'[upstreams.{case.name}]\nbase_url = "{provider.url}"\n'
            config += "".join(f"{key} = {json.dumps(v)}\n" for key, v in case.settings.items())
    with Service(upstream=provider.url, config=config) as service:
        yield service


@pytest.fixture
def arrives_whole(plain, up, send):
    def arrives_whole(reply, method, path, asked):
        up.script(reply)
        got = send(method, f"{plain.url}/openai{path}", json=asked)
        assert (got.status, got.body, got.broke) == (reply.status, b"".join(reply.chunks), False)
        assert plain.record(got)["mode"] == "guard"

    return arrives_whole


def successes(cases):
    return [c for c in cases if c.values[0] is None or c.values[0].outcome in SUCCESSES]


@pytest.mark.parametrize("case", successes(shared.corpus()))
def test_by_default_a_good_stream_arrives_byte_for_byte(arrives_whole, case):
    asked = shared.implied_request(case.dialect, case.body, PATHS[case.dialect], ASKED)
    arrives_whole(Reply(in_pieces(case.body)), *asked)


@pytest.mark.parametrize("case", successes(shared.exchanges()))
def test_by_default_a_good_reply_of_a_further_endpoint_does(arrives_whole, case):
    reply = Reply(in_pieces(case.body), case.status, {"content-type": case.content_type})
    arrives_whole(reply, "POST", case.path, case.request)


@pytest.mark.parametrize("case", shared.captures())
def test_by_default_a_capture_does(arrives_whole, case):
    arrives_whole(Reply(in_pieces(case.body)), "POST", PATHS[case.dialect], ASKED)


def outcomes(service, send):
    totals = Counter()
    for outcome, count in COUNTED.findall(send("GET", f"{service.url}/metrics").body.decode()):
        totals[outcome] += float(count)
    return totals


@pytest.fixture
def replay(service, up, send):
    def replay(reply, path, outcome, *, dialect=None, **fields):
        before = outcomes(service, send)
        up.script(reply)
        upstream = "hasty" if reply.ending == "stall" else "openai"
        asked = question(tools=TOOLS, **fields)
        method, path, asked = shared.implied_request(dialect, b"".join(reply.chunks), path, asked)
        got = send(method, f"{service.url}/{upstream}{path}", json=asked)
        assert (got.status, got.body) == (reply.status, b"".join(reply.chunks))
        record = service.record(got)
        assert record["outcome"] == outcome
        assert outcomes(service, send) - before == {outcome: 1}
        return got, record

    return replay


@pytest.mark.parametrize("case", shared.corpus())
def test_a_recorded_stream(replay, case):
    reply = Reply(in_pieces(case.body))
    got, record = replay(reply, PATHS[case.dialect], case.outcome, dialect=case.dialect)
    assert not got.broke
    assert record["dialect"] == case.dialect
    assert not GUESSES & {found["code"] for found in record["diagnostics"]}


@pytest.mark.parametrize("case", shared.exchanges())
def test_a_reply_of_a_further_endpoint(service, up, send, case):
    url, headers = f"{service.url}/openai{case.path}", {"content-type": case.content_type}
    for mode in ("observe", "guard", "hold"):
        before = outcomes(service, send)
        up.script(Reply(in_pieces(case.body), case.status, headers))
        got = send("POST", url, json=case.request, headers={"x-lastword-mode": mode})
        assert (got.status, got.body, got.broke) == (case.status, case.body, False)
        record = service.record(got)
        assert (record["dialect"], record["streamed"]) == (case.dialect, case.streamed)
        assert record["outcome"] == case.outcome
        assert {found["code"] for found in record["diagnostics"]} <= {"empty_answer"}
        assert outcomes(service, send) - before == {case.outcome: 1}
    if case.status == 200:
        assert record["model"]


@pytest.mark.parametrize("case", shared.captures())
def test_a_capture_raises_no_false_alarm(replay, case):
    outcome, fields = "tool_use" if "tool" in case.name else "completed", {}
    if "token-limit" in case.name:  # llama.cpp's Responses endpoint says `completed` there too
        outcome, fields = "incomplete", {"max_output_tokens": 4}
    got, record = replay(Reply(in_pieces(case.body)), PATHS[case.dialect], outcome, **fields)
    assert not got.broke
    assert [found for found in record["diagnostics"] if found["severity"] == "error"] == []


@pytest.mark.parametrize("case", shared.faults())
def test_a_fault_case(replay, case):
    chunks, headers, path = case.chunks, case.headers, PATHS[case.dialect]
    if case.gzip:
        chunks = gzipped(chunks, whole=case.ending == "close")
        headers = headers | {"content-encoding": "gzip"}
    if "json-array" in case.name:
        path = path.removesuffix("?alt=sse")
    reply = Reply(chunks, case.status, headers, case.ending)
    got, record = replay(reply, path, case.outcome, stream="unstreamed" not in case.name)
    assert record["successful"] == case.successful
    if case.ending == "close":
        assert not got.broke
    elif not case.successful:
        assert got.broke


def paced(chunks):
    for chunk in chunks:
        if isinstance(chunk, bytes):
            yield chunk
        else:
            time.sleep(chunk)


@pytest.mark.parametrize("case", shared.cases())
def test_a_case_from_the_field(service, up, send, case):
    url = f"{service.url}/{case.name if case.settings else 'openai'}{PATHS[case.dialect]}"
    asked = question(stream=case.streamed, tools=TOOLS)
    for mode in [case.settings["mode"]] if case.settings else ["observe", "guard"]:
        up.script(Reply(paced(case.chunks), case.status, case.headers, case.ending))
        got = send("POST", url, json=asked, headers={"x-lastword-mode": mode})
        record = service.record(got)
        assert record["outcome"] == case.expect["outcome"]
        assert record["successful"] == case.expect["successful"]
        if warning := case.expect.get("warning"):
            assert (warning, "warning") in {
                (d["code"], d["severity"]) for d in record["diagnostics"]
            }
        if mode == "guard":
            is_answer = record["successful"] or record["outcome"] == "incomplete"
            assert (got.status == 200 and not got.broke) == is_answer
        if not case.settings and (mode == "observe" or record["successful"]):
            assert got.body == b"".join(case.chunks)
