"""What a forward proxy is told, and what it may answer."""

import contextlib
import socket

import httpx
import pytest

from lastword.net.transport.base import ConnectError, ConnectTimeoutError, ProxyRefusedError
from tests.app.transport.rig import MEGABYTE, OK, OWN, PROXIED, over, raw
from tests.support.upstream import Reply, Upstream, eventually


@over(PROXIED)
async def test_the_proxy_gets_its_credentials_and_no_tunnelled_target(rig, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", rig.proxy.url.replace("//", "//user:p%40ss@"))
    rig.aim_at(rig.up.url)
    for _ in range(2):
        await rig.fetch(target=b"/a?key=1")
    ((line, headers),) = rig.proxy.requests
    is_tunnel, credentials = rig.route.endswith("-tls"), "Basic dXNlcjpwQHNz"
    expected = b"CONNECT %b" if is_tunnel else b"POST http://%b/a?key=1"
    assert line == expected % rig.url.netloc + b" HTTP/1.1"
    assert (headers["host"], headers["proxy-authorization"]) == (
        rig.url.netloc.decode(),
        credentials,
    )
    # This proxy passes on whatever it is sent.
    passed_on = [request.headers.get("proxy-authorization") for request in rig.up.requests]
    assert passed_on == [None if is_tunnel else credentials] * 2


@over(["proxy"])
async def test_the_proxy_is_told_the_origin_and_looks_its_name_up(rig, monkeypatch):
    with Upstream() as proxy:
        proxy.script(Reply(status=403))
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        for url, target in [
            ("https://upstream.test", b"upstream.test:443"),
            ("https://[::1]", b"[::1]:443"),
            ("https://[::1]:8443", b"[::1]:8443"),
            ("http://upstream.test", b"http://upstream.test/"),
            ("http://[::1]:8000", b"http://[::1]:8000/"),
        ]:
            rig.aim_at(url)
            with contextlib.suppress(ConnectError):
                await rig.fetch()
            await rig.transport.aclose()
            sent = proxy.requests.pop()
            assert (sent.target, sent.headers.get("proxy-authorization")) == (target, None)


@over(["proxy-tls", "https-proxy-tls"])
async def test_any_success_opens_the_tunnel(rig):
    for rig.proxy.established in [
        b"HTTP/1.0 200 OK\r\n\r\n",
        b"HTTP/1.1 204 OK\r\nconnection: close\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\n\n",
    ]:
        rig.aim_at(rig.up.url)
        assert await rig.fetch() == (b"", None), rig.proxy.established
        await rig.transport.aclose()


@over(["proxy-tls"])
async def test_the_proxy_cannot_answer_in_the_upstreams_place(rig):
    rig.proxy.established += OK
    with pytest.raises(ConnectError, match="cannot connect"):
        await rig.send()
    assert rig.up.requests == []


@over(PROXIED)
async def test_a_proxy_that_is_down_means_nothing_was_sent(rig, monkeypatch):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = httpx.URL(rig.proxy.url, port=unlistening.getsockname()[1])
        monkeypatch.setenv("ALL_PROXY", str(url).replace("//", "//user:secret@"))
        rig.aim_at(rig.up.url)
        with pytest.raises(ConnectError, match="through the proxy") as raised:
            await rig.send()
    assert "secret" not in str(raised.value)
    assert rig.up.connections == 0


@over(["proxy", "proxy-tls"])
async def test_no_proxy_goes_direct(rig, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    rig.aim_at(rig.up.url)
    assert await rig.fetch() == (b"", None)
    assert rig.proxy.requests == []


@over(["proxy-tls", "https-proxy-tls"])
async def test_a_refused_or_unanswered_tunnel_means_nothing_was_sent(rig, authority, monkeypatch):
    with Upstream(None if rig.route in OWN else authority.server_context()) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        rig.aim_at(rig.up.url)
        for reply, words in [
            (Reply([b"a page"], status=502, ending="stall"), "502"),
            (raw(ending="reset"), "through the proxy"),
            (raw(b"SSH-2.0-OpenSSH\r\n\r\n", ending="stall"), "through the proxy"),
            (raw(b"HTTP/1.1 200 OK\r\nx: " + b"a" * len(MEGABYTE), ending="stall"), "the proxy"),
        ]:
            proxy.script(reply)
            with pytest.raises(ConnectError, match=words) as raised:
                await rig.send()
            assert raised.type is ConnectError
        proxy.script(Reply(status=407))
        with pytest.raises(ProxyRefusedError, match="407 Proxy Authentication Required"):
            await rig.send()
        proxy.script(raw(ending="stall"))
        with pytest.raises(ConnectTimeoutError):
            await rig.send(connect=0.2)
        await eventually(lambda: not proxy.open_connections)
