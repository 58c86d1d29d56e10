"""Our HTTP server, with handlers of the tests' own. e2e/test_limits.py has its limits."""

import asyncio
import contextlib
import gc
import weakref

import pytest

from lastword.net.downstream import ClientLeft
from lastword.net.server.protocol import MAX_UNREAD_BYTES
from lastword.settings import Settings
from tests.fuzz import serving
from tests.fuzz.serving import (
    CASES,
    CHUNKED,
    CHUNKS,
    GET,
    LENGTH,
    asgi,
    connected,
    echo,
    ours,
    post,
    statuses,
)

UPGRADE = b"Connection: upgrade", b"Upgrade: h2c"


async def reply(downstream, body=b"", headers=()):
    downstream.start(200, list(headers))
    downstream.write(body)
    downstream.end()
    await downstream.drain()


async def exchange(handle, *chunks):
    async with connected(ours(handle)) as client:
        for chunk in chunks:
            await client.send(chunk)
    return client


async def sent_until_full(client, piece):
    """How much the server takes before it stops reading. It gives up at 20 MB."""
    total, taken = 0, 1
    while taken and total < 20 << 20:
        taken = 0
        with contextlib.suppress(BlockingIOError):
            taken = client.socket.send(piece[total % len(piece) :])
        total += taken
        await client.listen()
    return total


@pytest.mark.parametrize("cut", [0, 2, 3], ids=["by bytes", "in pieces", "whole"])
@pytest.mark.parametrize("name", CASES)
def test_it_answers_as_uvicorn_does(name, cut):
    sent, expected = CASES[name]
    received, is_closed = serving.check(bytes([cut]) + sent + GET)
    assert (statuses(received), is_closed) == (expected, len(expected) == 1)


def test_a_reply_to_head_has_no_body():
    received, _ = serving.check(b"\3" + GET.replace(b"GET /a", b"HEAD /sized") + b"HEAD" + GET[3:])
    assert statuses(received) == [200, 200] and b"HEAD" not in received


async def test_trailers_are_no_headers_of_this_request_or_the_next():
    seen = []

    async def handle(request, downstream):
        while await downstream.read() is not None:
            pass
        seen.append(request.headers)
        await reply(downstream)

    await exchange(handle, post(CHUNKED, body=CHUNKS + b"Authorization: x\r\n\r\n") + GET)
    assert seen == [[(b"host", b"x"), (b"transfer-encoding", b"chunked")], [(b"host", b"x")]]


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("then", [b"keep-alive", b"close"])
async def test_the_body_of_an_upgrade_is_its_body(step, is_chunked, then):
    bodies = []

    async def handle(request, downstream):
        body = b""
        while (piece := await downstream.read()) is not None:
            body += piece
        bodies.append(body)
        await reply(downstream)

    framing = CHUNKED if is_chunked else b"Content-Length: %d" % len(GET)
    body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(GET), GET) if is_chunked else GET
    sent = post(*UPGRADE, b"Connection: " + then, framing, body=body) * 2 + GET
    client = await exchange(handle, *(sent[n : n + step] for n in range(0, len(sent), step)))
    assert bodies == ([GET] if then == b"close" else [GET, GET, b""])
    assert statuses(client.received) == [200] * len(bodies)


async def test_http_goes_on_after_an_upgrade_with_no_body():
    client = await exchange(asgi(echo), post(*UPGRADE, body=b"") + GET, GET)
    assert statuses(client.received) == [200] * 3


async def test_pipelined_requests_are_answered_in_order_and_one_at_a_time():
    gate, begun = asyncio.Event(), []

    async def handle(request, downstream):
        begun.append(request.path)
        await gate.wait()
        await reply(downstream, request.raw_path)

    async with connected(ours(handle)) as client:
        for n in range(5):
            await client.send(GET.replace(b"/a", b"/n%d" % n))
        assert begun == ["/n0"]
        gate.set()
        await client.listen()
    assert [part[:1] for part in client.received.split(b"/n")[1:]] == [b"%d" % n for n in range(5)]


async def test_requests_that_wait_take_little_memory():
    gate = asyncio.Event()

    async def handle(request, downstream):
        await gate.wait()
        await reply(downstream)

    async with connected(ours(handle)) as client:
        taken = await sent_until_full(client, post(b"Content-Length: 50000", body=bytes(50_000)))
        assert taken < 1 << 20
        gate.set()


async def test_an_early_reply_leaves_the_connection_fit_for_the_next_request():
    head = post(b"Content-Length: %d" % (len(GET) * 9999), b"Expect: 100-continue", body=b"")
    client = await exchange(lambda _, downstream: reply(downstream), head, GET * 9999, GET)
    assert statuses(client.received) == [200, 200]


async def test_a_fault_in_the_body_after_its_reply_gets_no_second_one():
    sent = post(CHUNKED, body=b""), b"junk"
    client = await exchange(lambda _, downstream: reply(downstream), *sent)
    assert (statuses(client.received), client.is_closed) == ([200], True)


async def test_an_upload_waits_for_its_reader():
    gate, size = asyncio.Event(), 8 << 20

    async def handle(request, downstream):
        await gate.wait()
        total = 0
        while (piece := await downstream.read()) is not None:
            total += len(piece)
        await reply(downstream, b"got %d" % total)

    async with connected(ours(handle)) as client:
        await client.send(post(b"Content-Length: %d" % size, body=b""))
        taken = await sent_until_full(client, bytes(1 << 16))
        assert MAX_UNREAD_BYTES < taken < size / 4
        gate.set()
        await client.send(bytes(size - taken))
    assert b"got %d" % size in client.received


async def test_a_reply_waits_for_its_client():
    written = 0

    async def handle(request, downstream):
        nonlocal written
        downstream.start(200, [])
        for written in range(1, 201):  # noqa: B007
            downstream.write(b"~" * 50_000)
            await downstream.drain()
        downstream.end()
        await downstream.drain()

    async with connected(ours(handle)) as client:
        client.socket.send(GET)
        for _ in range(100):
            await asyncio.sleep(0)
        assert 0 < written < 50
        await client.listen()
    assert client.received.count(b"~") == 200 * 50_000
    assert client.received.endswith(b"\r\n0\r\n\r\n")


async def test_a_callback_writes_at_once_until_the_client_is_behind():
    results, loop = [], asyncio.get_running_loop()

    async def handle(request, downstream):
        downstream.start(200, [])
        await downstream.drain()
        for _ in range(200):
            loop.call_soon(lambda: results.append(downstream.write(b"~" * 50_000)))
        await asyncio.sleep(0)
        downstream.end()
        await downstream.drain()

    client = await exchange(handle, GET)
    assert results[0] and not results[-1] and results == sorted(results, reverse=True)
    assert client.received.count(b"~") == 200 * 50_000


@pytest.mark.parametrize("after", [b"", GET], ids=["alone", "with one more pipelined"])
async def test_a_client_that_leaves_is_heard_at_once(after):
    gone = asyncio.Event()

    async def handle(request, downstream):
        downstream.watch(gone.set)
        await gone.wait()

    await exchange(handle, GET, after)
    assert gone.is_set()


async def test_half_a_body_never_looks_whole():
    pieces = []

    async def handle(request, downstream):
        try:
            while True:
                pieces.append(await downstream.read())
        except ClientLeft:
            pieces.append("left")

    await exchange(handle, post(LENGTH, body=b"h"))
    assert pieces == [b"h", "left"]


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ([(b"a", b"b\r\nc: d")], b""),
        ([(b"a b", b"c")], b""),
        ([(b"content-length", b"1")], b"hi"),
        ([(b"content-length", b"3")], b"hi"),
    ],
)
async def test_a_reply_that_would_be_misread_is_not_sent(headers, body, caplog):
    client = await exchange(lambda _, downstream: reply(downstream, body, headers), GET + GET)
    assert (statuses(client.received), client.is_closed) == ([500], True)
    assert caplog.records[0].exc_info


async def test_a_reply_that_is_never_ended_breaks_off():
    async def handle(request, downstream):
        downstream.start(200, [])
        downstream.write(b"half")
        await downstream.drain()

    client = await exchange(handle, GET + GET)
    assert client.received.endswith(b"4\r\nhalf\r\n") and client.is_closed


async def test_an_idle_connection_is_closed_and_a_busy_one_is_not():
    async def handle(request, downstream):
        await asyncio.sleep(0.1 if request.path == "/slow" else 0)
        await reply(downstream)

    async with connected(ours(handle, Settings(idle_connection_timeout=0.02))) as client:
        await client.send(GET + GET.replace(b"/a", b"/slow"))
        async with asyncio.timeout(8):
            while not client.is_closed:
                await client.listen()
    assert statuses(client.received) == [200, 200]


async def test_a_closed_connection_is_freed_without_the_collector():
    made, server = [], ours(asgi(echo))

    def remembered(**arguments):
        made.append(weakref.ref(protocol := server(**arguments)))
        return protocol

    gc.disable()
    try:
        async with connected(remembered) as client:
            await client.send(GET + post(LENGTH, body=b"h"))
        await asyncio.sleep(0)
        assert made[0]() is None
    finally:
        gc.enable()
