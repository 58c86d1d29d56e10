"""With `stream: false`, a turn that can't be read to its end is an error, as it is in a stream."""

import asyncio

import pytest

from lastword.chat.store.rows import Numbered
from lastword.chat.whole_reply import whole_reply
from lastword.database import DatabaseError
from lastword_auditor import Outcome
from lastword_harness import create_session, events
from lastword_harness.frontends.base import StreamStart

ASKED = events.Message("user", "Hello")


async def reply_to(*heard, then=None):
    async def batches():
        for pair in enumerate(heard, 1):
            yield [Numbered(*pair)]
        if then:
            raise then

    return await whole_reply(
        batches(), StreamStart(session=create_session("s")), asyncio.Event().wait
    )


@pytest.mark.parametrize("then", [None, DatabaseError("gone")])
@pytest.mark.parametrize("heard", [(), (ASKED,)])
async def test_a_turn_with_no_ending_is_an_error(heard, then):
    reply = await reply_to(*heard, then=then)
    assert (reply["type"], reply["outcome"]) == ("error", "error")
    assert len(reply["events"]) == len(heard)


async def test_a_turns_own_ending_stands():
    reply = await reply_to(ASKED, events.Done("Hi", events.Usage(), "stop", Outcome.COMPLETED))
    assert (reply["type"], reply["text"], len(reply["events"])) == ("done", "Hi", 1)
