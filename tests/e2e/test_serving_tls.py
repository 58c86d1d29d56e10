"""Lastword's own port under TLS, where every limit on a connection must still hold."""

import json
import os
import socket
import ssl
import threading
from contextlib import ExitStack, closing

import boto3
import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from lastword.settings import SettingsError, load_settings
from tests.auditor.formats import CONVERSE
from tests.e2e.conftest import ANSWER, CHAT, SHORT, WORD, question, reply_on
from tests.support.service import PATIENCE, Service, eventually
from tests.support.tls import Authority
from tests.support.upstream import Reply

pytestmark = pytest.mark.slow

AUTHORITY = Authority()
HEALTH = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"
HALF_A_HELLO = b"\x16\x03\x01\x02\x00\x01"


def serving(provider, config="", *flags):
    return Service(*flags, upstream=provider.url, config=config, tls=AUTHORITY)


@pytest.fixture(scope="module")
def service(provider):
    with serving(provider, f'mode = "guard"\nheader_timeout = {2 * SHORT}') as service:
        yield service


@pytest.fixture
def https():
    with httpx.Client(verify=AUTHORITY.client_context(), timeout=PATIENCE) as client:
        yield client


def connect(service):
    return socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), PATIENCE)


def secured(sock, version=ssl.TLSVersion.TLSv1_3):
    """A close with no `close_notify` raises on it."""
    context = AUTHORITY.client_context()
    context.maximum_version = version
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    return context.wrap_socket(sock, server_hostname="localhost", suppress_ragged_eofs=False)


def test_boto3s_bearer_key_passes_through(service, up, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "a-bedrock-key")
    up.script(Reply([CONVERSE.body()], headers={"content-type": CONVERSE.media_type}))
    trusted = str(AUTHORITY.write(tmp_path / "ca.pem"))
    client = boto3.Session().client(
        "bedrock-runtime", "us-east-1", endpoint_url=f"{service.url}/openai", verify=trusted
    )
    with closing(client):
        reply = client.converse_stream(modelId="m", messages=[])
        assert any("messageStop" in event for event in list(reply["stream"]))
    [sent] = up.requests
    assert sent.headers["authorization"] == "Bearer a-bedrock-key"
    assert "x-amz-date" not in sent.headers
    stream_id = reply["ResponseMetadata"]["HTTPHeaders"]["x-lastword-stream-id"]
    assert service.record(stream_id)["outcome"] == "completed"


def test_an_event_goes_out_at_once_and_a_client_that_leaves_is_noticed(service, up, https):
    up.script(Reply([WORD, threading.Event()]))
    with https.stream("POST", f"{service.url}/openai{CHAT}", json=question()) as reply:
        assert next(reply.iter_raw()) == WORD
    assert up.requests[0].peer_closed.wait(PATIENCE)
    assert service.record(reply)["outcome"] == "cancelled"


def test_a_reset_is_not_tidied_into_an_end(service, up, https):
    up.script(Reply([b"half"], headers={}, ending="reset"))
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"):
        https.get(f"{service.url}/openai/v1/files/f")


def test_large_bodies_pass_both_ways_on_one_connection(service, up, https):
    body = os.urandom(8 << 20)
    up.script(lambda request: Reply([request.body], headers={}))
    replies = [https.put(f"{service.url}/openai/v1/files", content=body) for _ in range(2)]
    assert [reply.content == body for reply in replies] == [True, True]
    assert len({reply.extensions["network_stream"] for reply in replies}) == 1


def test_a_client_that_stops_reading_holds_the_upstream_back(provider, up):
    pieces = 1000
    up.script(Reply([bytes(1 << 18)] * pieces, headers={}))
    with (
        serving(provider, f"client_timeout = {SHORT}") as service,
        secured(connect(service)) as sock,
    ):
        sock.sendall(b"GET /openai/v1/files/f HTTP/1.1\r\nhost: localhost\r\n\r\n")
        assert eventually(lambda: up.requests)[0].peer_closed.wait(PATIENCE)
    assert up.requests[0].written < (pieces << 18) / 4


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_close_is_announced(service, version):
    with secured(connect(service), version) as sock:
        sock.sendall(HEALTH.replace(b"\r\n\r\n", b"\r\nconnection: close\r\n\r\n"))
        assert b"".join(iter(lambda: sock.recv(4096), b"")).startswith(b"HTTP/1.1 200")


def test_its_own_addresses_are_https(service, https):
    assert service.url.startswith("https://")
    assert f"{service.url}/openai/v1" in https.get(f"{service.url}/nowhere").text


def test_plain_http_is_told_to_use_https(service):
    reply = httpx.post(service.url.replace("https", "http") + CHAT, json=question())
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "https_required")


def test_a_broken_handshake_or_record_ends_only_its_own_connection(service):
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        httpx.get(service.url)
    with secured(connect(service)) as sock:
        socket.socket.sendall(sock, b"\x17\x03\x03\x00\x20" + bytes(32))
        with pytest.raises((ssl.SSLError, ConnectionError)):
            sock.recv(1)
    service.catch_up()


@pytest.mark.parametrize("sent", [b"", HALF_A_HELLO])
def test_a_stalled_handshake_ends_at_header_timeout(service, sent):
    with connect(service) as sock:
        sock.settimeout(30)  # an event loop's own limit on a handshake is 60 s
        sock.sendall(sent)
        assert sock.recv(1) == b""


@pytest.mark.parametrize(("sent", "status"), [(HEALTH[:-2], 408), (HEALTH[:-2] + b"x: ", 431)])
def test_a_slow_or_large_head_is_refused_in_words(service, sent, status):
    with secured(connect(service)) as sock:
        sock.sendall(sent + b"x" * (200_000 * (status == 431)))
        with reply_on(sock) as reply:
            assert reply.status == status


def test_handshakes_count_as_connections_and_make_room(provider, up):
    gate = threading.Event()
    up.script(Reply([WORD, gate, *ANSWER]))
    body = json.dumps(question()).encode()
    ask = f"POST /openai{CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    # One of the three is the test's own, for `catch_up`.
    with serving(provider, "max_connections = 3") as service, ExitStack() as stack:
        stalled = [stack.enter_context(connect(service)) for _ in range(2)]
        for oldest in stalled:
            oldest.sendall(HALF_A_HELLO)
            service.catch_up()
            sock = stack.enter_context(secured(connect(service)))
            sock.sendall(ask.encode() + body)
            assert stack.enter_context(reply_on(sock)).status == 200
            assert oldest.recv(1) == b""
        with secured(connect(service)) as sock, reply_on(sock) as refused:
            assert (refused.status, b"max_connections" in refused.read()) == (503, True)
        gate.set()


def test_several_workers_serve_it(provider, up, https):
    up.script(Reply(ANSWER))
    with serving(provider, "", "--workers", 2) as service:
        for _ in range(8):
            url, headers = f"{service.url}/openai{CHAT}", {"connection": "close"}
            assert https.post(url, json=question(), headers=headers).content == b"".join(ANSWER)


def add_password(folder):
    key = serialization.load_pem_private_key((folder / "key.pem").read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"password")
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked)
    (folder / "key.pem").write_bytes(pem)


def another_key(kind):
    def replace(folder):
        issued = trustme.CA().issue_cert("localhost", key_type=kind)
        issued.private_key_pem.write_to_path(folder / "key.pem")

    return replace


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / "cert.pem").unlink(), "CERT_FILE: .*cert.pem: No such file"),
        (lambda folder: (folder / "key.pem").unlink(), "KEY_FILE: .*key.pem: No such file"),
        (lambda folder: (folder / "cert.pem").write_text("?"), "CERT_FILE: .*it holds none"),
        (lambda folder: (folder / "key.pem").write_text("?"), "KEY_FILE: .*it holds none"),
        (another_key(trustme.KeyType.ECDSA), "KEY_FILE: .*does not match"),
        (another_key(trustme.KeyType.RSA), "KEY_FILE: .*does not match"),
        (add_password, "KEY_FILE: .*no password"),
    ],
)
def test_a_file_that_cannot_serve_is_a_mistake_in_the_settings(tmp_path, spoil, words):
    variables = AUTHORITY.issue(tmp_path)
    spoil(tmp_path)
    with pytest.raises(SettingsError, match=words):
        load_settings({}, variables)


def test_half_a_pair_is_a_mistake_and_a_key_is_never_quoted(tmp_path):
    variables = AUTHORITY.issue(tmp_path)
    for name, value in variables.items():
        with pytest.raises(SettingsError, match="expected both"):
            load_settings({}, {name: value})
    key = (tmp_path / "key.pem").read_text()
    with pytest.raises(SettingsError, match=r"expected a file's path, not its content$"):
        load_settings({}, variables | {"LASTWORD_TLS_KEY_FILE": key})
