"""How a client's connection ends: after a refusal, by halves, or with requests still waiting."""

import json
import socket
import threading

import httpx
import pytest

from tests.e2e.conftest import ANSWER, CHAT, JSON, WORD, question, record_of, reply_on, unique
from tests.e2e.delivery import up_to_the_break
from tests.support.service import PATIENCE, Service, eventually
from tests.support.tls import Authority
from tests.support.upstream import Reply

AUTHORITY = Authority()
ASKED = json.dumps(question()).encode()
WHOLE = b"".join(ANSWER)


def post(*fields, path=f"/openai{CHAT}", body=ASKED, version="1.1"):
    lines = [
        f"POST {path} HTTP/{version}",
        "host: localhost",
        f"content-length: {len(body)}",
        *fields,
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body


def connect(service):
    sock = socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), PATIENCE)
    if service.url.startswith("https"):
        return AUTHORITY.client_context().wrap_socket(sock, server_hostname="localhost")
    return sock


def half_close(sock):
    socket.socket.shutdown(sock, socket.SHUT_WR)  # beneath any TLS


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


@pytest.fixture(scope="module", params=[None, AUTHORITY], ids=["http", "https"])
def service(request, provider):
    config = 'mode = "observe"\nmax_request_bytes = "1MiB"'
    with Service(upstream=provider.url, config=config, tls=request.param) as service:
        yield service


@pytest.mark.parametrize(
    ("path", "status"),
    [("/openai/v1/files", 401), (f"/openai{CHAT}", 413), ("/typo/v1", 404), ("/healthz", 405)],
)
@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_a_refusal_outlives_the_upload_that_it_refuses(service, up, path, status, version):
    up.script(Reply([b"{}"], 401, JSON, "hangup", "length", early=True))
    with connect(service) as sock:
        sock.sendall(post("connection: close", path=path, body=bytes(20 << 20), version=version))
        with reply_on(sock) as reply:
            assert (reply.status, reply.read()[:1]) == (status, b"{")


@pytest.mark.parametrize("when", ["before the head", "in the stream"])
def test_a_client_that_half_closes_gets_its_reply(service, up, when):
    gate, is_early = threading.Event(), when == "before the head"
    up.script(Reply([WORD, gate, *ANSWER], head_gate=gate if is_early else None))
    with connect(service) as sock:
        sock.sendall(post())
        reply = None if is_early else reply_on(sock)
        half_close(sock)
        service.catch_up()
        gate.set()
        with reply or reply_on(sock) as reply:
            assert (reply.status, reply.read()) == (200, WORD + WHOLE)
        assert sock.recv(1) == b""


def test_it_also_sees_a_break(service, up):
    gate = threading.Event()
    up.script(Reply([WORD, gate], ending="reset"))
    with connect(service) as sock:
        sock.sendall(post())
        with reply_on(sock) as reply:
            assert reply.read(len(WORD)) == WORD
            half_close(sock)
            service.catch_up()
            gate.set()
            up_to_the_break(reply)


def test_its_pipelined_requests_get_theirs(service, up):
    up.script(Reply(ANSWER, pause=0.01))
    with connect(service) as sock:
        sock.sendall(post("expect: 100-continue") * 3 + post()[:-1])
        half_close(sock)
        received = read_all(sock)
    assert received.count(b"HTTP/1.1 200 OK") == received.count(ANSWER[-1]) == 3


@pytest.mark.parametrize("pipelined", [0, 3, 20])
@pytest.mark.parametrize("framing", [None, "chunked", "length"])
def test_a_client_that_leaves_in_a_silence_ends_the_upstreams_work(service, up, pipelined, framing):
    caller = unique()
    up.script(Reply([WORD] if framing else [], framing=framing or "raw", ending="stall"))
    with connect(service) as sock:
        sock.sendall(post(f"x-lastword-caller: {caller}"))
        eventually(lambda: up.requests)
        received = b""
        while framing and WORD not in received:  # with nothing unread, its close is no reset
            received += sock.recv(1 << 16)
        for _ in range(pipelined):
            sock.sendall(post())
            service.catch_up()
    assert up.requests[0].peer_closed.wait(5)
    assert (record_of(service, caller)["outcome"], len(up.requests)) == ("cancelled", 1)


@pytest.mark.parametrize("bad", [b"junk\r\n\r\n", post("content-length: 1")])
def test_a_bad_request_waits_its_turn_for_its_refusal(service, up, bad):
    up.script(Reply(ANSWER))
    with connect(service) as sock:
        sock.sendall(post() * 2 + bad)
        good, _, refusal = read_all(sock).partition(b"HTTP/1.1 400 ")
    assert good.count(ANSWER[-1]) == 2 and b"invalid_http" in refusal


@pytest.mark.parametrize(
    ("version", "hosts", "status"), [("1.1", 0, 400), ("1.1", 2, 400), ("1.0", 0, 200)]
)
def test_a_request_names_one_host(service, version, hosts, status):
    with connect(service) as sock:
        sock.sendall(
            b"GET /healthz HTTP/%b\r\n%b\r\n" % (version.encode(), b"host: localhost\r\n" * hosts)
        )
        with reply_on(sock) as reply:
            assert reply.status == status


@pytest.mark.parametrize(("fields", "headers"), [((), {}), (("connection: close",), JSON)])
def test_http_1_0_gets_no_chunks_and_no_continue(service, up, fields, headers):
    up.script(Reply(ANSWER, headers=headers))
    with connect(service) as sock:
        sock.sendall(post("expect: 100-continue", *fields, version="1.0"))
        head, _, body = read_all(sock).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200") and body == WHOLE


def test_http_1_0_hears_of_a_break_by_a_reset_after_all_that_came(service, up):
    up.script(Reply([WORD * 2000], ending="reset"))
    with connect(service) as sock, pytest.raises(OSError, match=r"reset|EOF"):
        if service.url.startswith("https"):
            sock.suppress_ragged_eofs = False
        sock.sendall(post(version="1.0"))
        received = b""
        while piece := sock.recv(1 << 16):
            received += piece
    assert received.endswith(b"\r\n\r\n" + WORD * 2000)


def test_nginxs_http_1_0_still_gets_a_stream_in_chunks(service, up):
    up.script(Reply([WORD], ending="reset"))
    with connect(service) as sock:
        sock.sendall(post("connection: close", version="1.0"))
        assert read_all(sock).endswith(b"\r\n%x\r\n%b\r\n" % (len(WORD), WORD))
