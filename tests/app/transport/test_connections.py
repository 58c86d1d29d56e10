"""Opening connections, and using them again."""

import asyncio
import contextlib
import errno
import gc
import socket
import sys
import threading

import pytest

from lastword.net.transport import dial, on_sockets, pool
from lastword.net.transport.base import ConnectError, ConnectTimeoutError, ProtocolError
from lastword.net.transport.connection import UpstreamConnection
from lastword.net.transport.dial import Route
from tests.app.transport.rig import ALL, DIRECT, OK, OWN, Upload, over, raw, read
from tests.support.tls import Authority
from tests.support.upstream import LoopbackServer, Reply, Upstream, eventually


@over(ALL)
async def test_a_refused_connection_is_a_connect_error(rig):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        rig.aim_at(f"https://127.0.0.1:{unlistening.getsockname()[1]}")
        with pytest.raises(ConnectError, match="cannot connect"):
            await rig.send()


@pytest.mark.parametrize(
    ("number", "has_way", "words"),
    [
        (errno.EADDRNOTAVAIL, True, "^local_ports$"),
        (errno.ENOBUFS, True, "^socket_memory$"),
        (errno.EADDRNOTAVAIL, False, "^cannot connect"),  # as with IPv6 turned off
    ],
)
@over(["direct"])
async def test_a_shortage_on_this_machine_is_named(rig, monkeypatch, number, has_way, words):
    async def fail(*args):
        raise OSError(number, "")

    asyncio.get_running_loop().create_connection = fail
    if not has_way:
        monkeypatch.setattr(dial, "_has_way_to", lambda *_: False)
    with pytest.raises(ConnectError, match=words):
        await rig.send()


class Silent(LoopbackServer):
    def serve(self, sock, number):
        while sock.recv(1 << 16):
            pass


@over(["direct", "proxy", "https-proxy"])
async def test_the_connect_deadline_covers_the_handshake(rig):
    with Silent() as silent:
        rig.aim_at(f"https://127.0.0.1:{silent.port}")
        with pytest.raises(ConnectTimeoutError):
            await rig.send(connect=0.2)
        await eventually(lambda: not silent.open_connections)


@over(ALL)
async def test_the_connect_deadline_ends_with_connecting(rig):
    rig.up.script(Reply(), raw(OK, pause=0.3))
    await rig.fetch()
    assert await rig.fetch(connect=0.2) == (b"ok", None)


@over(["direct", "proxy", "https-proxy"])
async def test_certificates_are_verified(rig, authority):
    for tls in (Authority().server_context(), authority.server_context("other.test")):
        with Upstream(tls) as impostor:
            rig.aim_at(impostor.url)
            with pytest.raises(ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
                await rig.send()
            assert impostor.requests == []
    await eventually(lambda: not rig.proxy.open_connections)


@over(["direct"])
async def test_a_name_that_does_not_resolve_is_a_connect_error(rig):
    async def fail(*args, **options):
        raise socket.gaierror(socket.EAI_NONAME, "unknown name")

    asyncio.get_running_loop().getaddrinfo = fail
    rig.aim_at("http://upstream.test")
    with pytest.raises(ConnectError, match=r"upstream\.test:80.*unknown name"):
        await rig.send()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs several loopback addresses")
@over(["direct"])
async def test_a_silent_or_refusing_address_gives_way_to_the_next(rig):
    addresses = [(f"127.0.0.{n}", rig.up.port) for n in (2, 3, 1)]

    async def resolve(*args, **options):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", address) for address in addresses]

    with (
        socket.create_server(addresses[0], backlog=0),
        socket.create_connection(addresses[0]),  # fills its queue, so the next gets no answer
        socket.socket() as refusing,
    ):
        refusing.bind(addresses[1])
        asyncio.get_running_loop().getaddrinfo = resolve
        rig.aim_at(rig.url.copy_with(host="upstream.test"))
        assert await rig.fetch() == (b"", None)
        await eventually(lambda: asyncio.all_tasks() == {asyncio.current_task()})


@over(["direct"])
async def test_connections_send_keep_alive_probes(rig):
    connection = await Route(rig.url, rig.context, None).dial(10)
    assert connection.socket.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    connection.close()


@over(ALL)
async def test_a_connection_is_reused_unless_the_upstream_says_no(rig):
    rig.up.script(Reply(), Reply(headers={"connection": "close"}), Reply())
    for _ in range(3):
        await rig.fetch()
    assert [request.connection for request in rig.up.requests] == [1, 1, 2]
    await rig.transport.aclose()
    await rig.all_closed()


@over(DIRECT)
async def test_a_close_that_the_loop_has_not_seen_yet_is_noticed(rig):
    await rig.fetch()
    rig.up.drop_connections()
    while rig.up.open_connections:
        threading.Event().wait(0.001)
    assert await rig.fetch() == (b"", None)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what has not arrived")
@over(DIRECT)
async def test_a_post_that_crossed_the_upstreams_close_is_sent_again(rig, monkeypatch):
    def close_just_too_late(connection):
        rig.up.drop_connections()
        while rig.up.open_connections:
            threading.Event().wait(0.001)
        return True

    await rig.fetch()
    monkeypatch.setattr(UpstreamConnection, "is_reusable", close_just_too_late)
    assert await rig.fetch() == (b"", None)
    assert [request.connection for request in rig.up.requests] == [1, 2]


@over(DIRECT)
async def test_no_connection_is_used_at_the_age_at_which_the_upstream_closes(rig, monkeypatch):
    now = 0

    async def is_reused_after(seconds, closing=False):
        nonlocal now
        await rig.fetch()
        now += seconds
        if closing:
            rig.up.drop_connections()
            await rig.all_closed()
            await asyncio.sleep(0.01)  # for the loop to hear of it
        await rig.fetch()
        return rig.up.requests[-1].connection == rig.up.requests[-2].connection

    monkeypatch.setattr(pool, "monotonic", lambda: now)
    ages = (0, 3.9, 5, 6.1, 29.5, 31.5)
    assert [age for age in ages if not await is_reused_after(age)] == [5]
    assert not await is_reused_after(30, closing=True)
    assert [age for age in ages if not await is_reused_after(age)] == [29.5]
    assert not await is_reused_after(0.5, closing=True)  # a restart, which teaches nothing
    assert [age for age in ages if not await is_reused_after(age)] == [29.5]


@over(OWN)
async def test_after_one_failure_on_an_old_connection_only_young_ones_are_used(
    rig, monkeypatch, caplog
):
    now = 0

    async def is_reused_after(seconds):
        nonlocal now
        await rig.fetch()
        now += seconds
        await rig.fetch()
        return rig.up.requests[-1].connection == rig.up.requests[-2].connection

    monkeypatch.setattr(pool, "monotonic", lambda: now)
    for age, is_cautious in ((1, False), (20, True)):
        await rig.fetch()
        now += age
        rig.up.script(raw(b"", ending="reset"), Reply())
        with pytest.raises(ProtocolError):
            await rig.fetch()
        assert ("pool_idle_timeout" in caplog.text) is is_cautious
        assert await is_reused_after(3)
        assert await is_reused_after(20) is not is_cautious
    now += pool.CAUTION_SECONDS
    assert await is_reused_after(20)


@over(OWN)
async def test_only_a_harmless_request_is_sent_again(rig):
    for method, body, before_death, sent in [
        ("GET", b"", b"", 2),
        ("POST", b"{}", b"", 1),
        ("PUT", Upload([b"a"]), b"", 1),
        ("GET", b"", b"HTTP/1.1 2", 1),
    ]:
        await rig.fetch()
        rig.up.requests.clear()
        rig.up.script(raw(before_death, ending="reset"), Reply())
        with contextlib.nullcontext() if sent == 2 else pytest.raises(ProtocolError):
            await rig.fetch(method, body)
        assert len(rig.up.requests) == sent


@over(OWN)
async def test_a_408_that_crossed_the_request_is_not_its_reply(rig, monkeypatch):
    async def status_after(reply):
        rig.up.script(Reply(), reply, Reply())
        await rig.fetch()
        answer = await rig.send()
        await read(answer)
        return answer.status

    farewell = Reply(status=408, headers={"connection": "close"}, ending="hangup")
    monkeypatch.setattr(on_sockets, "CROSSING_SECONDS", 60)
    assert await status_after(farewell) == 200
    assert await status_after(Reply(status=408)) == 408
    monkeypatch.setattr(on_sockets, "CROSSING_SECONDS", 0)  # the upstream worked on it
    assert await status_after(farewell) == 408


@over(OWN)
async def test_a_request_that_was_sent_again_is_freed_without_the_collector(rig):
    await rig.fetch()
    rig.up.script(raw(b"", ending="reset"), Reply())
    body = b"a" * 1000 + rig.up.url.encode()
    holders = sys.getrefcount(body)
    gc.disable()
    try:
        assert await rig.fetch("PUT", body) == (b"", None)
        assert sys.getrefcount(body) == holders
    finally:
        gc.enable()
    assert [request.connection for request in rig.up.requests] == [1, 1, 2]


@over(OWN)
async def test_idle_connections_expire(rig):
    rig.idle_seconds = 0.02
    rig.aim_at(rig.up.url)
    for _ in range(2):
        await rig.fetch()
        await rig.all_closed()


@over(["direct"])
async def test_only_idle_connections_have_a_cap(rig, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE_CONNECTIONS", 3)
    gate = threading.Event()
    rig.up.script(Reply([gate]))
    answers = [await rig.send() for _ in range(120)]
    assert rig.up.open_connections == 120
    gate.set()
    assert [await read(answer) for answer in answers] == [(b"", None)] * 120
    await eventually(lambda: rig.up.open_connections == 3)
