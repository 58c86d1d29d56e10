"""Each case in `../shared/field`, through a guarding service, as its README says."""

import json
import time
from itertools import pairwise

import httpx
import pytest

from tests.e2e.conftest import PATHS, question
from tests.support.service import PATIENCE, Service
from tests.support.shared import SHARED
from tests.support.upstream import Reply

CASES = {path.stem: json.loads(path.read_bytes()) for path in sorted(SHARED.glob("field/*.json"))}
pytestmark = pytest.mark.skipif(not CASES, reason="../shared/field is absent")


@pytest.fixture(scope="module")
def guard(provider):
    """It has an upstream for each case that has settings."""
    config = 'mode = "guard"\n'
    for name, case in CASES.items():
        if settings := case.get("settings"):
            config += f'[upstreams.{name}]\nbase_url = "{provider.url}"\n'
            config += "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    with Service(upstream=provider.url, config=config) as service:
        yield service


def reply_of(case, provider):
    def chunks():
        for chunk in case["chunks"]:
            if isinstance(chunk, str):
                yield chunk
            else:
                time.sleep(chunk["pause"])

    headers = {name: v.replace("{provider}", provider) for name, v in case["headers"].items()}
    framing = "raw" if case.get("raw") else "chunked"
    return Reply(chunks(), case["status"], headers, case["ending"], framing)


def post(url, body, headers):
    """The reply, its body up to any break, and the longest wait for a byte."""
    times, pieces = [time.monotonic()], []
    with httpx.stream("POST", url, json=body, headers=headers, timeout=PATIENCE) as reply:
        times.append(time.monotonic())
        try:
            for piece in reply.iter_bytes():
                times.append(time.monotonic())
                pieces.append(piece)
        except httpx.TransportError:
            pass
    return reply, b"".join(pieces), max(b - a for a, b in pairwise(times))


@pytest.mark.parametrize("name", CASES or ["absent"])
def test_a_case(guard, up, name):
    case, expect = CASES[name], CASES[name]["expect"]
    replies = [each for each in (case, case.get("then")) if each]
    up.script(*(reply_of(each, up.url) for each in replies))
    upstream = name if "settings" in case else "gemini" if "gemini" in case["dialect"] else "openai"
    url = httpx.URL(f"{guard.url}/{upstream}{case.get('path') or PATHS[case['dialect']]}")
    body = case.get("request") or question(stream=case.get("streamed", True))
    headers = case.get("request_headers", {})

    reply, content, silence = post(url, body, headers)
    if upload := reply.headers.get("x-goog-upload-url"):
        reply, content, silence = post(url.copy_with(raw_path=httpx.URL(upload).raw_path), {}, {})
    elif reply.has_redirect_location:
        reply, content, silence = post(url.join(reply.headers["location"]), body, headers)

    assert reply.status_code == expect.get("status", reply.status_code)
    assert "header" not in expect or expect["header"] in reply.headers
    assert "lacks" not in expect or expect["lacks"].encode() not in content
    assert silence <= expect.get("silence", PATIENCE)
    if expect["successful"]:
        sent = "".join(c for c in replies[-1]["chunks"][case.get("raw", 0) :] if isinstance(c, str))
        assert content.strip() == sent.strip().encode()
    if expect["outcome"] is None:
        return
    record = guard.record(reply)
    assert record["outcome"] == expect["outcome"]
    found = record["diagnostics"]
    warnings = [each["code"] for each in found if each["severity"] == "warning"]
    if isinstance(wanted := expect.get("warning"), str):
        assert wanted in warnings
    elif wanted is not None:
        assert bool(warnings) == wanted
