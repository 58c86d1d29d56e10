"""Any upgrade is relayed as any request is, and both kinds of socket behave alike at their ends."""

import os
from contextlib import ExitStack

import pytest
from websockets.exceptions import InvalidStatus

from tests.e2e.conftest import reply_on, wire
from tests.sockets.rig import KEY, RESPONSES, SocketProvider, answer, dial, opened
from tests.support.forward_proxy import ForwardProxy
from tests.support.service import PATIENCE, Service, eventually
from tests.support.tls import Authority

REALTIME = "/v1/realtime"
LIVE = "ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
UPGRADE = ["connection: Upgrade", "upgrade: websocket", "sec-websocket-version: 13"]
either_kind = pytest.mark.parametrize("path", [RESPONSES, REALTIME])


@either_kind
def test_the_upstream_gets_the_handshake_by_the_rules_of_any_request(talk, service, path):
    offer = ["realtime", "openai-insecure-api-key.sk-in-a-subprotocol"]
    headers = {"openai-beta": "b", "x-forwarded-for": "10.0.0.1", "referer": "http://localhost/"}
    with talk(path=f"{path}?key=sk-in-a-query", headers=headers, subprotocols=offer) as ends:
        got, head = ends.up.connection.request, ends.client.connection.response.headers
        assert ends.client.connection.subprotocol == "realtime"
    assert got.path == f"{path}?key=sk-in-a-query"
    assert got.headers["sec-websocket-protocol"] == ", ".join(offer)
    assert (got.headers["authorization"], got.headers["openai-beta"]) == (f"Bearer {KEY}", "b")
    assert not {"x-forwarded-for", "referer", "x-lastword-caller"} & set(got.headers)
    assert ends.own_record()["id"] == head["x-lastword-stream-id"]
    assert "sk-" not in service.stdout + service.stderr + service.metrics()


@either_kind
@pytest.mark.parametrize("status", [200, 401, 404, 426, 503])
def test_a_refusal_arrives_as_it_was(talk, service, provider, path, status):
    provider.refusal = status, "Not today."
    with pytest.raises(InvalidStatus) as refused:
        dial(service, f"/retrying{path}")
    reply = refused.value.response
    assert (reply.status_code, reply.body, reply.headers["retry-after"]) == (
        status,
        b"Not today.",
        "7",
    )
    record = service.record(reply.headers["x-lastword-stream-id"])
    assert (record["status"], record["unaudited"], len(record["attempts"])) == (status, False, 1)


@either_kind
@pytest.mark.parametrize("closer", ["client", "up"])
@pytest.mark.parametrize("code", [1000, 1008, 4999, None])
def test_pings_and_closes_go_from_end_to_end(talk, path, closer, code):
    with talk(path=path) as ends:
        ends.client.catch_up()
        ends.up.catch_up()
        one, other = (ends.client, ends.up)[:: 1 if closer == "client" else -1]
        one.send({"last": "words"})
        one.close(code, "é") if code else one.reset()
        events, close = other.read_to_close()
        assert events == [{"last": "words"}]
        assert (close.code, close.reason) == (code, "é") if code else close is None
        assert one.connection.protocol.close_rcvd.code == code if code else True
    is_broken = code is None and closer == "up"
    assert ends.own_record()["error_type"] == ("connection_reset" if is_broken else None)


@either_kind
def test_a_ping_is_not_answered_for_an_upstream_that_is_silent(talk, path):
    with talk(path=path) as ends:
        with ends.up.connection.protocol_mutex:  # its reader stands still
            pong = ends.client.connection.ping()
            assert not pong.wait(0.3)
        assert pong.wait(PATIENCE)


def test_a_handshake_for_responses_that_fails_is_a_lost_answer(talk, service, provider):
    provider.refusal = 503, "Busy."
    with pytest.raises(InvalidStatus) as refused:
        dial(service, f"/once{RESPONSES}")
    record = service.record(refused.value.response.headers["x-lastword-stream-id"])
    assert (record["outcome"], record["fault"], record["rescuable"]) == ("error", "upstream", False)
    assert service.total("lost_answers_total", upstream="once") == 1
    provider.refusal = None
    with talk("once") as ends:
        ends.client.catch_up()
        assert service.total("streams_in_flight", upstream="once") == 0
    assert (ends.own_record()["outcome"], ends.own_record()["dialect"]) == (None, None)
    assert service.total("outcomes_total", upstream="once") == 1
    assert service.total("streams_in_flight", upstream="once") == 0


def test_a_tunnel_is_counted_and_carries_anything(talk, service):
    before = service.total("unaudited_total")
    noise = os.urandom(12 << 20)  # more than an audited socket takes here
    with talk(path=REALTIME) as ends:
        for one, other in ((ends.client, ends.up), (ends.up, ends.client)):
            one.send(noise, "é")
            assert [other.connection.recv(PATIENCE) for _ in range(2)] == [noise, "é"]
        assert ends.client.connection.protocol.extensions
        assert service.total("websockets_open", audited="false") == 1
    record = ends.own_record()
    assert (record["unaudited"], record["status"], record["path"]) == (
        True,
        101,
        f"/openai{REALTIME}",
    )
    assert service.total("unaudited_total") == before + 1
    assert service.total("websockets_open", audited="false") == 0


def test_refuse_unaudited_refuses_a_tunnel(talk, service):
    with pytest.raises(InvalidStatus) as refused:
        dial(service, f"/closed-shop{REALTIME}")
    assert refused.value.response.status_code == 403
    with talk("closed-shop") as ends:
        ends.ask()


@pytest.mark.parametrize("path", [RESPONSES, f"/{LIVE}", f"//{LIVE}"])
def test_the_default_upstream_needs_no_name(talk, path):
    with talk("", path) as ends:
        assert ends.up.connection.request.path == path


def test_an_extension_that_would_hide_messages_is_not_offered(service, provider):
    offer = "sec-websocket-extensions: x-zip, permessage-deflate; client_max_window_bits"
    headers = [*UPGRADE, "sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==", offer]
    with wire(service, f"GET /openai{RESPONSES}", headers):
        got = provider.next().connection.request.headers["sec-websocket-extensions"]
    assert got == "permessage-deflate; client_max_window_bits"


def test_an_upgrade_with_a_body_is_refused(talk, service):
    with wire(service, f"POST /openai{RESPONSES}", UPGRADE, b"{}") as sock, reply_on(sock) as reply:
        assert reply.status == 400 and b"invalid_upgrade" in reply.read()


@pytest.mark.parametrize(
    ("is_tls", "proxied"), [(True, None), (False, "http"), (True, "http"), (True, "https")]
)
def test_over_tls_and_through_a_forward_proxy(tmp_path, is_tls, proxied):
    authority, noise = Authority(), os.urandom(3 << 20).hex()
    env = {"SSL_CERT_FILE": str(authority.write(tmp_path / "ca.pem"))}
    with ExitStack() as stack:
        up = stack.enter_context(
            SocketProvider(
                authority.server_context("127.0.0.1", "provider.test") if is_tls else None
            )
        )
        if proxied:
            tls = authority.server_context() if proxied == "https" else None
            proxy = stack.enter_context(ForwardProxy(tls))
            env["ALL_PROXY"] = proxy.url.replace("://", "://user:word@")
        url = up.url.replace("localhost", "127.0.0.1")
        url = url.replace("127.0.0.1", "provider.test") if proxied else url
        service = stack.enter_context(Service(upstream=url, env=env, tls=authority))
        for path in (RESPONSES, REALTIME):
            trust = authority.client_context()
            with opened(service, up, path=path, ssl=trust, compression=None) as ends:
                ends.ask(input=noise)
                ends.up.send(*(events := answer(words=[noise[: 1 << 20]])))
                ends.up.close(4000)
                got, close = ends.client.read_to_close()
            assert (got, close.code) == (events, 4000)
            assert "proxy-authorization" not in ends.up.connection.request.headers
        assert eventually(lambda: service.total("outcomes_total", outcome="completed")) == 1
        if proxied:
            assert [line[:8] for line, _ in proxy.requests] == [b"CONNECT "] * 2
