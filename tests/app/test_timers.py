"""One timer for many waits."""

import asyncio

from lastword.net.timers import TimeoutQueue


async def test_a_wait_that_begins_again_at_once_lets_the_loop_turn():
    queue, steps, done = TimeoutQueue(1e-7), [], asyncio.Event()

    def again():
        steps.append("wait")
        asyncio.get_running_loop().call_soon(steps.append, "loop")
        if len(steps) < 5:
            queue.begin(again)
        else:
            done.set()

    queue.begin(again)
    await done.wait()
    assert steps[:5] == ["wait", "loop", "wait", "loop", "wait"]


async def test_waits_fall_due_in_their_order_unless_they_end():
    queue, due, done = TimeoutQueue(0.01), [], asyncio.Event()
    first, ended, renewed = (lambda name=name: due.append(name) for name in "abc")
    for give_up in (renewed, first, ended, renewed, done.set):
        queue.begin(give_up)
    queue.end(ended)
    await done.wait()
    assert due == ["a", "c"]
