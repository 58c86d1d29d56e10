"""What a reader gets of a reply, however it is framed and however it ends."""

import asyncio
import threading

import pytest

from lastword.net.transport.base import ProtocolError, ReadError
from lastword.net.transport.response import MAX_HEAD_BYTES, MAX_PUSHED_BYTES, MAX_TURN_BYTES
from tests.app.transport.rig import (
    ALL,
    CHUNKED,
    DIRECT,
    MEGABYTE,
    OK,
    OWN,
    over,
    raw,
    read,
    settled,
)
from tests.support.upstream import Reply, eventually


@over(ALL)
async def test_each_chunk_is_delivered_before_the_next_is_sent(rig):
    first, second = threading.Event(), threading.Event()
    headers = [("X-Id", "1 "), ("x-id", "2")]
    rig.up.script(Reply([first, b"one", second, b"two"], headers=headers))
    answer = await rig.send()
    assert answer.headers[:2] == [(b"x-id", b"1"), (b"x-id", b"2")]
    chunks = aiter(answer)
    first.set()
    assert await anext(chunks) == b"one"
    second.set()
    assert [chunk async for chunk in chunks] == [b"two"]
    await answer.aclose()


async def pushing(answer, take):
    """The task of a reader that is waiting for the next chunk."""
    task = asyncio.create_task(answer.push(take))
    await asyncio.sleep(0)
    return task


@over(ALL)
async def test_a_small_chunk_wakes_no_task_on_our_own_sockets(rig):
    gates, taken = [threading.Event() for _ in range(3)], []
    rig.up.script(Reply([gates[0], b"one", gates[1], b"two", gates[2]]))

    def take(chunk):
        taken.append((chunk, asyncio.current_task() is None))
        gates[len(taken)].set()
        return True

    answer = await rig.send()
    reading = await pushing(answer, take)
    gates[0].set()
    assert await reading is False
    await answer.aclose()
    assert taken == [(b"one", rig.route in OWN), (b"two", rig.route in OWN)]


@over(OWN)
async def test_a_flood_is_pushed_from_the_readers_task(rig):
    gate, by_callback, by_task = threading.Event(), [], []
    rig.up.script(Reply([gate, MEGABYTE]))

    def take(chunk):
        (by_task if asyncio.current_task() else by_callback).append(len(chunk))
        return True

    reading = await pushing(await rig.send(), take)
    gate.set()
    assert await reading is False
    assert sum(by_callback + by_task) == len(MEGABYTE)
    assert max(by_callback, default=0) < MAX_PUSHED_BYTES <= max(by_task) <= MAX_TURN_BYTES


@over(ALL)
async def test_a_reader_that_says_no_gets_nothing_until_it_asks_again(rig):
    first, second, taken = threading.Event(), threading.Event(), []
    rig.up.script(Reply([first, b"one", second, b"two"]))
    answer = await rig.send()
    reading = await pushing(answer, lambda chunk: bool(taken.append(chunk)))
    first.set()
    assert await reading is True
    second.set()
    await eventually(rig.up.requests[0].replied.is_set)
    await asyncio.sleep(0.02)
    assert taken == [b"one"]
    assert await read(answer) == (b"two", None)


@over(ALL)
async def test_a_readers_own_error_comes_back_to_it(rig):
    def take(chunk):
        raise KeyError("mine")

    gate = threading.Event()
    rig.up.script(Reply([gate, b"one"], ending="stall"))
    answer = await rig.send()
    reading = await pushing(answer, take)
    gate.set()
    with pytest.raises(KeyError, match="mine"):
        await reading
    await answer.aclose()
    await rig.all_closed()


@over(OWN)
async def test_what_came_with_the_head_is_pushed_with_no_wait(rig):
    for reply, has_more in ((OK, False), (CHUNKED + b"2\r\nok\r\n", True)):
        taken = []
        rig.up.script(raw(reply))
        answer = await rig.send()
        assert (answer.push_arrived(taken.append), taken) == (has_more, [b"ok"])
        await answer.aclose()


@over(DIRECT)
async def test_a_relayed_connect_opens_no_tunnel(rig):
    rig.up.script(Reply([b"ok"], pause=0.02))
    assert await rig.fetch("CONNECT", b"") == (b"ok", None)


@pytest.mark.parametrize("pushed", [True, False])
@over(ALL)
async def test_every_framing_and_ending(rig, pushed):
    for framing, ending, error in [
        ("chunked", "close", None),
        ("length", "close", None),
        ("eof", "close", None),
        ("eof", "hangup", None),  # under TLS, with no close_notify
        ("chunked", "reset", ProtocolError),
        ("length", "reset", ProtocolError),
        ("chunked", "rst", ReadError),
        ("length", "rst", ReadError),
        ("eof", "rst", ReadError),
    ]:
        gate = threading.Event()
        rig.up.script(Reply([b"one", gate], framing=framing, ending=ending))
        answer = await rig.send()
        gate.set()
        body, raised = await read(answer, pushed)
        assert body == b"one"
        if rig.route in OWN or ending != "rst":
            assert raised is error, (framing, ending)
        elif framing != "eof":  # stock httpx can take a reset for a close
            assert raised in (ReadError, ProtocolError)


@over(DIRECT)
async def test_a_reset_that_arrives_with_the_data_is_still_a_reset(rig):
    gate = threading.Event()
    rig.up.script(Reply([gate, b"last"], framing="eof", ending="rst"))
    answer = await rig.send()
    gate.set()
    while rig.up.open_connections:  # blocks the loop, so it learns of both at once
        threading.Event().wait(0.001)
    assert await read(answer) == (b"last", ReadError)


@pytest.mark.parametrize("pushed", [True, False])
@over(DIRECT)
async def test_a_slow_reader_gets_all_that_came_before_a_break(rig, pushed):
    for ending, error in [("reset", ProtocolError), ("rst", ReadError)]:
        body = MEGABYTE[: 280 * 1024]  # enough to pause reading
        rig.up.script(Reply([body, b"last"], ending=ending, pause=0.02))
        answer = await rig.send()
        await eventually(rig.up.requests[-1].replied.is_set)
        await asyncio.sleep(0.05)
        assert await read(answer, pushed) == (body + b"last", error)


@over(ALL)
async def test_a_slow_reader_slows_the_upstream(rig):
    rig.up.script(Reply([MEGABYTE] * 48), Reply([b"next"]))
    answer = await rig.send()
    assert await settled(lambda: rig.up.requests[0].written) < 40 * len(MEGABYTE)
    assert await read(answer) == (MEGABYTE * 48, None)
    assert await rig.fetch() == (b"next", None)


@over(ALL)
async def test_odd_but_sound_replies(rig):
    for reply in [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nx-no: 1\r\n\r\n" + OK,
        CHUNKED + b"2;ext=1\r\nok\r\n0\r\nx-no: 1\r\n\r\n",
        CHUNKED + b"2 \r\nok\r\n0\r\n\r\n",
        b"HTTP/1.1 200\r\ncontent-length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\ncontent-length: 2\n\nok",
        b"HTTP/1.1 103 Early Hints\r\nx-no: 1\r\n\r\n" + OK.replace(b"OK", b"OK\r\nx: a\r\n b"),
        OK.replace(b"OK", b"OK\r\ncontent-length: 2"),
        CHUNKED.replace(b"chunked", b"chunked\t") + b"2\r\nok\r\n0\r\n\r\n",
        CHUNKED.replace(b"OK", b"OK\r\nx: \1") + b"2\r\nok\r\n0\r\n\r\n",
    ]:
        for chunks in ([reply], [bytes([byte]) for byte in reply]):
            rig.up.script(raw(*chunks))
            answer = await rig.send()
            assert (answer.status, await read(answer)) == (200, (b"ok", None)), reply
            assert b"x-no" not in dict(answer.headers)


@over(ALL)
async def test_chunks_overrule_a_length(rig):
    rig.up.script(Reply([b"longer"], headers={"content-length": "2"}))
    answer = await rig.send()
    assert await read(answer) == (b"longer", None)
    assert b"content-length" not in dict(answer.headers)


@over(ALL)
async def test_replies_without_a_body_keep_the_connection(rig):
    for method, status in [("HEAD", 200), ("GET", 204), ("GET", 304)]:
        for framing in ("length", "chunked"):
            rig.up.script(Reply([b"unsent"], status=status, framing=framing))
            assert await rig.fetch(method, b"") == (b"", None)
    assert rig.up.connections == 1


@over(ALL)
async def test_a_bad_head_is_an_error(rig):
    for reply in [
        b"",
        b"HTTP/1.1 200 OK\r\nx: y",
        b"SSH-2.0-OpenSSH\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: x\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n",
    ]:
        rig.up.script(raw(reply, ending="reset"))
        with pytest.raises(ProtocolError):
            await rig.send()


@over(ALL)
async def test_bytes_before_a_bad_chunk_are_delivered(rig):
    rig.up.script(raw(CHUNKED + b"2\r\nok\r\nzz\r\n", ending="stall"))
    assert await rig.fetch() == (b"ok", ProtocolError)
    await rig.all_closed()


@over(OWN)
async def test_heads_and_trailers_have_a_limit(rig):
    def head_of(size):
        return b"HTTP/1.1 204 OK\r\nx: ".ljust(size - 4, b"a") + b"\r\n\r\n"

    rig.up.script(raw(head_of(MAX_HEAD_BYTES)))
    assert await rig.fetch() == (b"", None)
    folded = b"HTTP/1.1 200 OK\r\nx: a" + b"\r\n a" * 50_000
    for reply in (head_of(MAX_HEAD_BYTES + 1), b"HTTP/1.1 100 Continue\r\n\r\n" * 10_000, folded):
        rig.up.script(raw(reply, ending="stall"))
        with pytest.raises(ProtocolError, match="exceed"):
            await rig.send()
    rig.up.script(raw(CHUNKED + b"2\r\nok\r\n0\r\nx: " + b"a" * len(MEGABYTE), ending="stall"))
    assert await rig.fetch() == (b"ok", ProtocolError)


@over(OWN)
async def test_junk_after_a_reply_spoils_only_its_connection(rig):
    gate = threading.Event()
    for method, reply, body in [
        ("POST", raw(OK + b"junk"), b"ok"),
        ("POST", raw(OK + OK.replace(b"ok", b"no")), b"ok"),
        ("POST", raw(OK, gate, OK), b"ok"),
        ("HEAD", raw(OK), b""),
    ]:
        gate.clear()
        rig.up.script(reply)
        assert await rig.fetch(method) == (body, None)
        gate.set()
        await rig.all_closed()


@over(["direct-tls", "proxy-tls", "https-proxy-tls"])
async def test_a_corrupt_tls_record_is_a_read_error(rig):
    gate = threading.Event()
    rig.up.script(Reply([gate], framing="eof"))
    answer = await rig.send()
    rig.up.inject(b"\x17\x03\x03\x00\x20" + bytes(32))
    assert await read(answer) == (b"", ReadError)
