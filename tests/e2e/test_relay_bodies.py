"""Uploads, large requests, and compression both ways."""

import gzip
import json
import zlib

import brotli
import pytest

from lastword.net.compression import zstd
from tests.e2e.conftest import ANSWER, CHAT, WORD, question, reply_on, verdict, wire
from tests.e2e.delivery import DOCUMENT
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress}
PACKERS["zstd"] = zstd.compress
CAP = 10_000


@pytest.fixture(scope="module")
def capped(provider):
    with Service(upstream=provider.url, config=f"max_request_bytes = {CAP}") as service:
        yield service


def test_an_upload_flows_before_it_has_ended(service, up):
    up.script(Reply([b"stored"]))
    with wire(service, "POST /openai/v1/files", ["transfer-encoding: chunked"]) as sock:
        sock.sendall(b"5\r\nfirst\r\n")
        eventually(lambda: up.requests and up.requests[0].body == b"first")
        sock.sendall(b"4\r\nlast\r\n0\r\n\r\n")
        with reply_on(sock) as reply:
            assert reply.read() == b"stored"
    assert up.requests[0].body == b"firstlast"


def test_an_abandoned_upload_does_not_look_whole(service, up):
    up.script(Reply())
    with wire(service, "POST /openai/v1/files", ["transfer-encoding: chunked"]) as sock:
        sock.sendall(b"5\r\nfirst\r\n")
        eventually(lambda: up.requests and up.requests[0].body)
    eventually(up.requests[0].peer_closed.is_set)
    assert not up.requests[0].replied.is_set()


def test_an_early_413_reaches_a_client_that_is_still_sending(service, up):
    up.script(Reply([b"too large"], status=413, early=True))
    with wire(service, "POST /openai/v1/files", ["content-length: 100000000"]) as sock:
        sock.sendall(bytes(1000))
        with reply_on(sock) as reply:
            assert (reply.status, reply.read()) == (413, b"too large")


def test_an_early_413_reaches_a_client_that_sends_everything_first(service, send, up):
    up.script(Reply([b"too large"], status=413, early=True))
    got = send("POST", f"{service.url}/openai/v1/files", content=bytes(20 << 20))
    assert (got.status, got.body) == (413, b"too large")


@pytest.mark.parametrize("path", [CHAT, "/v1/files"])
def test_a_client_that_expects_100_continue_gets_it(service, up, path):
    up.script(Reply(ANSWER))
    with wire(
        service, f"POST /openai{path}", ["expect: 100-continue", "content-length: 2"]
    ) as sock:
        assert sock.recv(1000) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(b"{}")
        with reply_on(sock) as reply:
            assert reply.read() == b"".join(ANSWER)
    assert up.requests[0].body == b"{}"


def test_a_generation_request_of_70_mb(service, send, up):
    up.script(Reply(ANSWER))
    body = b'{"image": "%b", "model": "large", "stream": true}' % (b"A" * 70_000_000)
    record = service.record(send("POST", f"{service.url}/openai{CHAT}", content=body))
    assert (record["model"], record["outcome"]) == ("large", "completed")
    assert zlib.crc32(up.requests[0].body) == zlib.crc32(body)


@pytest.mark.parametrize("frame", [bytes, lambda body: iter([body])], ids=["length", "chunked"])
def test_the_cap_is_for_generation_requests_alone(capped, send, up, frame):
    up.script(Reply(ANSWER))
    refused = send("POST", f"{capped.url}/openai{CHAT}", content=frame(bytes(CAP + 1)))
    assert refused.status == 413 and "max_request_bytes" in refused.json()["error"]["message"]
    assert capped.record(refused)["status"] == 413
    assert not up.requests
    send("POST", f"{capped.url}/openai{CHAT}", content=frame(bytes(CAP)))
    send("POST", f"{capped.url}/openai/v1/files", content=frame(bytes(CAP * 9)))
    assert [len(request.body) for request in up.requests] == [CAP, CAP * 9]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b'{"model": 1}',
        b'{"model": "\\ud800"}',
        b'{"model": "\xff"}',
        pytest.param(b'{"a":' * 100_000, id="deep"),
    ],
)
def test_an_odd_request_is_for_the_provider_to_judge(service, send, up, body):
    up.script(Reply([DOCUMENT]))
    got = send("POST", f"{service.url}/openai{CHAT}", content=body)
    assert (up.requests[0].body, service.record(got)["outcome"]) == (body, "completed")


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_compressed_request_is_read_and_relayed_as_it_came(service, send, up, encoding):
    up.script(Reply(ANSWER))
    body = PACKERS[encoding](json.dumps(question("packed")).encode())
    headers = {"content-encoding": encoding}
    record = service.record(
        send("POST", f"{service.url}/openai{CHAT}", content=body, headers=headers)
    )
    assert (record["model"], record["streamed"]) == ("packed", True)
    assert (up.requests[0].body, up.requests[0].headers["content-encoding"]) == (body, encoding)


def test_a_request_is_not_inflated_past_the_cap(capped, send, up):
    up.script(Reply(ANSWER))
    body = gzip.compress(json.dumps(question(padding=" " * 100 * CAP)).encode())
    got = send(
        "POST", f"{capped.url}/openai{CHAT}", content=body, headers={"content-encoding": "gzip"}
    )
    assert capped.record(got)["model"] is None


@pytest.fixture
def relay_packed(service, ask, up):
    def relay(encoding, chunks):
        up.script(Reply(chunks, headers={"content-encoding": encoding}))
        got = ask()
        assert (got.body, got.broke) == (b"".join(chunks), False)
        assert got.headers["content-encoding"] == encoding
        return service.record(got)

    return relay


@pytest.mark.parametrize("encoding", PACKERS)
@pytest.mark.parametrize(
    ("plain", "outcome"), [(ANSWER, "completed"), ([WORD], "transport_closed")]
)
def test_a_compressed_reply_is_audited(relay_packed, encoding, plain, outcome):
    packed = PACKERS[encoding](b"".join(plain))
    assert relay_packed(encoding, [packed[:1], packed[1:30], packed[30:]])["outcome"] == outcome


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_corrupt_reply_is_invalid(relay_packed, encoding):
    assert verdict(relay_packed(encoding, [b"\xff" * 99])) == ("invalid", "upstream")


def test_a_reply_whose_checksum_is_wrong_is_no_success(relay_packed):
    packed = gzip.compress(b"".join(ANSWER))
    assert relay_packed("gzip", [packed[:-8], bytes(8)])["outcome"] == "invalid"


def test_a_reply_in_an_unknown_encoding_is_no_success(relay_packed):
    assert relay_packed("novel", ANSWER)["outcome"] == "invalid"


def test_a_compression_bomb_is_relayed_and_invalid(relay_packed):
    bomb = zstd.compress(b"data: ") + zstd.compress(b"A" * (16 << 20)) * 4096  # 64 GiB
    assert relay_packed("zstd", [bomb])["outcome"] == "invalid"
