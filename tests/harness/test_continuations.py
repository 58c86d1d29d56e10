"""What a reader sees of an answer that comes in several replies, or is withdrawn in part."""

import pytest

from lastword_harness import Agent, HttpModel, Limits, events
from lastword_harness.models import continuations
from lastword_harness.models.base import ModelRequest
from lastword_harness.models.codecs import CODECS
from tests.auditor.streams import GEMINI, MESSAGES, sse
from tests.auditor.test_signs import handed_over, with_token
from tests.harness.replies import read
from tests.harness.turns import of, play
from tests.support.upstream import Reply, Upstream


@pytest.fixture
def up():
    with Upstream() as upstream:
        yield upstream


async def turn(up, dialect, *replies, **limits):
    up.script(*(Reply([sse(reply)]) for reply in replies))
    model = HttpModel("m", base_url=up.url, dialect=dialect.name)
    async with Agent(model, limits=Limits(retry_backoff=0, **limits)) as agent:
        return await play(agent)


def paused(text, **fields):
    return [with_token(GEMINI.chunk({"text": text, **fields}, finish="CONTINUATION"))]


def last_draft(seen):
    begins = max((at for at, e in enumerate(seen) if isinstance(e, events.Discard)), default=0)
    return "".join(event.text for event in of(seen[begins:], events.Text))


async def test_the_replies_make_one_draft_and_one_message(up):
    last = [GEMINI.chunk({"text": "ne.", "thoughtSignature": "b"}, finish="STOP")]
    seen, session = await turn(up, GEMINI, paused("At ni", thoughtSignature="a"), last)
    _, answer = session["messages"]
    assert last_draft(seen) == seen[-1].text == "At nine."
    assert not of(seen, events.Discard)
    assert [item["thoughtSignature"] for item in answer["native"]["items"]] == ["a", "b"]
    assert seen[-1].usage.output == 10


async def test_a_reply_that_breaks_is_tried_again_from_the_same_token(up):
    cut = [GEMINI.chunk({"text": "ght"})]
    seen, _ = await turn(up, GEMINI, paused("At ni"), cut, GEMINI.stream(text="ne."))
    assert last_draft(seen) == seen[-1].text == "At nine."
    assert up.requests[1].body == up.requests[2].body != up.requests[0].body


async def test_pauses_without_end_stop_at_the_limit(up):
    seen, session = await turn(up, GEMINI, paused("a"), max_pauses=2)
    done = seen[-1]
    assert (done.outcome, done.stop_reason, done.text) == ("incomplete", "max_pauses", "aaa")
    assert "native" not in session["messages"][-1]


def test_another_model_gets_the_text_and_not_the_token():
    so_far, _ = read(GEMINI.name, paused("At ni"))
    question = ModelRequest(messages=[{"role": "user", "content": "When?"}])
    request = continuations.request_after(so_far, question)
    body = CODECS[GEMINI.name].encode(request, "m", "another").body
    assert "continuationToken" not in body
    assert body["contents"][1] == {"role": "model", "parts": [{"text": "At ni"}]}


async def test_text_that_claude_withdraws_leaves_the_draft(up):
    *half, stop = MESSAGES.text("never", index=1)
    before = [*MESSAGES.text("At "), *half, stop | {"incomplete": True}]
    seen, _ = await turn(up, MESSAGES, handed_over(before, MESSAGES.text("nine.", index=2)))
    assert last_draft(seen) == seen[-1].text == "At nine."
