"""The total for requests' bodies: it holds, nobody waits for ever, and all of it comes back."""

import asyncio
import random

import pytest

from lastword.net.bodies import memory as rules
from lastword.net.bodies.memory import FREE_BYTES, RequestMemory, Share

MB = 1 << 20


@pytest.mark.parametrize("seed", range(5))
async def test_any_burst_gets_through_within_the_total(seed):
    memory, draw, peaks = RequestMemory(16 * MB), random.Random(seed), []

    async def request(pieces, leaves_after):
        share = Share(memory, patience=60)
        try:
            for _ in range(min(pieces, leaves_after)):
                await share.take(FREE_BYTES)
                peaks.append(memory.used)
                await asyncio.sleep(0)
            share.settle()
            for _ in range(draw.randrange(50)):
                await asyncio.sleep(0)
        finally:
            share.release()

    await asyncio.gather(*(request(draw.randint(1, 64), draw.randint(1, 200)) for _ in range(60)))
    assert memory.total // 2 < max(peaks) <= memory.total + 64 * FREE_BYTES
    assert memory.used == 0


async def test_one_that_gives_up_lets_the_next_in():
    memory = RequestMemory(4 * MB)
    holder, large, small = (Share(memory, patience=60) for _ in range(3))
    await holder.take(3 * MB)
    holder.settle()
    waits = [
        asyncio.create_task(share.take(size)) for share, size in ((large, 2 * MB), (small, MB))
    ]
    await asyncio.sleep(0)
    assert memory.used == 3 * MB
    waits[0].cancel()
    await waits[1]
    assert memory.used == 4 * MB


async def test_stalled_uploads_hold_nobody_up_for_more_than_a_turn(monkeypatch):
    monkeypatch.setattr(rules, "TURN_SECONDS", 0.01)
    memory = RequestMemory(16 * MB)
    for _ in range(13):
        await Share(memory, patience=60).take(MB)
    await Share(memory, patience=60).take(2 * MB)
    assert memory.used == 15 * MB


async def test_bodies_that_wait_for_their_provider_hold_up_none_that_fits():
    memory = RequestMemory(16 * MB)
    for _ in range(16):
        share = Share(memory, patience=0)
        await share.take(MB)
        share.settle()
    assert memory.used == memory.total


async def test_whole_bodies_that_each_need_a_session_do_not_wait_for_each_other():
    memory = RequestMemory(16 * MB)

    async def chat():
        with Share(memory, patience=5) as share:
            await share.take(4 * MB)
            share.settle()
            await asyncio.sleep(0.01)
            await share.grow_to(100 * MB)
            return share.booked

    assert await asyncio.gather(*(chat() for _ in range(4))) == [8 * MB] * 4
    assert memory.used == 0
