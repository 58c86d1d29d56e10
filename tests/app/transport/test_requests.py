"""What an upstream receives, and what stops a request on its way."""

import asyncio
import gc
import threading

import pytest

from lastword.net.transport.base import InvalidRequestError
from tests.app.transport.rig import ALL, DIRECT, MEGABYTE, OK, OWN, Upload, over, raw, read, settled
from tests.support.upstream import Reply, eventually


@over(ALL)
async def test_the_request_arrives_unchanged(rig):
    target = b'/v1/a%2fb/../c//d?key=%zz&q="x"|{y}#z'
    await rig.fetch(body=b"hello", target=target, headers=[(b"X-A", b"1"), (b"X-A", b"\xe9")])
    (request,) = rig.up.requests
    assert (request.method, request.target, request.body) == ("POST", target, b"hello")
    assert request.headers.raw == [
        (b"Host", rig.url.netloc),
        (b"X-A", b"1"),
        (b"X-A", b"\xe9"),
        (b"Content-Length", b"5"),
    ]


@over(ALL)
async def test_large_and_streamed_bodies_arrive_whole(rig):
    await rig.fetch(body=MEGABYTE * 3)
    await rig.fetch(body=Upload([b"a", b"", MEGABYTE, b"z"]))
    await rig.fetch(body=Upload([b"a", b"z"]), headers=[(b"Content-Length", b"2")])
    assert [r.body for r in rig.up.requests] == [MEGABYTE * 3, b"a" + MEGABYTE + b"z", b"az"]


@over(ALL)
async def test_a_request_that_could_hide_another_is_refused(rig):
    for options in (
        {"target": b"/secret HTTP/1.1\r\nx: y"},
        {"target": b"/secret b"},
        {"target": b"@secret/"},  # a proxy would take it for part of the host
        {"headers": [(b"x", b"secret\r\ny: z")]},
        {"headers": [(b"x y", b"secret")]},
        {"headers": [(b"Content-Length", b"-1")]},
    ):
        with pytest.raises(InvalidRequestError) as raised:
            await rig.send(**options)
        assert "secret" not in str(raised.value)
    assert rig.up.requests == rig.proxy.requests == []


@over(OWN)
async def test_a_body_must_match_its_length(rig):
    for length in (b"1", b"3"):
        with pytest.raises(InvalidRequestError, match="Content-Length"):
            await rig.send(body=b"ab", headers=[(b"Content-Length", length)])
    await rig.all_closed()


@over(ALL)
async def test_a_failing_upload_propagates_and_closes(rig):
    for error in (KeyError("mine"), TimeoutError("mine")):
        with pytest.raises(type(error), match="mine"):
            await rig.send(body=Upload([b"a", error]))
    await rig.all_closed()


@over(DIRECT)
async def test_an_unread_upload_waits_and_a_refusal_stops_it(rig):
    gate = threading.Event()
    rig.up.script(Reply([b"too large"], status=413, early=True, head_gate=gate))
    upload = Upload([MEGABYTE] * 500)
    sending = asyncio.create_task(rig.send(body=upload))
    await eventually(lambda: rig.up.requests)
    assert await settled(lambda: upload.taken) < 50
    gate.set()
    answer = await sending
    assert (answer.status, await read(answer)) == (413, (b"too large", None))
    assert upload.taken < 100
    await rig.all_closed()


@over(OWN)
async def test_a_refusal_interrupts_an_upload_that_is_waiting(rig):
    rig.up.script(Reply([b"no"], status=401, early=True))
    assert await rig.fetch(body=Upload([b"a", asyncio.Event()])) == (b"no", None)
    await rig.all_closed()


@over(DIRECT)
async def test_a_refusal_survives_the_write_that_fails_after_it(rig):
    def pieces():
        yield b"a"
        for _ in range(10_000):  # blocks the loop, so the next write comes before any read
            if rig.up.requests and not rig.up.open_connections:
                break
            threading.Event().wait(0.001)
        yield from [MEGABYTE] * 50

    rig.up.script(raw(OK.replace(b"200", b"413"), early=True, ending="rst", pause=0.05))
    answer = await rig.send(body=Upload(pieces()))
    assert (answer.status, await read(answer)) == (413, (b"ok", None))


@over(OWN)
async def test_an_early_200_does_not_cut_the_upload(rig):
    rig.up.script(Reply([b"go on"], early=True, ending="stall"))
    gate = asyncio.Event()
    upload = Upload([b"a", gate, b"b"])
    sending = asyncio.create_task(rig.send(body=upload))
    await eventually(lambda: rig.up.requests and rig.up.requests[0].written)
    await asyncio.sleep(0.02)
    gate.set()
    await (await sending).aclose()
    assert upload.taken == 2


@over(ALL)
async def test_cancelling_closes_the_connection_at_every_stage(rig):
    for count, (reply, body) in enumerate(
        [
            (Reply(), Upload([b"a", asyncio.Event()])),
            (raw(ending="stall"), b""),
            (Reply([b"a"], ending="stall"), b""),
        ],
        start=1,
    ):
        rig.up.script(reply)
        task = asyncio.create_task(rig.fetch(body=body))
        await eventually(lambda count=count: len(rig.up.requests) == count)
        await asyncio.sleep(0.02)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await rig.all_closed()


@over(OWN)
async def test_cancelling_after_any_number_of_steps_leaks_nothing(rig):
    rig.up.script(Reply(ending="stall"))
    rig.aim_at(rig.url.copy_with(host="localhost"))
    gc.disable()  # the collector must not be what closes a socket
    try:
        for steps in range(30):
            task = asyncio.create_task(rig.fetch())
            for _ in range(steps):
                await asyncio.sleep(0.0005 if steps % 2 else 0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
        await eventually(lambda: not rig.up.open_connections)
    finally:
        gc.enable()
    assert asyncio.all_tasks() == {asyncio.current_task()}


@over(ALL)
async def test_closing_an_unfinished_body_closes_the_connection(rig):
    rig.up.script(Reply([b"a"], ending="stall"))
    answer = await rig.send()
    await answer.aclose()
    await answer.aclose()
    await rig.all_closed()
