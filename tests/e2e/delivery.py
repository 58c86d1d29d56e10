"""Replies, settings and checks that the tests of the delivery modes share."""

import http.client
import json
import re
import zlib

import pytest

from tests.e2e.conftest import ANSWER, PATHS

WHOLE = b"".join(ANSWER)
SSE = {"content-type": "text/event-stream"}
GARBAGE = b'data: {"cho\n\n'
ARRAY = PATHS["gemini"].removesuffix("?alt=sse")
MESSAGE = {"index": 0, "message": {"content": "Hi"}, "finish_reason": "stop"}
DOCUMENT = json.dumps({"choices": [MESSAGE]}).encode()
PADDING = b": keep-alive\n\n"
HONEST = ("completed", "tool_use", "paused", "incomplete", "refusal")
GOOGLES_JS_SDK = {"x-goog-api-client": "google-genai-sdk/1.30.0 gl-node/v24.1.0"}
OUR_ENDING = re.compile(
    rb"(.*?)(?:event: error\n)?data: (\{[^\n]*Lastword[^\n]*\})\n\n"
    rb"(?:event: response.failed\ndata: ([^\n]*)\n\n)?",
    re.DOTALL,
)


def tables(url, **upstreams):
    return "".join(
        f'[upstreams.{name}]\nbase_url = "{url}"\n' + settings.replace("; ", "\n") + "\n"
        for name, settings in upstreams.items()
    )


def candidate(text, **fields):
    return json.dumps({"candidates": [{"content": {"parts": [{"text": text}]}, **fields}]}).encode()


def assert_names(error, outcome, got):
    message = error["error"]["message"]
    assert message.startswith(f"Lastword: {outcome}: ")
    assert got.headers["x-lastword-stream-id"] in message


def before_the_error(got, outcome):
    """Checks that a stream ends in our error, and gives what came before."""
    assert got.status == 200
    assert "connection" not in got.headers
    found = OUR_ENDING.fullmatch(got.body)
    assert_names(json.loads(found[2]), outcome, got)
    assert got.broke
    if found[3]:
        assert_names(json.loads(found[3])["response"], outcome, got)
    assert re.search(rb"(\A|\n\n|\r\n\r\n|\r\r)\Z", found[1]), "the error is inside an event"
    return found[1]


def assert_whole_or_failed(got, body, outcome):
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


def in_pieces(body):
    return [body[start : start + 1021] for start in range(0, len(body), 1021)]


def gzipped(chunks, *, whole):
    packer = zlib.compressobj(wbits=31)
    packed = [packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in chunks]
    return [*packed, packer.flush()] if whole else packed


def up_to_the_break(reply):
    with pytest.raises(http.client.IncompleteRead) as broken:
        reply.read()
    return broken.value.partial
