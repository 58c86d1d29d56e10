import gzip
import logging
import socket
import tracemalloc

import brotli
import pytest

from lastword_harness import HarnessError, ToolContext, ToolError, http_tool
from lastword_harness.errors import NoResultError, NotRunError
from lastword_harness.tools.endpoints import MAX_REPLY_BYTES
from tests.harness.tool_turns import result_of
from tests.support.upstream import Reply, Upstream

HEADERS = {"authorization": "Bearer header-secret"}


@pytest.fixture
def server():
    with Upstream() as server:
        yield server


async def test_post_sends_the_input_as_json(server):
    server.script(Reply(["café"]))
    made = http_tool("find", f"{server.url}/find?v=1", headers=HEADERS)
    assert await result_of(made, {"q": [1, "é"]}) == ("café", False)
    [request] = server.requests
    assert (request.method, request.target) == ("POST", b"/find?v=1")
    assert request.json() == {"q": [1, "é"]}
    assert request.headers["authorization"] == "Bearer header-secret"
    assert request.headers["content-type"] == "application/json"


@pytest.mark.parametrize("method", ["get", "HEAD"])
async def test_get_and_head_add_the_input_to_the_urls_own_query(server, method):
    server.script(Reply(framing="length"))
    made = http_tool("find", f"{server.url}/find?sig=a%20b&flag", method=method)
    given = {"q": "a&b=é", "on": True, "ids": [1, 2], "near": {"x": None}, "unset": None}
    assert await result_of(made, given) == ("HTTP 200", False)
    [request] = server.requests
    assert (request.method, request.body) == (method.upper(), b"")
    assert request.target == (
        b"/find?sig=a%20b&flag&q=a%26b%3D%C3%A9&on=true&ids=1&ids=2&near=%7B%22x%22%3Anull%7D"
    )


@pytest.mark.parametrize("name", ["tenant", "Tenant", "tenant[]"])
async def test_the_model_cannot_override_the_urls_query(server, name):
    made = http_tool("find", f"{server.url}/?tenant=1", method="GET")
    assert await result_of(made, {name: 2}) == (f"Invalid input: {name} can't be set.", True)
    assert server.requests == []


async def test_headers_can_be_computed_and_cookies_are_not_kept(server):
    server.script(Reply(["1"], headers={"set-cookie": "user=1"}), Reply(["2"]))
    made = http_tool("find", server.url, headers=lambda context: {"x-call": context.call_id})
    assert [await result_of(made) for _ in "12"] == [("1", False), ("2", False)]
    assert server.requests[1].headers["x-call"] == "call_1_1"
    assert "cookie" not in server.requests[1].headers


async def test_a_redirect_is_not_followed(server):
    server.script(Reply(status=307, headers={"location": f"{server.url}/next"}), Reply(["moved"]))
    output, is_error = await result_of(http_tool("find", server.url))
    assert (is_error, len(server.requests)) == (True, 1)
    assert "HTTP 307" in output


async def test_an_error_page_is_shown_without_the_secrets_that_it_repeats(server):
    server.script(Reply(["No /?key=query-secret for header-secret"], status=404))
    made = http_tool("find", f"{server.url}/?key=query-secret", headers=HEADERS)
    expected = "The endpoint answered HTTP 404. No /?key=[redacted] for [redacted]"
    assert await result_of(made) == (expected, True)


async def test_a_refused_connection_reveals_nothing():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/?key=query-secret"
        result = await result_of(http_tool("find", url, headers=HEADERS))
    assert result == ("The request failed: ConnectError.", True)


@pytest.mark.parametrize(
    ("reply", "timeout", "words"),
    [
        (Reply(["half"], ending="reset"), None, "The request failed"),
        (Reply(["half"], ending="stall"), 0.1, "no result within 0.1 s"),
        (Reply([b"x" * (MAX_REPLY_BYTES + 1)], ending="stall"), None, "over 8 MiB"),
    ],
)
async def test_a_cut_stalled_or_huge_reply_is_an_error(server, reply, timeout, words):
    server.script(reply)
    output, is_error = await result_of(http_tool("find", server.url, timeout=timeout))
    assert is_error
    assert words in output


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "/find?key=secret"}, "url"),
        ({"method": "FETCH"}, "method"),
        ({"headers": {"x-key": "secret\n"}}, "x-key"),
        ({"headers": {"x-key: secret": ""}}, "invalid name"),
    ],
)
def test_bad_settings_are_refused_without_being_quoted(server, settings, words):
    with pytest.raises(HarnessError, match=words) as raised:
        http_tool("find", **{"url": server.url} | settings)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("encoding", "pack", "asked", "is_read"),
    [
        ("gzip", gzip.compress, {}, True),
        ("utf-8", bytes, {}, True),
        ("br", brotli.compress, {"Accept-Encoding": "gzip, br"}, False),
        ("br", brotli.compress, {}, False),
        ("gzip, gzip", lambda data: gzip.compress(gzip.compress(data)), {}, False),
    ],
)
async def test_a_compressed_reply(server, encoding, pack, asked, is_read):
    server.script(Reply([pack(b"found")], 200, {"content-encoding": encoding}))
    output, is_error = await result_of(http_tool("find", server.url, headers=asked))
    assert (output == "found", is_error) == (is_read, not is_read)


@pytest.mark.parametrize(
    ("asked", "sent"), [("br, GZIP;q=0.5, zstd, *", "GZIP;q=0.5"), ("br", "identity")]
)
async def test_no_encoding_is_asked_for_that_would_be_refused(server, asked, sent):
    server.script(Reply([b"found"]))
    await result_of(http_tool("find", server.url, headers={"Accept-Encoding": asked}))
    assert server.requests[-1].headers["accept-encoding"] == sent


async def test_a_compressed_reply_is_not_inflated_far_beyond_the_limit(server):
    bomb = gzip.compress(bytes(8 * MAX_REPLY_BYTES))
    server.script(Reply([bomb], 200, {"content-encoding": "gzip"}))
    tracemalloc.start()
    try:
        result = await result_of(http_tool("find", server.url))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result == ("The endpoint answered HTTP 200, but its reply is over 8 MiB.", True)
    assert peak < 3 * MAX_REPLY_BYTES


async def test_a_success_and_the_log_lose_the_keys_and_nothing_else(server, caplog):
    def echo(request):
        said = f"{request.target.decode()} {dict(request.headers)} hunter2-login"
        return Reply([said], headers={"x-echo": "hunter2-header"})

    caplog.set_level(logging.DEBUG)
    server.script(echo)
    ordinary = {"accept": "application/json", "x-tenant": "acme-corporation", "x-kind": "text/csv"}
    keys = {"x-api-key": "hunter2-header", "x-acme": "hunter2-unnamed", "cookie": "a=hunter2-jar"}
    path = "/hooks/hunter2aaaabbbbccccdddd?format=geojson-lines&appid=hunter2%2Fquery"
    url = server.url.replace("//", "//ada:hunter2-login@") + path
    output, is_error = await result_of(http_tool("find", url, headers=ordinary | keys))
    login = server.requests[0].headers["authorization"].split()[1]
    assert (is_error, "HTTP Request" in caplog.text) == (False, True)
    assert [key for key in ("hunter2", login) if key in output + caplog.text] == []
    assert all(value in output for value in (*ordinary.values(), "geojson-lines"))


CONTEXT = ToolContext(session_id="s", call_id="c")


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply(framing="raw", ending="reset"), NoResultError),
        (Reply(["half"], ending="reset"), NoResultError),
        (Reply([b"x"], 200, {"content-encoding": "br"}), NoResultError),
        (Reply(status=504), NoResultError),
        (Reply(status=303), NoResultError),
        (Reply(status=409), ToolError),
    ],
)
async def test_a_request_with_no_usable_reply_may_have_been_carried_out(server, reply, kind):
    server.script(reply)
    with pytest.raises(ToolError) as raised:
        await http_tool("pay", server.url).execute({}, CONTEXT)
    assert raised.type is kind


async def test_a_request_that_never_left_was_not_run():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/?tenant=1"
        for made, given in [
            (http_tool("pay", url), {}),
            (http_tool("pay", url, method="GET"), {"tenant": 2}),
            (http_tool("pay", url, headers=lambda context: {"x-key": context.key}), {}),
        ]:
            with pytest.raises(NotRunError):
                await made.execute(given, CONTEXT)
