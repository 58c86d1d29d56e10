"""What one client can send at worst. Each service here runs under a cap on its memory."""

import gzip
import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import jwt
import pytest

from lastword.net.compression import zstd
from lastword.settings.schema import BUILT_IN_UPSTREAMS
from tests.e2e.conftest import ANSWER, CHAT, SHORT, WORD, asking, question, reply_on, wire
from tests.e2e.retrying import GOOD, WHOLE, failure
from tests.support.ports import free_port
from tests.support.service import PATIENCE, Service, eventually
from tests.support.upstream import Reply, wait_until

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory with prlimit")

MB = 1 << 20
SECRET = "a-secret-of-thirty-two-characters"
TIGHT = f"""
header_timeout = {SHORT}
client_timeout = {SHORT}
queue_timeout = {SHORT}
max_request_total_bytes = "1MiB"
jwt_secret = "{SECRET}"
model = "openai/m"
upstreams.openai.public = true
"""


@contextmanager
def capped(provider, config="", megabytes=500, env=None):
    with Service(upstream=provider.url, config=config, env=env) as service:
        resource.prlimit(service.process.pid, resource.RLIMIT_DATA, (megabytes * MB,) * 2)
        yield service


@pytest.fixture(scope="module")
def service(provider):
    with capped(provider, 'model = "openai/m"') as service:
        yield service


@pytest.fixture(scope="module")
def tight(provider):
    with capped(provider, TIGHT) as service:
        yield service


def post(service, body, encoding=None, path=f"/openai{CHAT}"):
    headers = {"content-encoding": encoding} if encoding else {}
    return httpx.post(service.url + path, content=body, headers=headers, timeout=PATIENCE)


def connect(service):
    return socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), PATIENCE)


def with_photo(size):
    return b'{"image": "%b", "model": "m", "stream": true}' % (b"A" * size)


def users_jwt(secret=SECRET, seconds=600, **claims):
    return jwt.encode({"sub": "ann", "exp": time.time() + seconds, **claims}, secret, "HS256")


# Bodies


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_50_million_empty_members_are_refused(service, up, name, pack):
    body = pack(pack(pack(b"") * 50_000) * 1000)
    before = service.total("refusals_total", limit="compressed_parts")
    reply = post(service, body, ", ".join([name] * 3))
    assert (reply.status_code, up.requests) == (413, [])
    assert "compressed in more than" in reply.text
    assert service.total("refusals_total", limit="compressed_parts") == before + 1


@pytest.mark.parametrize(
    ("path", "encoding"),
    [(f"/openai{CHAT}", "gzip"), (f"/openai{CHAT}", None), ("/api/chat", None)],
)
@pytest.mark.slow
def test_millions_of_values_are_refused(service, up, path, encoding):
    body = b'{"t": NaN, "message": [%b[]]}' % (b"[]," * 10_000_000)
    reply = post(service, gzip.compress(body, 1) if encoding else body, encoding, path)
    assert (reply.status_code, up.requests) == (413, [])
    assert "max_json_values" in reply.text
    assert service.total("refusals_total", limit="max_json_values") >= 1


@pytest.mark.parametrize(("codec", "encoding"), [("utf-8", "gzip"), ("utf-16", None)])
def test_a_chat_body_whose_values_were_not_counted_is_not_parsed(service, up, codec, encoding):
    reply = post(service, '{"message": "Hi"}'.encode(codec), encoding, "/api/chat")
    assert (reply.status_code, up.requests) == (400, [])


@pytest.mark.slow
def test_a_burst_of_tiny_requests_with_large_windows_waits_its_turn(provider, up):
    up.script(GOOD)
    window = {zstd.CompressionParameter.window_log: 25}
    body = zstd.compress(with_photo(40_000_000), options=window)
    with (
        capped(provider, 'max_request_total_bytes = "128MiB"', 1200) as service,
        ThreadPoolExecutor(24) as pool,
    ):
        replies = list(pool.map(lambda _: post(service, body, "zstd"), range(24)))
        assert {service.record(reply)["model"] for reply in replies} == {"m"}
        # The cap counts windows that are not yet written to, so it has to be generous.
        status = Path(f"/proc/{service.process.pid}/status").read_text()
        assert int(status.partition("VmHWM:")[2].split()[0]) < 400_000


def test_commas_and_brackets_in_a_prompt_are_not_values(service, up):
    up.script(GOOD)
    reply = post(service, json.dumps(question("C:\\m", prompt='[1, {"a": 2}],\\' * 400_000)))
    assert (reply.content, service.record(reply)["model"]) == (WHOLE, "C:\\m")


@pytest.mark.slow
def test_a_burst_that_inflates_to_2_gb_is_served(service, up):
    up.script(GOOD)
    body = gzip.compress(with_photo(120_000_000))
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda _: post(service, body, "gzip"), range(16)))
    assert {(reply.content, service.record(reply)["model"]) for reply in replies} == {(WHOLE, "m")}


@pytest.mark.slow
def test_a_burst_of_large_requests_waits_its_turn(provider, up):
    up.script(GOOD)
    body = with_photo(20_000_000)
    with (
        capped(provider, 'max_request_total_bytes = "128MiB"', 400) as service,
        ThreadPoolExecutor(30) as pool,
    ):
        replies = list(pool.map(lambda _: post(service, body).content, range(30)))
    up.requests.clear()
    assert replies == [WHOLE] * 30


LENDING = """
[upstreams.openai]
api_key_env = "OUR_KEY"
lend_key = true
models = ["m"]
retries = 0
fallbacks = ["gemini/other"]
[upstreams.gemini]
dialect = "openai-chat"
api_key_env = "OUR_KEY"
lend_key = true
models = ["other"]
"""


@pytest.mark.slow
def test_a_long_body_is_written_anew_for_a_lent_key_and_a_fallback(provider, up):
    padding = {"image": "é" * (20 * MB), "lists": [[]] * 200_000, "stream": True}
    start = json.dumps(padding, ensure_ascii=False).encode()[:-1]
    with capped(provider, LENDING, env={"OUR_KEY": "a-dummy-key"}) as service:
        up.script(failure(503), GOOD)
        named = b', "model": "x", "MODEL": "y", "mod\\u0065l": "m"}'
        assert post(service, start + named).content == WHOLE
        sent = [json.loads(each.body, object_pairs_hook=list) for each in up.requests]
        assert sent == [[("model", model), *padding.items()] for model in ("m", "other")]

        up.script(failure(503), GOOD)
        up.requests.clear()
        has_effects = b', "model": "m", "tools": [{"type": "mcp"}]}'
        assert post(service, start + has_effects, path="/openai/v1/responses").status_code == 503
        assert post(service, start + b', "model": "m", "Models": ["x"]}').status_code == 403
        assert post(service, json.dumps(dict.fromkeys(range(101_000)))).status_code == 413
        assert service.total("refusals_total", limit="request_fields") == len(up.requests) == 1


@pytest.mark.parametrize(("tokens", "status"), [(262_144, 200), (300_001, 400)])
def test_a_key_is_lent_for_a_bias_on_a_whole_vocabulary(provider, up, tokens, status):
    up.script(GOOD)
    body = {"model": "m", "stream": True, "logit_bias": dict.fromkeys(range(tokens), 1)}
    with capped(provider, LENDING, env={"OUR_KEY": "a-dummy-key"}) as service:
        assert post(service, json.dumps(body)).status_code == status
    assert len(up.requests) == (status == 200)


def test_a_refused_body_is_freed_at_once(provider):
    body = json.dumps({"model": "m", "models": ["x"], "image": "A" * (60 * MB)})
    with capped(provider, LENDING, env={"OUR_KEY": "a-dummy-key"}) as service:
        assert [post(service, body).status_code for _ in range(5)] == [403] * 5


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        pytest.param("{live}", "", id="a reset"),
        pytest.param("http://127.0.0.1:{dead}", "", id="a refusal"),
        pytest.param("http://localhost:{dead}", "", id="a refusal by name"),
        pytest.param("{live}", "http://127.0.0.1:{dead}", id="a dead proxy"),
        pytest.param("{live}", "https://127.0.0.1:{dead}", id="a dead TLS proxy"),
    ],
)
def test_a_body_that_got_no_reply_is_freed_at_once(provider, up, url, proxy):
    url, proxy = (text.format(live=provider.url, dead=free_port()) for text in (url, proxy))
    up.script(lambda request: Reply(framing="raw", ending="rst"))
    with Service(upstream=url, env={"HTTP_PROXY": proxy}) as service:
        before = service.measured("status", "VmRSS")
        assert [post(service, with_photo(40 * MB)).status_code for _ in range(3)] == [502] * 3
        eventually(lambda: service.measured("status", "VmRSS") - before < 40_000)


def test_a_wait_for_memory_ends_and_holds_up_no_small_request(tight, up):
    gate = threading.Event()
    up.script(Reply(ANSWER, head_gate=gate), GOOD)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(post, tight, with_photo(900_000))
        wait_until(lambda: up.requests)
        refused, small = post(tight, with_photo(900_000)), post(tight, with_photo(1))
        gate.set()
        assert (first.result().status_code, small.content) == (200, WHOLE)
    assert refused.status_code == 503
    assert "max_request_total_bytes" in refused.text
    assert post(tight, with_photo(900_000)).content == WHOLE


def test_a_request_gives_its_memory_back_while_its_reply_streams(tight, up):
    gate = threading.Event()
    up.script(Reply([WORD, gate, *ANSWER]), GOOD)
    with wire(tight, f"POST /openai{CHAT}", body=with_photo(900_000)) as sock, reply_on(sock):
        assert post(tight, with_photo(900_000)).content == WHOLE
        gate.set()


def test_a_length_that_is_only_claimed_takes_no_memory(service, up):
    up.script(GOOD)
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(
                wire(service, f"POST /openai{CHAT}", [f"content-length: {99 * MB}"])
            )
        service.catch_up()
        assert post(service, with_photo(MB)).content == WHOLE


def test_half_a_chat_body_is_given_up(tight):
    headers = ["content-length: 99", f"authorization: Bearer {users_jwt()}"]
    with wire(tight, "POST /api/chat", headers) as sock:
        sock.sendall(b'{"message"')
        with reply_on(sock) as reply:
            assert (reply.status, b"client_timeout" in reply.read()) == (408, True)
        assert sock.recv(1) == b""


@pytest.mark.parametrize("mode", ["observe", "guard"])
@pytest.mark.slow
def test_others_are_served_during_a_reply_of_endless_tiny_events(service, up, mode):
    flood = gzip.compress(WORD + b"data: {}\n\n" * 20_000_000, 1)
    headers = {"content-type": "text/event-stream", "content-encoding": "gzip"}
    up.script(Reply([flood], headers=headers))
    with asking(service, headers=[f"x-lastword-mode: {mode}"]) as sock, reply_on(sock):
        for _ in range(10):
            service.catch_up()
        assert service.total("streams_in_flight") == 1
    eventually(lambda: service.total("streams_in_flight") == 0)


# Heads and connections


@pytest.mark.parametrize(
    ("headers", "limit"),
    [([f"x-big: {'a' * 5 * MB}"], "max_header_bytes"), (["a: b"] * 20_000, "header_fields")],
    ids=["bytes", "fields"],
)
def test_a_huge_head_is_refused(service, headers, limit):
    with wire(service, "GET /healthz", headers) as sock, reply_on(sock) as reply:
        assert (reply.status, json.load(reply)["error"]["code"]) == (431, limit)
    assert service.total("refusals_total", limit=limit) == 1
    eventually(lambda: limit in service.stderr)


def test_a_large_ordinary_head_is_served_each_time(service):
    with httpx.Client(headers={"cookie": "a" * 100_000}) as client:
        assert [client.get(f"{service.url}/healthz").status_code for _ in range(3)] == [200] * 3


def test_a_connection_that_says_nothing_is_closed(tight):
    with connect(tight) as sock:
        assert sock.recv(1) == b""


@pytest.mark.parametrize("after_a_request", [False, True])
def test_half_a_head_is_given_up(tight, after_a_request):
    with wire(tight, "GET /healthz") if after_a_request else connect(tight) as sock:
        if after_a_request:
            with reply_on(sock) as reply:
                reply.read()
        sock.sendall(b"GET /healthz HTTP/1.1\r\nhost: lo")
        with reply_on(sock) as reply:
            assert (reply.status, b"header_timeout" in reply.read()) == (408, True)


def test_endless_pipelining_is_cut_off(service):
    with connect(service) as sock:
        sock.sendall(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n" * 500)
        eventually(lambda: service.total("refusals_total", limit="pipelined_requests"))


@pytest.mark.slow
def test_silent_connections_make_room_and_busy_ones_do_not(provider, up):
    gate = threading.Event()
    up.script(Reply([WORD, gate, *ANSWER]))
    with capped(provider, "max_connections = 4") as service, ExitStack() as stack:
        silent = [stack.enter_context(connect(service)) for _ in range(3)]
        for sock in silent:  # the fourth is the test's own, to /healthz
            busy = stack.enter_context(asking(service))
            assert stack.enter_context(reply_on(busy)).status == 200
            assert sock.recv(1) == b""
        for _ in range(3):  # one that was refused makes no room
            reply = stack.enter_context(reply_on(stack.enter_context(asking(service))))
            assert (reply.status, b"max_connections" in reply.read()) == (503, True)
        gate.set()


# Secrets, and the log


@pytest.mark.parametrize("seconds", [600, -600])
def test_a_users_jwt_does_not_reach_the_provider(tight, up, seconds):
    up.script(GOOD)
    token = users_jwt(seconds=seconds)
    headers = {"authorization": f"Bearer {token}", "x-api-key": token}
    httpx.post(f"{tight.url}/openai{CHAT}?key={token}", json=question(), headers=headers)
    httpx.get(f"{tight.url}/openai/v1/models", headers=headers)
    assert [token in f"{sent.target} {dict(sent.headers)}" for sent in up.requests] == [False] * 2


def test_a_providers_key_that_is_a_jwt_does(tight, up):
    up.script(GOOD)
    key = f"Bearer {users_jwt('the-secret-of-a-provider-not-ours')}"
    httpx.post(f"{tight.url}/openai{CHAT}", json=question(), headers={"authorization": key})
    assert up.requests[0].headers["authorization"] == key


@pytest.mark.slow
def test_a_log_that_nobody_reads_stalls_nothing(provider, tmp_path):
    port, (reader, writer) = free_port(), os.pipe()
    upstreams = [f"--upstream={name}={provider.url}" for name in BUILT_IN_UPSTREAMS]
    command = [sys.executable, "-m", "lastword", "serve", f"--port={port}", *upstreams]
    process = subprocess.Popen(command, stdout=writer, stderr=writer, cwd=tmp_path)
    try:
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (500 * MB,) * 2)
        os.read(reader, 1)  # it listens
        for _ in range(3000):  # each is a warning, and 64 kB of those fill the pipe
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as sock:
                sock.sendall(b"\0")
                assert b" 400 " in sock.recv(99)
        process.terminate()
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
        os.close(reader)
        os.close(writer)


@pytest.mark.slow
def test_log_level_error_leaves_warnings_out(provider):
    with capped(provider, 'log_level = "ERROR"') as service:
        with wire(service, "GET /healthz", ["a: b"] * 20_000) as sock, reply_on(sock) as reply:
            assert reply.status == 431
        service.process.terminate()
        service.process.wait(PATIENCE)
        assert "WARNING" not in service.stderr
